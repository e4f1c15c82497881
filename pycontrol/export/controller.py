"""Makes an FMI 2 Co-Simulation FMU of a controller, which carries its files and its recipe."""

import json
import math
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import distribution, packages_distributions, version
from importlib.util import find_spec
from inspect import isclass
from os.path import isfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cosim.errors import InputError
from cosim.files.output import atomic_path, refuse_existing
from cosim.files.paths import absolute, restores_working_folder
from cosim.master.setup import Setup, World
from cosim.toolchain.source import digest_of
from pycontrol.export import adaptation
from pycontrol.plugins.arm import Arm
from pycontrol.plugins.as_written import refuse_changed
from pycontrol.plugins.faults import users_modules
from pycontrol.plugins.fmu_interface import MANIFEST, VARIABLES, Manifest
from pycontrol.plugins.options import split_spec
from pycontrol.plugins.registry import (
    installed_controllers,
    load_controller,
    spell_out,
    suit,
    unwrapped,
)
from pycontrol.plugins.sb3 import Sb3Policy
from pycontrol.protocol import Controller, needs_of

LIMIT_MB = 1000


_USUAL_MIN = 5  # Between readings, and between decisions.
_DEFAULT_NOTE = (
    "It has its default tuning or policy. For that of a study, add --model and --cohort, or export "
    "the study's file."
)
_SCRIPT = """\
import glucofmu


class Controller(glucofmu.fmu_slave(globals())):
    pass
"""


@dataclass(frozen=True)
class Sources:
    use: str  # With its paths starting among `files`.
    options: dict[str, Any]
    file_options: tuple[str, ...]
    files: dict[str, Path]  # By their place in the FMU.


def gather_sources(
    spec: str, options: Mapping[str, Any], folder: Path, more: Iterable[Path]
) -> Sources:
    """The controller must be loaded already, so that the modules that it imports are known."""
    target, inline = split_spec(spec)
    files: dict[str, Path] = {}

    def take(path: Path, place: str | None = None) -> str:
        if not files.setdefault(place := place or path.name, path).samefile(path):
            raise InputError(f"{path} and {files[place]} have one name. Rename either.")
        return place

    def moved(text: str) -> str:
        path = folder / Path(text).expanduser()
        if text and isfile(path):  # noqa: PTH113, which would raise on a long text.
            return take(path)
        for separator in (r"(:(?![\\/]{1}\S*\\))", r"(\s+)"):  # A drive's colon separates nothing.
            if len(parts := re.split(separator, text)) > 1:
                return "".join(part if i % 2 else moved(part) for i, part in enumerate(parts))
        return text

    use, options = moved(target), {**options, **inline}
    paths = {
        key: take(folder / Path(value).expanduser())
        for key, value in options.items()
        if isinstance(value, str | Path) and isfile(folder / Path(value).expanduser())  # noqa: PTH113
    }
    if isinstance(observe := options.get("observe"), str) and "observe" not in paths:
        options["observe"] = moved(observe)  # A policy's function, as FILE.py:NAME or MODULE:NAME.
        target += f":{observe}"
    roots = {path.resolve().parent for path in files.values() if path.suffix == ".py"}
    for place, path in _own_modules(target, roots).items():
        take(path, place)
    for path in more:
        if not path.exists():
            raise InputError(f"--with names {path}, which does not exist.")
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if file.is_file():
                take(file, file.absolute().relative_to(path.absolute().parent).as_posix())
    if sum(path.stat().st_size for path in files.values()) > LIMIT_MB * 1e6:
        raise InputError(f"The controller's files are over the limit of {LIMIT_MB:,} MB.")
    return Sources(use, options | paths, tuple(paths), files)


def _own_modules(target: str, roots: set[Path]) -> dict[str, Path]:
    """Return the loaded modules that lie beside the user's file, or beside their named module."""
    found: dict[str, tuple[Path, Path]] = {}
    for name, file in users_modules().items():
        if file.suffix == ".py" and file.is_file():
            path = file.resolve()
            parts = [*name.split("."), *["__init__"] * (path.stem == "__init__")]
            if list(path.with_suffix("").parts[-len(parts) :]) == parts:
                found[name] = path.parents[len(parts) - 1], path
    roots = roots | {found[part][0] for part in target.split(":") if part in found}
    return {p.relative_to(root).as_posix(): p for root, p in found.values() if root in roots}


_CARRIED = ("glucofmu", "pythonfmu")


def requirements(sources: Sources) -> tuple[str, ...]:
    names = sources.use.lower().split(":")
    packages = {"glucofmu", *_imported_packages(sources)}
    for name, entry in installed_controllers().items():
        if name.lower() in names and entry.dist:
            packages.add(entry.dist.name)
    listed = ", ".join(f"{name} {version(name)}" for name in sorted(packages))
    notes = [
        f"The importing machine needs 64-bit Linux or Windows, "
        f"and Python 3.11 or later with {listed}.",
        "A tool that does not itself run in that Python must be told of it: on Linux, by "
        "LD_PRELOAD of its libpython and by PYTHONPATH; on Windows, by PATH.",
    ]
    if "oref0" in names:
        notes.append("It also needs Node, and oref0 as glucofmu installs it.")
    if "program" in names:
        notes.append(f"It must also be able to run: {sources.use.partition('program:')[2]}")
    return tuple(notes)


def _imported_packages(sources: Sources) -> set[str]:
    """Return the distributions that hold the controller's module, or what its files import."""
    carried = {path.resolve() for path in sources.files.values()}
    origins = [name for name in sources.use.split(":")[:-1] if name in sys.modules]
    for name, file in users_modules().items():
        for member in vars(sys.modules[name]).values() if file in carried else ():
            origins.append(str(getattr(member, "__module__", getattr(member, "__name__", ""))))
    imported = {origin.partition(".")[0] for origin in origins} - sys.stdlib_module_names
    providers = packages_distributions() if imported else {}
    return {package for name in imported for package in providers.get(name, ())}


def write_documentation(folder: Path, notes: Iterable[str]) -> None:
    """The files have the names that FMI gives them."""
    (folder / "licenses").mkdir(parents=True)
    (folder / "externalDependencies.txt").write_text("\n".join(notes) + "\n", encoding="utf-8")
    licences = [
        f"=== {package} ===\n\n".encode() + file.read_binary()
        for package in _CARRIED
        for file in distribution(package).files or ()
        if file.name == "LICENSE" and ".dist-info" in str(file)
    ]
    (folder / "licenses" / "license.txt").write_bytes(b"\n".join(licences))


@dataclass(frozen=True)
class Export:
    path: Path
    notes: tuple[str, ...]  # What the importing machine needs, and what differs from a trial.


@restores_working_folder
def export_controller(
    spec: object,
    out: Path | str,
    *,
    options: Mapping[str, Any] = {},
    folder: Path = Path(),
    files: Iterable[Path] = (),
    arm: Arm | None = None,
) -> Export:
    """Write the FMU of a controller, given in any form. Nothing is overwritten.

    The FMU carries the files that `spec` and `options` name, the user's modules that those import,
    and `files`. Relative paths in `spec` start at `folder`. With `arm`, the controller is the one
    of that trial, with its tuning or policy and its clock.
    """
    out, files = absolute(out), [absolute(path) for path in files]
    spec, options, folder = spell_out(spec, options, absolute(folder))
    if out.suffix.lower() != ".fmu":
        raise InputError(f"The output {out} must end in .fmu, or in .ssp for a whole study.")
    if ".fmu" in spec.lower().partition("=")[0]:
        raise InputError(f"{spec} is an FMU already. Give a name, a Python class or a policy.")
    refuse_existing(out)
    if not find_spec("pythonfmu"):
        raise InputError("Exporting needs PythonFMU: pip install 'glucofmu[export]'.")
    loaded = load_controller(spec, options, folder)
    adaptation.check_portable(loaded, spec)
    core = unwrapped(loaded)  # A text may name a module that is imported already, and was changed.
    if isclass(kind := getattr(core, "plain_class", type(core))):
        refuse_changed(kind)
    controller = arm.controller if arm else loaded
    if not arm and isinstance(unwrapped(loaded), Sb3Policy):
        suit(loaded, Setup().resolve(), spec)  # It refuses actions whose unit is in doubt.
    needs = needs_of(controller)
    starts = clock_of(arm.world) if arm else _usual_clock(needs.step_min)
    _try_one_decision(controller, spec, starts)
    sources = gather_sources(spec, options, folder, files)
    notes = requirements(sources)
    with TemporaryDirectory(prefix="glucofmu-") as name:
        scratch = Path(name)
        (home := (scratch / MANIFEST).parent).mkdir()
        manifest = Manifest(
            name=sources.use,
            glucofmu=version("glucofmu"),
            use=sources.use,
            options=sources.options,
            file_options=sources.file_options,
            step_min=needs.step_min,
            therapy=needs.therapy,
            ports=needs.ports,
            variables=tuple(VARIABLES),
            starts=starts,
            adaptation=adaptation.record(loaded, controller, home, has_study=arm is not None),
        )
        if manifest.adaptation.is_default:
            notes += (_DEFAULT_NOTE,)
        write_documentation(scratch / "documentation", notes)
        _write_resources(scratch, manifest, sources)
        with atomic_path(out) as partial:
            shutil.copyfile(_build(scratch, home), partial)
    return Export(out, notes)


def _usual_clock(needed_min: int | None) -> dict[str, float]:
    step_min = needed_min or _USUAL_MIN
    return {"decisionInterval": step_min, "readingInterval": math.gcd(step_min, _USUAL_MIN)}


def clock_of(world: World) -> dict[str, float]:
    """Return the parameters with which a controller keeps this world's time."""
    return {
        "decisionInterval": world.step_min,
        "readingInterval": world.interval_min,
        "startTimeOfDay": world.scenario.start,
    }


def _try_one_decision(controller: Controller[Any], name: str, starts: dict[str, float]) -> None:
    """It shows a broken controller now, and loads what the controller imports late."""
    from pycontrol.export.slave import Therapy  # It needs PythonFMU.

    values = {key: float(about.start) for key, about in VARIABLES.items()} | starts
    with closing(Therapy(controller, name, values, 0.0)) as therapy:
        try:
            therapy.step(0.0, 60.0, values)
        except InputError as error:
            raise InputError(f"Controller '{name}' fails at its first decision. {error}") from None


def _write_resources(scratch: Path, manifest: Manifest, sources: Sources) -> None:
    text = json.dumps(manifest.model_dump(mode="json"), indent=2)
    (scratch / MANIFEST).write_text(text, encoding="utf-8")
    for place, path in sources.files.items():
        if (copy := (scratch / MANIFEST).parent / place).exists():
            raise InputError(f"An FMU keeps the name {place} for itself. Rename yours.")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)


def _build(scratch: Path, resources: Path) -> Path:
    from pythonfmu import FmuBuilder

    # Python knows a module by its name, so two FMUs in one tool need two names.
    contents = (path.read_bytes() for path in sorted(resources.rglob("*")) if path.is_file())
    script = scratch / f"glucofmu_{digest_of(*contents)}.py"
    script.write_text(_SCRIPT, encoding="utf-8")
    search_path = sys.path.copy()
    try:
        # By the letter of FMI, Python is an execution tool, but PyFMI refuses an FMU that says so.
        return FmuBuilder.build_FMU(
            script,
            scratch / "built.fmu",
            [resources],
            scratch / "documentation",
            needsExecutionTool=False,
        )
    finally:  # The builder imports the script from a folder that is about to go.
        sys.path[:] = search_path
        sys.modules.pop(script.stem, None)
