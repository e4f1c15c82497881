"""An FMU's binary loaded into this process, with the instances made from it.

A binary that was not compiled here belongs in a `Worker`, since it can take the process down.
"""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, TypeAlias

from cosim.errors import InputError
from cosim.fmu.archive import unpack
from cosim.fmu.calls import FATAL, CallError, Calls
from cosim.fmu.console import console
from cosim.fmu.description import Fmu, Interface
from cosim.fmu.instance import CoSimulation, Instance, ModelExchange
from cosim.fmu.openmodelica import (
    Runtime,
    is_from_openmodelica,
    misses_events,
    runtime_of,
    steps_by_euler,
)
from cosim.fmu.worker import report_progress

Runner: TypeAlias = Literal["fmpy", "pyfmi"]

TOLERANCE = 1e-8
LIMIT_COPIES = 500  # Of an FMU that allows one instance in a process. Each is a folder on disk.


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
    fmu.binary(interface)
    if runner == "pyfmi" and not find_spec("pyfmi"):
        raise InputError(
            "The pyfmi engine needs PyFMI: `conda install -c conda-forge pyfmi` "
            "(the release on PyPI is too old). The fmpy engine runs the same FMUs without it."
        )
    if runner == "pyfmi" and (fmu.version, interface) == (3, "co-simulation"):
        raise InputError(
            f"{fmu.path} is FMI 3 Co-Simulation, which PyFMI cannot run. Use the fmpy engine."
        )


@cache
def _load(binary: Path) -> Runtime:
    """Load a shared library for good: few survive being unloaded and loaded again."""
    try:
        return runtime_of(ctypes.CDLL(str(binary)))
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
        self._tolerance = tolerance
        self._instances: list[tuple[Instance, Runtime]] = []
        self._worst_status = 0

    def instantiate(self) -> Instance:
        copy = len(self._instances) if self.fmu.offers[self.interface].once_per_process else 0
        if copy >= LIMIT_COPIES:
            raise InputError(
                f"{self.fmu.path} allows one instance in a process, so each needs its own copy "
                f"on disk. The limit is {LIMIT_COPIES}: run fewer at a time."
            )
        folder = self.unpack(copy)
        report_progress()
        try:
            with console:
                runtime = _load(folder / self.fmu.binary(self.interface))
                connect = self._connector()
                with runtime.instantiating():
                    calls = connect(self.fmu, self.interface, folder)
                kind = CoSimulation if self.interface == "co-simulation" else ModelExchange
                instance = kind(self.fmu, calls, self._tolerance)
                self._instances.append((instance, runtime))
        except CallError as error:
            raise InputError(
                f"{self.fmu.path} cannot be used: {error} Copy or export it again."
            ) from None
        return instance

    def unpack(self, copy: int = 0) -> Path:
        """Return the FMU's folder, restoring it if the cache has been emptied."""
        return unpack(self.fmu.path, f"{self.fmu.digest[:24]}-{copy}")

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

    def mark_memory(self) -> object:
        """Return a mark for `release_memory`. Only steps may lie between the two, not starts."""
        return self._instances[0][1].mark_memory()

    def release_memory(self, mark: object) -> None:
        """Drop the temporaries that the FMU's runtime has kept since `mark`."""
        self._instances[0][1].release_memory(mark)

    def close(self) -> None:
        """Free every instance. Calling it again does nothing."""
        instances, self._instances = self._instances, []
        if self.is_corrupt:
            return
        with console:
            for instance, runtime in instances:
                report_progress()
                with runtime.freeing(), suppress(CallError):
                    instance.release(terminate=self._worst_status == 0)
