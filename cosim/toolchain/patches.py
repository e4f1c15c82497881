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
        "  memcpy(states, comp->fmuData->localData[0]->realVars, NUMBER_OF_STATES*sizeof(double));\n"
        f"{_FIRST_EVENTS}"
        "  if (memcmp(states, comp->fmuData->localData[0]->realVars,\n"
        "             NUMBER_OF_STATES*sizeof(double))) comp->solverInfo->didEventStep = 1;\n"
        f"#else\n{_FIRST_EVENTS}#endif",
    ),
)

CURES = (_QUIET_SOLVER, _ONE_THREAD_KEY, _RESTART_AFTER_REINIT)


def patch_runtime(sources: Path) -> None:
    """Apply each cure whole, or not at all where another omc's sources differ."""
    for cure in CURES:
        files = [sources / patch.file for patch in cure]
        pairs = list(zip(files, cure, strict=True))
        if all(file.exists() and p.old.encode() in file.read_bytes() for file, p in pairs):
            for file, patch in pairs:
                file.write_bytes(file.read_bytes().replace(patch.old.encode(), patch.new.encode()))
