"""Makes an FMI 2 Co-Simulation FMU of a controller."""

import json
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import distribution, packages_distributions, version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cosim.errors import InputError
from cosim.files.atomic import atomic_path, refuse_existing
from cosim.toolchain.source import digest_of
from pycontrol.export.sources import Sources, gather_sources
from pycontrol.export.therapy import Therapy
from pycontrol.plugins.fmu_interface import INPUTS, MANIFEST, PARAMETERS, Manifest
from pycontrol.plugins.registry import installed_controllers, load_controller
from pycontrol.protocol import needs_of

_SCRIPT = """\
from pycontrol.export.cures import survive_instantiation
from pycontrol.export.slave import ControllerSlave

survive_instantiation(globals())


class Controller(ControllerSlave):
    pass
"""


@dataclass(frozen=True)
class Export:
    path: Path
    notes: tuple[str, ...]  # What the importing machine needs, and what differs from a trial.


def export_controller(
    spec: str | Path,
    out: Path | str,
    *,
    options: Mapping[str, Any] = {},
    folder: Path = Path(),
    files: Iterable[Path] = (),
) -> Export:
    """Write the FMU of whatever `--controller` takes. Nothing is overwritten.

    The FMU carries the files that `spec` and `options` name, the user's modules that those import,
    and `files`. Relative paths in `spec` start at `folder`.
    """
    spec, out = str(spec).strip(), Path(out).expanduser()
    if out.suffix.lower() != ".fmu":
        raise InputError(f"The output {out} must end in .fmu, or in .ssp for a whole study.")
    if ".fmu" in spec.lower().partition("=")[0]:
        raise InputError(f"{spec} is an FMU already. Give a name, a Python class or a policy.")
    refuse_existing(out)
    if not find_spec("pythonfmu"):
        raise InputError("Exporting needs PythonFMU: pip install 'glucofmu[export]'.")
    controller = load_controller(spec, options, folder)
    needs = needs_of(controller)
    _try_one_decision(controller, spec, needs.step_min or 5)
    sources = gather_sources(spec, options, folder, files)
    manifest = Manifest(
        name=sources.use,
        glucofmu=version("glucofmu"),
        use=sources.use,
        options=sources.options,
        file_options=sources.file_options,
        step_min=needs.step_min,
        therapy=needs.therapy,
        ports=needs.ports,
    )
    notes = _requirements(sources)
    if hasattr(controller, "suited_to"):
        notes += (f"In a trial, {spec} adapts to the study. The FMU has its general form.",)
    with TemporaryDirectory(prefix="glucofmu-") as scratch:
        built = _build(Path(scratch), manifest, sources, notes)
        with atomic_path(out) as partial:
            shutil.copyfile(built, partial)
    return Export(out, notes)


def _try_one_decision(controller: Any, name: str, step_min: int) -> None:
    """It shows a broken controller now, and loads what the controller imports late."""
    values = {key: float(about.start) for key, about in (PARAMETERS | INPUTS).items()}
    therapy = Therapy(controller, name, values | {"decisionInterval": step_min}, 0.0)
    try:
        therapy.step(0.0, 60.0, values)
    except InputError as error:
        raise InputError(f"Controller '{name}' fails at its first decision. {error}") from None
    finally:
        therapy.close()


def _requirements(sources: Sources) -> tuple[str, ...]:
    names = sources.use.lower().split(":")
    packages = {"glucofmu"}
    for name, entry in installed_controllers().items():
        if name.lower() in names and entry.dist:
            packages.add(entry.dist.name)
    own = {path.resolve() for path in sources.files.values()}
    imported = {
        name.partition(".")[0] for name in sources.use.split(":")[:-1] if name in sys.modules
    }
    for module in list(sys.modules.values()):
        members = getattr(module, "__dict__", {})
        if members.get("__file__") and Path(members["__file__"]) in own:
            origins = (
                getattr(m, "__module__", getattr(m, "__name__", "")) for m in members.values()
            )
            imported |= {str(origin).partition(".")[0] for origin in origins}
    if imported := imported - sys.stdlib_module_names:
        providers = packages_distributions()
        packages |= {package for name in imported for package in providers.get(name, ())}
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


def _build(scratch: Path, manifest: Manifest, sources: Sources, notes: Iterable[str]) -> Path:
    from pythonfmu import FmuBuilder

    text = json.dumps(manifest.model_dump(mode="json"), indent=2)
    contents = {place: path.read_bytes() for place, path in sources.files.items()}
    home = (scratch / MANIFEST).parent
    if Path(MANIFEST).name in contents:
        raise InputError(f"An FMU keeps the name {Path(MANIFEST).name} for itself. Rename yours.")
    for place, content in {**contents, Path(MANIFEST).name: text.encode()}.items():
        (home / place).parent.mkdir(parents=True, exist_ok=True)
        (home / place).write_bytes(content)
    # Python knows a module by its name, so two FMUs in one tool need two names.
    script = scratch / f"glucofmu_{digest_of(text, *contents.values())}.py"
    script.write_text(_SCRIPT, encoding="utf-8")

    licences = scratch / "documentation" / "licenses"
    licences.mkdir(parents=True)
    (licences.parent / "requirements.txt").write_text("\n".join(notes) + "\n", encoding="utf-8")
    for package in ("glucofmu", "pythonfmu"):
        for file in distribution(package).files or ():
            if file.name == "LICENSE" and ".dist-info" in str(file):
                (licences / f"{package}.txt").write_bytes(file.read_binary())

    search_path = sys.path.copy()
    try:
        return FmuBuilder.build_FMU(
            script, scratch / "built.fmu", [home], licences.parent, needsExecutionTool=False
        )
    finally:  # The builder imports the script from a folder that is about to go.
        sys.path[:] = search_path
        sys.modules.pop(script.stem, None)
