"""Opens the engine that suits an FMU: in this process if it was compiled here, else in a worker."""

from cosim.engines.fmu.hosted import HostedEngine
from cosim.engines.fmu.local import LocalEngine
from cosim.engines.protocol import Engine, Patients
from cosim.fmu.description import Interface, read_fmu
from cosim.fmu.library import TOLERANCE, Library, Runner

REFERENCE_TOLERANCE = 1e-10


def open_fmu_engine(
    patients: Patients,
    library: Runner = "fmpy",
    *,
    interface: Interface | None = None,
    tolerance: float = TOLERANCE,
) -> Engine:
    """Return an engine with an instance of the model's FMU in each slot, building it if need be.

    `interface` overrides the choice between Co-Simulation and Model Exchange. `tolerance` is the
    relative one of the Model Exchange solver; a Co-Simulation FMU is told it, and may ignore it.
    """
    model = patients.model
    patients.checked_parameters()
    fmu = read_fmu(model.binary.ensure())
    unloaded = Library(
        fmu, interface or getattr(model.binary, "interface", None), library, tolerance
    )
    return (LocalEngine if model.trusted else HostedEngine)(patients, unloaded)


def open_reference_engine(patients: Patients) -> Engine:
    """Return the slow engine that the others are measured against.

    It solves the FMU as Model Exchange at a tight tolerance, restarting at every jump of an input.
    """
    return open_fmu_engine(patients, interface="model-exchange", tolerance=REFERENCE_TOLERANCE)
