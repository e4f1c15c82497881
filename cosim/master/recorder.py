"""Keeps what a master does, step by step, and gives it back as the traces of whole runs.

Stepping is fast only for many runs at once, and scoring needs each run whole. What lies between
goes to a temporary file once it is large, so that long runs need no more memory than short ones.
"""

import math
import weakref
from collections.abc import Iterator, Mapping, Sequence
from tempfile import SpooledTemporaryFile

import numpy as np

from cosim.arrays import Floats, Integers
from cosim.clock import DAY_MIN
from cosim.kernels.compiling import in_place
from cosim.master.conditions import Conditions
from cosim.master.master import Master
from cosim.master.published import PublishedLog
from cosim.traces import (
    ALL_SIGNALS,
    CONDITION_SIGNALS,
    PERSON_SIGNALS,
    SAMPLE_SIGNALS,
    SIGNALS,
    Traces,
)

# What a trial keeps. The requested basal is the requested insulin less the requested bolus.
TRIAL_SIGNALS = tuple(
    signal
    for signal in ALL_SIGNALS
    if signal not in ("requested_basal_u", *PERSON_SIGNALS, *CONDITION_SIGNALS)
)
GROUP_VALUES = 6_000_000  # In all the signals of the runs that are given back together.
_BLOCK_SAMPLES = 2**16  # Of all runs together; few enough to stay in the processor's cache.
_HELD_BYTES = 84e6  # Of blocks, before they go to the file.
_IN_MEMORY_BYTES = 2**23  # Of that file.
# These are mostly 0, so only their other values are kept, each with its place.
_SPARSE = (
    "carbs_g",
    "announced_carbs_g",
    "bolus_u",
    "long_acting_u",
    "glucagon_ug",
    "requested_bolus_u",
    "requested_long_acting_u",
    "requested_glucagon_ug",
    "limited_doses",
    *PERSON_SIGNALS,
    "exercise",
    "faults",
)


class Recorder:
    """Call `record` after each step, and at the end either `take` or `groups`."""

    def __init__(self, master: Master, signals: Sequence[str] = SIGNALS) -> None:
        per_step, _, n_runs = master.samples.shape
        n_samples = master.world.n_steps * per_step
        self._master, self._n_samples, self._n_runs = master, n_samples, n_runs
        if set(signals) & set(CONDITION_SIGNALS):
            master.conditions = Conditions(signals, master.world.setup.therapy != "pens")
        signals, rows = (*signals, *master.units), (*SAMPLE_SIGNALS, *master.units)
        self._dense = [name for name in signals if name not in _SPARSE]
        self._sparse = [name for name in signals if name in _SPARSE]
        self._sources = np.array([rows.index(name) for name in self._dense + self._sparse])

        n_groups = -(-n_runs // max(1, GROUP_VALUES // (n_samples * len(signals))))
        self._width = -(-n_runs // n_groups)
        self._rows = min(n_samples, max(1, _BLOCK_SAMPLES // (n_runs * per_step)) * per_step)
        shape = (n_groups, len(self._dense), self._rows, self._width)
        n_fitting = int(_HELD_BYTES / 8 / math.prod(shape)) if self._dense else n_samples
        self._n_held = min(-(-n_samples // self._rows), n_fitting)
        self._blocks = np.empty((self._n_held + 1, *shape))  # The last is on its way to the file.
        self._events = np.empty((n_groups, len(self._sparse) * self._rows * self._width, 2))
        self._counts = np.zeros(n_groups, np.int64)

        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._pieces: list[list[tuple[int, int]]] = [[] for _ in range(n_groups)]
        self._block, self._added = self._blocks[0], 0
        firsts = range(0, n_groups * self._width, self._width)
        self._groups = [slice(first, min(first + self._width, n_runs)) for first in firsts]
        self._log: PublishedLog | None = None

    def publish(self, published: Mapping[str, np.ndarray]) -> None:
        """Keep what the controller published as it decided on the coming step."""
        self._log = self._log or PublishedLog(self._groups, self._master.world.n_steps)
        self._log.add(self._added // len(self._master.samples), published)

    def record(self) -> None:
        _store_step(
            self._master.samples,
            self._sources,
            self._added,
            self._n_samples,
            self._block,
            self._events,
            self._counts,
        )
        self._added += len(self._master.samples)
        if self._added % self._rows == 0:
            self._close_block()

    def take(self) -> Traces:
        """Return all runs at once."""
        shape = (self._n_runs, self._added)
        signals = {name: np.empty(shape).T for name in self._dense + self._sparse}
        published: dict[str, np.ndarray] = {}
        for runs, traces in self.groups():
            for name, values in traces.signals.items():
                signals[name][:, runs] = values
            for name, values in traces.published.items():
                if name not in published:
                    published[name] = np.empty(shape, values.dtype).T
                published[name][:, runs] = values
        return self._as_traces(signals, published, slice(None))

    def groups(self) -> Iterator[tuple[slice, Traces]]:
        """Yield some runs and their traces, which hold only until the next are asked for.

        Each signal has the shape (samples, runs), and each of its runs lies together in memory.
        """
        if self._added > len(self._pieces[0]) * self._rows:
            self._close_block()
        if self._log:
            self._log.close_block()
        dense = np.empty((len(self._dense), self._width, self._n_samples)).swapaxes(1, 2)
        sparse = np.zeros((len(self._sparse), self._width, self._n_samples))
        whole = dict(zip(self._dense + self._sparse, (*dense, *sparse.swapaxes(1, 2)), strict=True))
        for group, pieces in enumerate(self._pieces):
            places = [np.zeros(0, np.int64)]
            for number, (offset, n_events) in enumerate(pieces):
                self._file.seek(offset)
                events = np.frombuffer(self._file.read(16 * n_events))
                places.append(events[::2].astype(np.int64))
                sparse.put(places[-1], events[1::2])
                piece = self._blocks[min(number, self._n_held), group]
                if number >= self._n_held:
                    self._file.readinto(piece.data)
                target = dense[:, number * self._rows : (number + 1) * self._rows]
                target[:] = piece[:, : target.shape[1]]
            runs = self._groups[group]
            n_runs = runs.stop - runs.start
            signals = {name: values[: self._added, :n_runs] for name, values in whole.items()}
            yield runs, self._as_traces(signals, self._published(group), runs)
            sparse.put(np.concatenate(places), 0.0)

    def _published(self, group: int) -> dict[str, np.ndarray]:
        if not self._log:
            return {}
        master, runs = self._master, self._groups[group]
        published = self._log.read(group, self._added, len(master.samples))
        for run in np.flatnonzero(
            master.failed[runs]
        ):  # Its controller ran on, on no real reading.
            for values in published.values():
                values[master.minute[runs][run] // master.world.interval_min :, run] = np.nan
        return published

    def _as_traces(
        self, signals: dict[str, Floats], published: dict[str, np.ndarray], runs: slice
    ) -> Traces:
        world = self._master.world
        return Traces(
            interval_min=world.interval_min,
            start_minute_of_day=world.scenario.start % DAY_MIN,
            signals=signals,
            failed=self._master.failed[runs].copy(),
            published=published,
            units=self._master.units,
        )

    def _close_block(self) -> None:
        number = len(self._pieces[0])
        for group, pieces in enumerate(self._pieces):
            pieces.append((self._file.tell(), int(self._counts[group])))
            self._file.write(self._events[group, : self._counts[group]].tobytes())
            if number >= self._n_held:
                self._file.write(self._block[group].data)
        self._counts[:] = 0
        self._block = self._blocks[min(number + 1, self._n_held)]


@in_place
def _store_step(
    samples: Floats,
    sources: Integers,
    first_sample: int,
    n_samples: int,
    block: Floats,
    events: Floats,
    counts: Integers,
) -> None:
    """Copy the dense signals into `block`, and add a place and a value to `events` for the rest."""
    n_groups, n_dense, rows, width = block.shape
    for i in range(len(samples)):
        sample = first_sample + i
        for signal in range(len(sources)):
            for group in range(n_groups):
                values = samples[i, sources[signal], group * width : (group + 1) * width]
                if signal < n_dense:
                    row = block[group, signal, sample % rows]
                    for run in range(len(values)):
                        row[run] = values[run]
                    continue
                n_set = 0
                for run in range(len(values)):
                    n_set += values[run] != 0
                for run in range(len(values) if n_set else 0):
                    if values[run] != 0:
                        place = ((signal - n_dense) * width + run) * n_samples + sample
                        events[group, counts[group], 0] = place
                        events[group, counts[group], 1] = values[run]
                        counts[group] += 1
