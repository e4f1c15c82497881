"""Finds an engine by its name."""

from cosim.engines.protocol import Engine, Patients
from cosim.errors import InputError, suggest
from cosim.models.model import Model

ENGINES = {
    "auto": "lockstep if the model's equations allow it, otherwise fmpy",
    "lockstep": "a kernel made from the model's equations; the fastest, and needs no compiler",
    "fmpy": "the FMU itself, through FMPy",
    "pyfmi": "the FMU itself, through PyFMI",
}


def choose_engine(name: str, model: Model) -> tuple[str, str | None]:
    """Return the engine that `name` means for `model`, and why that is not lockstep, for `auto`."""
    name = name.strip().lower()
    if name not in ENGINES:
        raise InputError(f"There is no engine '{name}'. {suggest(name, ENGINES)}")
    if name not in ("auto", "lockstep"):
        return name, None
    from cosim.engines.lockstep.plan import equations_of, why_unsupported

    if name == "auto" and (reason := why_unsupported(model)):
        return "fmpy", reason
    equations_of(model)  # Refuses an unsupported model now, before anything runs.
    return "lockstep", None


def open_engine(name: str, patients: Patients) -> Engine:
    engine, _ = choose_engine(name, patients.model)
    if engine == "lockstep":
        from cosim.engines.lockstep.engine import LockstepEngine

        return LockstepEngine(patients)
    from cosim.engines.fmu.engine import open_fmu_engine
    from cosim.fmu.library import Runner

    runner: Runner = "pyfmi" if engine == "pyfmi" else "fmpy"
    if patients.model.equations_file is None:  # Only then can it be a system. These load slowly.
        from cosim.engines.system import SystemEngine
        from cosim.systems.ports import WiredSystem

        if isinstance(wired := patients.model.binary, WiredSystem):
            return SystemEngine(patients, wired, runner)
    return open_fmu_engine(patients, runner)
