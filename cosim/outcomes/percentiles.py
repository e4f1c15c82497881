"""Exact percentiles, at a third of the cost of sorting."""

import numpy as np
from numba import njit

from cosim.arrays import Floats

_PER_BUCKET, _MOST_BUCKETS = 4, 1024


@njit(cache=True, error_model="numpy")
def fill_percentiles(runs: Floats, shares: Floats, out: Floats) -> None:
    """Fill each row of `out` from that of `runs`, at rank `share * (n - 1)`. `shares` rise.

    Values are counted in buckets, and only the buckets that hold a wanted rank are sorted.
    """
    n_buckets = min(runs.shape[1] // _PER_BUCKET + 1, _MOST_BUCKETS)
    bucket_of = np.empty(runs.shape[1], np.uint16)
    counts = np.empty(n_buckets + 1, np.int64)  # The last takes the gaps.
    is_wanted = np.empty(n_buckets + 1, np.bool_)
    kept = np.empty(runs.shape[1])
    places = np.empty(2 * len(shares), np.int64)
    for run in range(len(runs)):
        values, lowest, highest = runs[run], np.inf, -np.inf
        for i in range(len(values)):
            lowest = values[i] if values[i] < lowest else lowest
            highest = values[i] if values[i] > highest else highest
        if not 0 < highest - lowest < np.inf:
            for k in range(len(shares)):
                out[run, k] = lowest if lowest == highest else np.nan
            continue
        scale = (n_buckets - 0.5) / (highest - lowest)
        for i in range(len(values)):
            position = (values[i] - lowest) * scale
            bucket_of[i] = np.int32(position if position < n_buckets else n_buckets)
        for bucket in range(n_buckets + 1):
            counts[bucket], is_wanted[bucket] = 0, False
        for i in range(len(values)):
            counts[bucket_of[i]] += 1

        last = len(values) - counts[n_buckets] - 1
        bucket = n_below = n_skipped = 0
        for k in range(len(places)):
            rank = min(int(shares[k // 2] * last) + k % 2, last)
            while rank >= n_below + counts[bucket]:
                n_below += counts[bucket]
                n_skipped += 0 if is_wanted[bucket] else counts[bucket]
                bucket += 1
            is_wanted[bucket] = True
            places[k] = rank - n_skipped
        n_kept = 0
        for i in range(len(values)):
            if is_wanted[bucket_of[i]]:
                kept[n_kept] = values[i]
                n_kept += 1
        _shell_sort(kept, n_kept)
        for k in range(len(shares)):
            below, above = kept[places[2 * k]], kept[places[2 * k + 1]]
            out[run, k] = below + shares[k] * last % 1 * (above - below)


@njit(inline="always")
def _shell_sort(values: Floats, n: int) -> None:
    """Sort the first `n` values. Numba's own sort would add over a second to the first run."""
    gap = n
    while gap > 1:
        gap = gap // 3 + 1 if gap > 2 else 1
        for i in range(gap, n):
            value, place = values[i], i
            while place >= gap and values[place - gap] > value:
                values[place] = values[place - gap]
                place -= gap
            values[place] = value
