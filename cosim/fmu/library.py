"""An FMU's binary loaded into this process, with the instances made from it.

A binary that was not compiled here belongs in a `Worker`, since it can take the process down.
"""

import ctypes
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, TypeAlias

from cosim.errors import InputError
from cosim.fmu.calls import FATAL, CallError, Calls, console
from cosim.fmu.description import OWN_TOLERANCE, OWN_TOOL, Fmu, Interface, unpack
from cosim.fmu.instance import (
    CoSimulation,
    Instance,
    MemoryPool,
    ModelExchange,
    is_from_openmodelica,
    memory_pool,
    misses_events,
    sharing_thread_key,
    steps_by_euler,
)
from cosim.paths import cache_dir
from cosim.processes import report_progress

Runner: TypeAlias = Literal["fmpy", "pyfmi"]

TOLERANCE = 1e-8
LIMIT_COPIES = 500  # Of an FMU that allows one instance in a process. Each is a folder on disk.

# OpenModelica's instances are reused, never freed: a free leaks some 40 kB, and takes with it the
# memory pool that the other instances still use.
_spare: defaultdict[tuple[object, ...], list[Instance]] = defaultdict(list)


def choose_interface(fmu: Fmu, runner: Runner = "fmpy") -> Interface:
    """Co-Simulation, unless it is known to be inexact and Model Exchange is offered too."""
    if len(fmu.offers) == 1:
        return next(iter(fmu.offers))
    if misses_events(fmu) or steps_by_euler(fmu) or (runner, fmu.version) == ("pyfmi", 3):
        return "model-exchange"
    return "co-simulation"


def check_runnable(fmu: Fmu, interface: Interface, runner: Runner) -> None:
    """Raise `InputError` for whatever can be known to stop a run without loading the binary."""
    if interface not in fmu.offers:
        raise InputError(f"{fmu.path} does not offer {interface}, only {', '.join(fmu.offers)}.")
    if fmu.clocks:  # FMI leaves it to the importer to tick them, in event mode.
        raise InputError(
            f"{fmu.path} has the clock '{fmu.clocks[0]}', which would never tick here. "
            "Export it without clocks, so that it times its own events."
        )
    fmu.binary(interface)
    if runner != "pyfmi":
        return
    if not find_spec("pyfmi"):
        raise InputError(
            "The pyfmi engine needs PyFMI: `conda install -c conda-forge pyfmi` "
            "(the release on PyPI is too old). The fmpy engine runs the same FMUs without it."
        )
    if (fmu.version, interface) == (3, "co-simulation"):
        raise InputError(
            f"{fmu.path} is FMI 3 Co-Simulation, which PyFMI cannot run. Use the fmpy engine."
        )
    if fmu.offers[interface].needs_tool:
        raise InputError(
            f"{fmu.path} needs an execution tool, so PyFMI cannot run it. Use the fmpy engine."
        )


@cache
def _load(binary: Path) -> ctypes.CDLL:
    """Load a shared library for good: few survive being unloaded and loaded again."""
    try:
        return ctypes.CDLL(str(binary))
    except OSError as error:
        reason = str(error).removeprefix(f"{binary}: ")
        raise CallError(f"its binary {binary.name} does not load ({reason})") from None


class Library:
    """Makes and frees the instances of one FMU.

    Put calls of their `set`, `step` and `get` inside `with library:`, many at a time. The block
    keeps other threads out, catches what the FMU prints, and notes a fatal status.
    """

    def __init__(
        self,
        fmu: Fmu,
        interface: Interface | None = None,
        runner: Runner = "fmpy",
        tolerance: float = TOLERANCE,
    ) -> None:
        self.fmu = fmu
        self.interface = interface or choose_interface(fmu, runner)
        check_runnable(fmu, self.interface, runner)
        self._runner = runner
        # The default is for CVODE. A portable FMU's own solver is as exact at a looser one.
        is_own = (fmu.tool, self.interface, tolerance) == (OWN_TOOL, "co-simulation", TOLERANCE)
        self._tolerance = OWN_TOLERANCE if is_own else tolerance
        self._kind = (cache_dir(), fmu.digest, self.interface, runner, tolerance)
        self._instances: list[Instance] = []
        self._folders: dict[int, Path] = {}
        self._worst_status = 0

    def instantiate(self) -> Instance:
        """Return an instance that is ready for `start`. It is valid until `close`."""
        report_progress()
        try:
            with console:
                spare = _spare.get(self._kind)
                self._instances.append(spare.pop() if spare else self._make_instance())
        except CallError as error:
            raise InputError(
                f"{self.fmu.path} cannot be used: {error} Copy or export it again."
            ) from None
        return self._instances[-1]

    def _make_instance(self) -> Instance:
        copy = len(self._instances) if self.fmu.offers[self.interface].once_per_process else 0
        if copy >= LIMIT_COPIES:
            raise InputError(
                f"{self.fmu.path} allows one instance in a process, so each needs its own copy "
                f"on disk. The limit is {LIMIT_COPIES}: run fewer at a time."
            )
        folder, connect = self.unpack(copy), self._connector()
        with sharing_thread_key(_load(folder / self.fmu.binary(self.interface))):
            calls = connect(self.fmu, self.interface, folder)
        kind = CoSimulation if self.interface == "co-simulation" else ModelExchange
        return kind(self.fmu, calls, self._tolerance)

    def unpack(self, copy: int = 0) -> Path:
        """Return the FMU's folder, restoring it if the cache has been emptied."""
        if not (copy in self._folders and self._folders[copy].is_dir()):
            self._folders[copy] = unpack(self.fmu.path, f"{self.fmu.digest[:24]}-{copy}")
        return self._folders[copy]

    def _connector(self) -> Callable[[Fmu, Interface, Path], Calls]:
        if self._runner == "pyfmi":
            from cosim.fmu.through_pyfmi import PyfmiCalls

            return PyfmiCalls
        from cosim.fmu.through_fmpy import instantiate

        return instantiate

    def __enter__(self) -> None:
        if self.is_corrupt:
            raise CallError("it failed fatally before, and takes no more calls", FATAL)
        console.__enter__()

    def __exit__(self, _kind: object, error: object, _traceback: object) -> None:
        if isinstance(error, CallError):
            self._worst_status = max(self._worst_status, error.status)
        console.__exit__()

    @property
    def is_corrupt(self) -> bool:
        # OpenModelica says "fatal" when one instance's solver gives up, which a reset mends.
        return self._worst_status >= FATAL and not is_from_openmodelica(self.fmu)

    @property
    def saves_state(self) -> bool:
        # OpenModelica may say that it does, and then restores wrong parameters.
        offer = self.fmu.offers[self.interface]
        return offer.serializes_state and not is_from_openmodelica(self.fmu)

    def unloaded(self) -> "Library":
        """Return one with the same settings and no instances, which can be pickled."""
        return Library(self.fmu, self.interface, self._runner, self._tolerance)

    def memory_pool(self) -> MemoryPool | None:
        """Return the runtime's pool, if any. Only steps may lie between a mark and a drop."""
        return memory_pool(_load(self.unpack() / self.fmu.binary(self.interface)))

    def close(self) -> None:
        """Give up every instance. Calling it again does nothing."""
        instances, self._instances = self._instances, []
        if is_from_openmodelica(self.fmu):
            _spare[self._kind] += instances
        elif not self.is_corrupt:
            with console:
                for instance in instances:
                    report_progress()
                    with suppress(CallError):
                        instance.release(terminate=self._worst_status == 0)
