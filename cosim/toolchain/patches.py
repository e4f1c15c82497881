"""Mends faults of OpenModelica's runtime in an FMU's C sources, before they are compiled."""

from pathlib import Path
from typing import NamedTuple


class Patch(NamedTuple):
    file: str
    old: str
    new: str


_MARK = "/* Changed by glucofmu. */"

# Every instantiation and reset prints twelve lines about CVODE, past the FMI logger.
_QUIET_SOLVER = (Patch("fmi-export/fmu_read_flags.c", "omc_useStream[OMC_LOG_SOLVER] = 1;", _MARK),)

# Every instantiation takes one of the process's 1024 thread keys for good, and then it crashes.
# Here the library holds one key while it is loaded, and each call sets its own instance there.
_ONE_THREAD_KEY = (
    Patch("util/omc_init.c", "pthread_key_create(&mmc_thread_data_key,NULL);", _MARK),
    Patch(
        "util/omc_init.c",
        "pthread_key_t mmc_thread_data_key = 0;",
        f"pthread_key_t mmc_thread_data_key = 0; {_MARK}\n"
        "__attribute__((constructor)) static void take_key(void)\n"
        "{ pthread_key_create(&mmc_thread_data_key, NULL); }\n"
        "__attribute__((destructor)) static void return_key(void)\n"
        "{ pthread_key_delete(mmc_thread_data_key); }",
    ),
    Patch(
        "fmi-export/fmu2_model_interface.c",
        "*threadDataParent = (threadData_t*) pthread_getspecific(mmc_thread_data_key);",
        f"*threadDataParent = NULL; {_MARK}",
    ),
    Patch(
        "fmi-export/fmu2_model_interface.c",
        "if (comp->threadDataParent) {\n"
        "    pthread_setspecific(mmc_thread_data_key, comp->threadData);",
        f"{{ {_MARK}\n    pthread_setspecific(mmc_thread_data_key, comp->threadData);",
    ),
)

# When a new input triggers a `reinit`, CVODE is not told, and carries on from the old state.
_FIRST_EVENTS = "  internalEventIteration(c, &eventInfo);\n"
_RESTART_AFTER_REINIT = (
    Patch(
        "fmi-export/fmu2_model_interface.c",
        f"{_FIRST_EVENTS}\n  /* Integration loop */",
        f"#if NUMBER_OF_STATES > 0 {_MARK}\n"
        "  memcpy(states, comp->fmuData->localData[0]->realVars,\n"
        "         NUMBER_OF_STATES*sizeof(double));\n"
        f"{_FIRST_EVENTS}"
        "  if (memcmp(states, comp->fmuData->localData[0]->realVars,\n"
        "             NUMBER_OF_STATES*sizeof(double))) comp->solverInfo->didEventStep = 1;\n"
        f"#else\n{_FIRST_EVENTS}#endif",
    ),
)

_SOLVER = "simulation/solver/cvode_solver.c"

# Doses change the inputs at almost every step. For equations that are only mildly stiff, CVODE's
# Adams method, restarted at each step, is then three times as fast as its default, and more exact.
MILDLY_STIFF = (
    Patch(_SOLVER, "config->lmm = CV_BDF;\n  }\n\n", f"config->lmm = CV_ADAMS; {_MARK}\n  }}\n\n"),
    Patch(_SOLVER, "if (solverInfo->didEventStep || !cvodeData->isInitialized)", _MARK),
    Patch(_SOLVER, "NumSteps(cvodeData->cvode_mem, 1000)", "NumSteps(cvodeData->cvode_mem, 1e7)"),
    # Without this `break`, that method's solver is forgotten and leaks at each reset.
    Patch(_SOLVER, '"CVodeSetNonlinearSolver");', f'"CVodeSetNonlinearSolver"); break; {_MARK}'),
)

# The array temporaries of each step stay in the memory pool, by kilobytes.
_DO_STEP = "fmi2Status fmi2DoStep(fmi2Component c, fmi2Real currentCommunicationPoint,"
_FLAT_STEPS = (
    Patch(
        "fmi-export/fmu2_model_interface.c",
        _DO_STEP,
        f"static fmi2Status do_step(fmi2Component, fmi2Real, fmi2Real, fmi2Boolean); {_MARK}\n"
        "fmi2Status fmi2DoStep(fmi2Component c, fmi2Real time, fmi2Real size, fmi2Boolean final)\n"
        "{ MemPoolState pool = omc_util_get_pool_state();\n"
        "  fmi2Status status = do_step(c, time, size, final);\n"
        "  omc_util_restore_pool_state(pool);\n"
        "  return status; }\n"
        f"static {_DO_STEP.replace('fmi2DoStep', 'do_step')}",
    ),
)

# Every reset allocates a Jacobian that CVODE never uses, and nothing frees it.
_FLAT_RESETS = (
    Patch(
        _SOLVER,
        "data->callback->initialAnalyticJacobianA(data, threadData, jacobian) == 0",
        f"0 {_MARK}",
    ),
)

CURES = (
    _QUIET_SOLVER,
    _ONE_THREAD_KEY,
    _RESTART_AFTER_REINIT,
    _FLAT_STEPS,
    _FLAT_RESETS,
)


def cures_for(class_name: str) -> tuple[tuple[Patch, ...], ...]:
    """Nothing is known of the stiffness of a user's model, so that keeps CVODE's default."""
    return (*CURES, MILDLY_STIFF) if class_name.startswith("GlucoFMU.Patients.") else CURES


def patch_runtime(sources: Path, class_name: str) -> None:
    """Apply each cure whole, or not at all where another omc's sources differ."""
    for cure in cures_for(class_name):
        files = [sources / patch.file for patch in cure]
        pairs = list(zip(files, cure, strict=True))
        if all(file.exists() and p.old.encode() in file.read_bytes() for file, p in pairs):
            for file, patch in pairs:
                file.write_bytes(file.read_bytes().replace(patch.old.encode(), patch.new.encode()))
