"""A few numbers in shared memory. They say where the controller is, even once it is dead."""

import mmap
from pathlib import Path

# `PATIENCE` is 0 outside the controller. Inside, it is the multiple of the usual time allowed.
PID, PATIENCE, CALLS, MINUTE, SLOT, COMPILING = range(6)
UNKNOWN = -1
PULSE_FILE, STACK_FILE = "pulse", "stack"
_BYTES = 8 * (COMPILING + 1)


def create_pulse(folder: Path) -> memoryview:
    (folder / PULSE_FILE).write_bytes(bytes(_BYTES))
    return open_pulse(folder)


def open_pulse(folder: Path) -> memoryview:
    with (folder / PULSE_FILE).open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), _BYTES)).cast("q")


def known(value: int) -> int | None:
    return None if value == UNKNOWN else value
