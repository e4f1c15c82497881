"""Turns traces that arrive by time, for many runs, into whole traces of a few runs at a time.

Stepping is fast only for many runs at once, and scoring needs each run whole. What lies between
goes to a temporary file once it is large, so that long runs need no more memory than short ones.
"""

from collections.abc import Iterator
from dataclasses import replace
from tempfile import SpooledTemporaryFile
from typing import NamedTuple, Self

import numpy as np

from cosim.arrays import Floats, Integers
from cosim.master.traces import Traces

GROUP_VALUES = 6_000_000  # In all the signals of the runs that are given back together.
_IN_MEMORY_BYTES = 2**23
_SPARSE_SHARE = 0.25


class _Piece(NamedTuple):
    signal: str
    rows: slice
    offset: int
    n_nonzero: int | None  # Set if only these values are stored, after their places.


class Spool:
    def __init__(self, n_samples: int, n_runs: int, n_signals: int) -> None:
        width = max(1, GROUP_VALUES // (n_samples * n_signals))
        self._groups = [slice(i, min(i + width, n_runs)) for i in range(0, n_runs, width)]
        self._pieces: list[list[_Piece]] = [[] for _ in self._groups]
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._n_rows = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, traces: Traces) -> None:
        for signal, values in traces.signals.items():
            rows = slice(self._n_rows, self._n_rows + len(values))
            is_set = values != 0
            n_set = np.count_nonzero(is_set)
            for runs, pieces in zip(self._groups, self._pieces, strict=True) if n_set else ():
                if n_set < _SPARSE_SHARE * values.size:
                    places = np.flatnonzero(is_set[:, runs])
                    kept = values[:, runs][np.divmod(places, runs.stop - runs.start)]
                    pieces.append(_Piece(signal, rows, self._file.tell(), len(places)))
                    self._file.writelines([places.astype(np.int64).data, kept.data])
                else:
                    pieces.append(_Piece(signal, rows, self._file.tell(), None))
                    self._file.write(np.ascontiguousarray(values[:, runs]).data)
        self._n_rows = rows.stop
        self._last = replace(traces, signals=dict.fromkeys(traces.signals, np.empty(0)))

    def groups(self) -> Iterator[tuple[slice, Traces]]:
        """Yield some runs and their traces, which hold only until the next are asked for."""
        width = self._groups[0].stop
        buffers = {name: np.zeros(self._n_rows * width) for name in self._last.signals}
        for runs, pieces in zip(self._groups, self._pieces, strict=True):
            size = self._n_rows * (runs.stop - runs.start)
            signals = {
                name: each[:size].reshape(self._n_rows, -1) for name, each in buffers.items()
            }
            written = [self._read(piece, signals[piece.signal]) for piece in pieces]
            yield runs, replace(self._last, signals=signals, failed=self._last.failed[runs])
            for target, places in written:
                target[places] = 0

    def _read(self, piece: _Piece, values: Floats) -> tuple[Floats, Integers | slice]:
        self._file.seek(piece.offset)
        target = values[piece.rows].reshape(-1)
        if piece.n_nonzero is None:
            self._file.readinto(target.data)
            return target, slice(None)
        places = np.frombuffer(self._file.read(8 * piece.n_nonzero), np.int64)
        target[places] = np.frombuffer(self._file.read(8 * piece.n_nonzero))
        return target, places
