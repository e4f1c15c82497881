"""Builds FMI 2 FMUs, with the faults of OpenModelica's runtime mended in their C sources."""

import os
import re
import shutil
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from cosim.equations.document import EquationsFile
from cosim.errors import InputError, ToolchainError
from cosim.files.output import atomic_path
from cosim.paths import EQUATIONS_DIR, IN_CHECKOUT, cache_dir
from cosim.toolchain.compiler import OMC_VERSION, OWN_OMC, Compiler, cache_lock, chosen_compiler
from cosim.toolchain.source import Source, digest_of
from cosim.toolchain.translate import cached_equations, find_class, run_script, source_digest

# Hidden symbols keep two FMUs in one process apart, and let calls within one skip the PLT.
C_FLAGS = "-O2 -DNDEBUG -w -fvisibility=hidden"

_MODEL_INTERFACE = "fmu2_model_interface.c"  # The one runtime file that includes the model.
_LIBRARY_TARGET = "\nadd_library("
_USE_OBJECTS = f"""
if(RUNTIME_OBJECTS)
  file(GLOB FMU_RUNTIME_SOURCES "${{RUNTIME_OBJECTS}}/*" fmi-export/{_MODEL_INTERFACE})
endif()"""
_FILES = files("cosim.toolchain")


def compile_binary(compiler: Compiler, sources: Path) -> None:
    """Compile the FMU's `sources` folder into the `binaries` folder beside it.

    OpenModelica's runtime is most of the work and is nearly the same in every FMU, so its object
    files are kept from the first build and linked into the later ones.
    """
    objects = cache_dir() / "runtimes" / _runtime_key(compiler, sources)
    project = sources / "CMakeLists.txt"
    text = project.read_text(encoding="utf-8")
    project.write_text(text.replace(_LIBRARY_TARGET, _USE_OBJECTS + _LIBRARY_TARGET), "utf-8")
    with TemporaryDirectory(prefix="glucofmu-") as build:
        with cache_lock(objects.name):  # Waiting is quicker than compiling the runtime twice.
            sizes = objects.with_suffix(".sizes")  # It tells whole objects from truncated ones.
            if not sizes.exists() or sizes.read_bytes() != _sizes(objects):
                _run_cmake(compiler, sources, Path(build), objects="")
                _keep_runtime(Path(build), objects)
                sizes.write_bytes(_sizes(objects))
                return
        _run_cmake(compiler, sources, Path(build), objects=objects.as_posix())


def _run_cmake(compiler: Compiler, sources: Path, build: Path, objects: str) -> None:
    settings = {
        "CMAKE_C_FLAGS_RELEASE": C_FLAGS,
        "CMAKE_RULE_MESSAGES": "OFF",  # Progress lines would bury an error.
        "RUNTIME_OBJECTS": objects,
    }
    # omc's own guess of this folder is wrong when a conda build meets a system C compiler.
    home = compiler.omc.resolve().parents[1]
    for pattern in ("lib/omc", "lib/*/omc"):
        for library in home.glob(f"{pattern}/libsundials_cvode.*"):
            settings["CVODE_DIRECTORY"] = library.parent.as_posix()
    options = [f"-D{name}={value}" for name, value in settings.items()]
    compiler.run(["cmake", "-S", sources, "-B", build, *options], build)
    jobs = str(os.cpu_count() or 1)
    compiler.run(["cmake", "--build", build, "--target", "install", "--parallel", jobs], build)


def _runtime_key(compiler: Compiler, sources: Path) -> str:
    runtime = [
        path for path in sorted(sources.glob("*/**/*.[ch]")) if path.name != _MODEL_INTERFACE
    ]
    # These switch parts of the runtime on, such as the solvers for algebraic loops.
    settings = re.findall(
        r"#define (OMC_\w+) (\d+)", (sources / "omc_simulation_settings.h").read_text()
    )
    return digest_of(
        compiler.version, C_FLAGS, str(settings), *(path.read_bytes() for path in runtime)
    )


def _keep_runtime(build: Path, objects: Path) -> None:
    shutil.rmtree(objects, ignore_errors=True)
    objects.mkdir(parents=True)
    # The model's own objects lie at the top of CMake's folder, the runtime's in folders below.
    for number, path in enumerate(sorted(build.glob("CMakeFiles/*.dir/*/**/*.c.o*"))):
        if path.suffix in {".o", ".obj"} and path.stem != _MODEL_INTERFACE:
            shutil.copy(path, objects / f"{number:03}-{path.name}")


def _sizes(objects: Path) -> bytes:
    return str([path.stat().st_size for path in sorted(objects.glob("*"))]).encode()


@dataclass(frozen=True)
class CachedFmu:
    """The FMU of one class, as it was when it had this digest. Built when first needed."""

    source: Source
    digest: str
    built_in_name: str | None = None
    note: str = ""  # Goes into the FMU as documentation/patient.txt.

    @property
    def path(self) -> Path:
        steps = ("scripts/export.mos", "starts.py", "NOTICE.txt")
        recipe = [(_FILES / name).read_bytes() for name in steps]
        version = chosen_compiler().version
        patches = str(patches_for(self.source.class_name))
        key = digest_of(self.digest, version, C_FLAGS, patches, self.note, *recipe)
        name = f"{self.built_in_name or self.source.identifier}-{key}.fmu"
        beside, cached = EQUATIONS_DIR / name, cache_dir() / "fmus" / name
        is_usable = os.access(EQUATIONS_DIR, os.W_OK) or zipfile.is_zipfile(beside)
        return beside if self.built_in_name and IN_CHECKOUT and is_usable else cached

    def existing(self) -> Path | None:
        path = self.path
        return path if zipfile.is_zipfile(path) else None  # A truncated one is not.

    def ensure(self) -> Path:
        path = self.path
        if not zipfile.is_zipfile(path):
            self._refuse_changed_source()
            with cache_lock(path.name):
                if not zipfile.is_zipfile(path):
                    _build(self.source, self.note, path)
        return path

    def _refuse_changed_source(self) -> None:
        """The FMU and the equations must never describe two different models."""
        # Another omc may print the same flattened class differently.
        comparable = chosen_compiler().managed or not self.built_in_name
        if comparable and source_digest(self.source) != self.digest:
            raise ToolchainError(
                f"The Modelica source of {self.built_in_name} differs from its equations in fmus/. "
                "Run `python -m cosim.toolchain.refresh`."
                if self.built_in_name
                else f"{self.source.file or self.source.class_name} changed after it was loaded. "
                "Load it again."
            )


def build_class(class_name: str | None = None, file: Path | None = None) -> Path:
    """Return the cached FMU of any class of `file`, or of GlucoFMU if there is no file.

    The class need not be a patient. Its name may be left out if the file holds one model.
    """
    return build_source(find_class(file, class_name).source if file else Source(class_name or ""))


def build_source(source: Source, note: str = "") -> Path:
    return CachedFmu(source, source_digest(source), note=note).ensure()


def _build(source: Source, note: str, target: Path) -> None:
    with TemporaryDirectory(prefix="glucofmu-") as scratch:
        folder = Path(scratch)
        run_script("export", source, folder, writes="exported.txt")
        (tree,) = folder.glob("*.fmutmp")
        patch_runtime(chosen_compiler(), tree / "sources", source.class_name)
        if b'causality="input"' in (tree / "modelDescription.xml").read_bytes():
            from cosim.toolchain.starts import write_starts  # Its parser is slow to import.

            with suppress(InputError):  # A start that cannot be followed stays as omc left it.
                write_starts(tree, EquationsFile.read(cached_equations(source)))
        compile_binary(chosen_compiler(), tree / "sources")
        notice = tree / "documentation" / "licenses" / "license.txt"
        notice.parent.mkdir(parents=True, exist_ok=True)
        notice.write_bytes((_FILES / "NOTICE.txt").read_bytes())
        if note:
            (tree / "documentation" / "patient.txt").write_text(note, encoding="utf-8")
        archive = shutil.make_archive(str(folder / "packed"), "zip", tree)
        with atomic_path(target) as partial:
            shutil.copyfile(archive, partial)


class Patch(NamedTuple):
    file: str
    old: str
    new: str

    @property
    def is_optional(self) -> bool:
        """Only an FMU with nonlinear equations has their solver."""
        return self.file == _NONLINEAR


_MARK = "/* Changed by glucofmu. */"
_INTERFACE = "fmi-export/fmu2_model_interface.c"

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
        _INTERFACE,
        "*threadDataParent = (threadData_t*) pthread_getspecific(mmc_thread_data_key);",
        f"*threadDataParent = NULL; {_MARK}",
    ),
    Patch(
        _INTERFACE,
        "if (comp->threadDataParent) {\n"
        "    pthread_setspecific(mmc_thread_data_key, comp->threadData);",
        f"{{ {_MARK}\n    pthread_setspecific(mmc_thread_data_key, comp->threadData);",
    ),
)

# When a new input triggers a `reinit`, CVODE is not told, and carries on from the old state.
_FIRST_EVENTS = "  internalEventIteration(c, &eventInfo);\n"
_RESTART_AFTER_REINIT = (
    Patch(
        _INTERFACE,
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
_MILDLY_STIFF = (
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
        _INTERFACE,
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

# `terminate()` jumps to an address that nothing has set. Here it is reported as FMI prescribes.
_HELPERS = "static inline void resetThreadData(ModelInstance* comp)"
_TERMINATE = (
    Patch(
        "fmi-export/fmu2_model_interface.h",
        "fmi2EventInfo eventInfo;",
        f"fmi2EventInfo eventInfo; int ended; {_MARK}",
    ),
    Patch(
        _INTERFACE,
        _HELPERS,
        f"static void end_simulation(FILE_INFO info, const char *msg, ...) {_MARK}\n"
        "{ threadData_t *data = (threadData_t*) pthread_getspecific(mmc_thread_data_key);\n"
        "  ModelInstance *comp = (ModelInstance*) data->localRoots[LOCAL_ROOT_FMI_DATA];\n"
        "  comp->ended = 1;\n"
        '  FILTERED_LOG(comp, fmi2Error, LOG_STATUSERROR, "%s (at minute %g)",\n'
        "               msg, comp->fmuData->localData[0]->timeValue/60) }\n"
        f"{_HELPERS}",
    ),
    Patch(
        _INTERFACE,
        "omc_assert = omc_assert_fmi;",
        "omc_assert = omc_assert_fmi; omc_terminate = end_simulation;",
    ),
    Patch(_INTERFACE, "/* Free CS simulator */", "comp->ended = 0;"),
    Patch(
        _INTERFACE,
        "returnValue = internalEventUpdate(comp, eventInfo);",
        "returnValue = internalEventUpdate(comp, eventInfo);\n"
        "  eventInfo->terminateSimulation = comp->ended;",
    ),
    Patch(
        _INTERFACE,
        "comp->solverInfo->didEventStep = 1;\n    }\n  }\n",
        "comp->solverInfo->didEventStep = 1;\n    }\n  }\n  if (comp->ended) return fmi2Discard;\n",
    ),
    Patch(
        _INTERFACE,
        'return unsupportedFunction((ModelInstance *)c, "fmi2GetBooleanStatus");',
        "*value = ((ModelInstance *)c)->ended;\n"
        "  return s == fmi2Terminated ? fmi2OK : fmi2Discard;",
    ),
)

# When the first guess solves a nonlinear equation, an older vector is returned in its place.
_TAKE = (
    "success = NLS_SOLVED;\n        /* take the solution */\n"
    "        vecCopy(homotopyData->n, homotopyData->x"
)
_NONLINEAR = "simulation/solver/nonlinearSolverHomotopy.c"
_EXACT_GUESS = (Patch(_NONLINEAR, f"{_TAKE},", f"{_TAKE}0, {_MARK}"),)

# Without one of these, a model gives wrong states or crashes. The others save time or memory.
_ESSENTIAL = (_RESTART_AFTER_REINIT, _TERMINATE, _EXACT_GUESS)


def patches_for(class_name: str) -> dict[str, tuple[Patch, ...]]:
    """Return the groups of patches by subject, in the order in which they are applied."""
    groups = {
        "solver log": _QUIET_SOLVER,
        "thread key": _ONE_THREAD_KEY,
        "reinit": _RESTART_AFTER_REINIT,
        "terminate": _TERMINATE,
        "memory pool": _FLAT_STEPS,
        "Jacobian": _FLAT_RESETS,
    }
    # Nothing is known of the stiffness of a user's model, so that keeps CVODE's default.
    if class_name.startswith("GlucoFMU.Patients."):
        groups["Adams method"] = _MILDLY_STIFF
    else:  # The built-in patients have no nonlinear equations.
        groups["exact guess"] = _EXACT_GUESS
    return groups


def patch_runtime(compiler: Compiler, sources: Path, class_name: str) -> None:
    """Apply each group whole, or refuse. Only a user's own omc may do without inessential ones."""
    for subject, group in patches_for(class_name).items():
        pairs = [(sources / patch.file, patch) for patch in group]
        pairs = [(file, patch) for file, patch in pairs if file.exists() or not patch.is_optional]
        missing = [p for f, p in pairs if not (f.exists() and p.old.encode() in f.read_bytes())]
        if not missing:
            for file, patch in pairs:
                file.write_bytes(file.read_bytes().replace(patch.old.encode(), patch.new.encode()))
        elif compiler.managed or group in _ESSENTIAL:
            raise ToolchainError(
                f"The '{subject}' patch does not fit {missing[0].file} of OpenModelica "
                f"{compiler.version}, so its FMUs cannot be trusted. Use {OMC_VERSION}: unset "
                f"{OWN_OMC}, and run `glucofmu toolchain install --force`."
            )
