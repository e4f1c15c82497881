"""The FMI calls on one instance, under the same names for each version and Python library."""

import ctypes
import re
import sys
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from cosim.errors import SimulationError
from cosim.fmu.description import Variable

_BUFFER_BYTES = 16384
_SHOWN_CHARACTERS = 500
_STREAMS = {"linux": ("stdout", "stderr"), "darwin": ("__stdoutp", "__stderrp")}
# OpenModelica and PyFMI start each line with its source and level. The first is wordy on asserts.
_CLUTTER = re.compile(
    r"^(?:[\w ]*\|)+ *|:writable|:readonly|The following assertion has been "
    r"|^FMIL: module = .*?log level = \d+: (?:\[[^]]*\])* *"
)
WARNING, DISCARD, ERROR, FATAL = 1, 2, 3, 4
_STATUS_NAMES = {DISCARD: "discard", ERROR: "error", FATAL: "fatal"}
TERMINATED = 3  # FMI 2's kind of status that tells an end from another discard.

Doubles: TypeAlias = Any  # A ctypes pointer to doubles, as the solver holds them.


class _Console:
    """Keeps what an FMU prints or logs off the terminal, and at hand to explain a failure.

    C's `stdout` and `stderr` variables are pointed at a buffer in memory. Unlike redirecting the
    file descriptors, that leaves Python's own output alone. It is a re-entrant context, and admits
    one thread at a time: few FMUs survive two.
    """

    closed = False  # With `write`, this makes it a stream that PyFMI can log to.

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._saved: list[list[int | None]] = []
        self._logged: deque[str] = deque(maxlen=8)
        self._buffer = ctypes.create_string_buffer(_BUFFER_BYTES)
        self._streams: list[ctypes.c_void_p] = []
        if names := _STREAMS.get(sys.platform):
            self._c = ctypes.CDLL(None)
            self._c.fmemopen.restype = ctypes.c_void_p
            size = ctypes.c_size_t(_BUFFER_BYTES)
            self._file = ctypes.c_void_p(self._c.fmemopen(self._buffer, size, b"w"))
            self._streams = [ctypes.c_void_p.in_dll(self._c, name) for name in names]

    def __enter__(self) -> None:
        self._lock.acquire()
        if not self._saved:
            self.clear()
        self._saved.append([stream.value for stream in self._streams])
        for stream in self._streams:
            stream.value = self._file.value

    def __exit__(self, *_: object) -> None:
        for stream, value in zip(self._streams, self._saved.pop(), strict=True):
            stream.value = value
        self._lock.release()

    @property
    def is_listening(self) -> bool:
        return bool(self._saved)

    def write(self, message: str) -> None:
        self._logged.append(message)

    def clear(self) -> None:
        self._logged.clear()
        if self._streams:
            self._c.rewind(self._file)

    def last_words(self) -> str:
        """Return, as one line, what was logged or printed since the last `clear`."""
        printed = b""
        if self._streams:
            self._c.fflush(self._file)
            printed = self._buffer.raw[: max(0, self._c.ftell(self._file))]
        lines = "\n".join([printed.decode(errors="replace"), *self._logged]).splitlines()
        said = (_CLUTTER.sub("", line).strip() for line in lines if "LOG_SOLVER" not in line)
        text = " ".join(dict.fromkeys(line for line in said if line))
        return "".join(filter(str.isprintable, text))[:_SHOWN_CHARACTERS]


console = _Console()


class CallError(SimulationError):
    """An FMU reported a failure. The message quotes what it logged or printed."""

    def __init__(self, problem: str, status: int = ERROR) -> None:
        said = console.last_words().rstrip(".")
        super().__init__(f"{problem}. It said: {said}." if said else f"{problem}.")
        self.status = status

    def __reduce__(self) -> tuple[type[SimulationError], tuple[str]]:
        return SimulationError, (str(self),)


class EndRequestError(CallError):
    """The FMU asks to end the simulation, as Modelica's `terminate` does."""

    def __init__(self) -> None:
        super().__init__("it asked to end the simulation", DISCARD)


def failure(function: str, status: int) -> CallError:
    return CallError(f"{function} returned '{_STATUS_NAMES.get(status, status)}'", status)


class Selection:
    """Variables that are set or read together. Make it once; all instances can share it."""

    def __init__(self, variables: Iterable[Variable]) -> None:
        self.variables = tuple(variables)
        self.all_doubles = all(v.type in ("Real", "Float64") for v in self.variables)
        size = len(self.variables)
        self.size = ctypes.c_size_t(size)
        self.references = (ctypes.c_uint * size)(*(v.reference for v in self.variables))
        self.buffer: Any = (ctypes.c_double * size)()


class Update(NamedTuple):
    """The answer to one round of an event iteration."""

    again: bool
    terminate: bool
    next_event_time: float  # Infinite if none is planned.


class Calls(Protocol):
    """Each method raises `CallError` for any status worse than a warning."""

    def set(self, selection: Selection, values: Sequence[float]) -> None: ...
    def get(self, selection: Selection) -> list[float]: ...
    def set_text(self, variable: Variable, text: str) -> None: ...
    def get_text(self, variable: Variable) -> str: ...
    def enter_initialization(self, tolerance: float, time: float) -> None: ...
    def exit_initialization(self) -> None: ...
    def reset(self) -> None: ...
    def terminate(self) -> None: ...
    def free(self) -> None: ...
    def save_state(self) -> Any: ...  # It can be pickled.
    def load_state(self, saved: Any) -> None: ...

    # Co-Simulation
    def do_step(self, time: float, size: float) -> None: ...

    # Model Exchange
    def enter_event_mode(self) -> None: ...
    def update_discrete_states(self) -> Update: ...
    def enter_continuous_time_mode(self) -> None: ...
    def set_time(self, time: float) -> None: ...
    def set_states(self, states: Doubles, size: int) -> None: ...
    def get_states(self, states: Doubles, size: int) -> None: ...
    def get_nominals(self, nominals: Doubles, size: int) -> None: ...
    def get_derivatives(self, derivatives: Doubles, size: int) -> None: ...
    def get_indicators(self, indicators: Doubles, size: int) -> None: ...

    def complete_integrator_step(self) -> tuple[bool, bool]:
        """Return whether the FMU asks for an event, and whether it asks to terminate."""
