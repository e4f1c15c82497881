"""Turns a name, a file or a class into a controller that speaks the batched protocol."""

import hashlib
import inspect
import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import fields
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from pkgutil import resolve_name
from types import CellType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cosim.errors import InputError, suggest
from cosim.files.paths import PACKAGES, POLICY
from cosim.files.settings import Settings, validate
from pycontrol.plugins.as_written import refuse_changed
from pycontrol.plugins.faults import blamed_on, is_users_file
from pycontrol.plugins.importing import import_class
from pycontrol.plugins.one_patient import OnePatientAdapter
from pycontrol.plugins.options import check_options, option_parameters, split_spec
from pycontrol.plugins.simglucose import adapt_simglucose, is_simglucose
from pycontrol.protocol import Conditions, Controller, Devices

if TYPE_CHECKING:
    from cosim.master.setup import World

ENTRY_POINT_GROUP = "glucofmu.controllers"
INTRAVENOUS = "directInsulin"  # The parameter that switches a model's route of insulin.

# Other kinds of controller, as "module:factory". A factory's keywords are its options, and its
# first argument is the file's `Path`, or the text after the prefix and its colon. A keyword
# `folder: Path` gets the folder where paths in that text start.
BY_SUFFIX: dict[str, str] = {
    **dict.fromkeys(PACKAGES, "pycontrol.plugins.fmu:FmuController"),
    POLICY: "pycontrol.learning.policy:policy_controller",
    ".so": "pycontrol.plugins.firmware.controller:Firmware",
    ".zip": "pycontrol.plugins.sb3:Sb3Policy",
}
BY_PREFIX: dict[str, str] = {
    "program": "pycontrol.plugins.program:Program",
    "recorded": "pycontrol.controllers.recorded:Recorded",
    "safe": "pycontrol.controllers.safety:Safe",
}


class _Table(Settings):
    use: Any
    name: str | None = None
    options: dict[str, Any] = {}
    folder: Path = Path()


def load_controller(
    spec: object, options: Mapping[str, Any] | None = None, folder: Path = Path()
) -> Controller[Any]:
    """Return the controller that `spec` names.

    `spec` is an installed name, `file.py:Class`, `module:Class` or the path of another kind of
    controller, with any options after it, as in `pid:target_mg_dl=110`. It may also be a class, an
    instance, a `functools.partial` or a table of `use` and `options`. Relative paths start at
    `folder`.
    """
    spec, options, folder = source_of(spec, options, folder)
    if not isinstance(spec, str | Path):
        return _build(spec, options, controller_name(spec), folder)

    target, inline = split_spec(str(spec))
    for key in (key for key in inline if key in options and options[key] != inline[key]):
        raise InputError(
            f"Controller '{spec}' is also given {key} = {options[key]!r} as an option. "
            "Keep one of the two."
        )
    options |= inline
    prefix, colon, rest = target.partition(":")
    if colon and prefix in BY_PREFIX:
        factory = resolve_name(BY_PREFIX[prefix])
        if "folder" in option_parameters(factory, skip=1):
            options.setdefault("folder", ".")  # Like any path, it then starts at `folder`.
        return _build(factory, options, target, folder, rest)
    suffix = POLICY if _is_policy(target, folder) else Path(target).suffix.lower()
    if suffix in BY_SUFFIX:
        path = folder / Path(target).expanduser()
        if not path.is_file():
            raise InputError(f"The controller file '{path}' does not exist.")
        if "observe" in options:
            options.setdefault("folder", ".")
        return _build(resolve_name(BY_SUFFIX[suffix]), options, target, folder, path)
    return _build(_find(target, folder), options, target, folder)


def source_of(
    spec: Any, options: Mapping[str, Any] | None = None, folder: Path = Path()
) -> tuple[Any, dict[str, Any], Path]:
    """Return the text, class or instance in a table or a partial, with its options and folder."""
    options = dict(options or {})
    if isinstance(spec, Mapping):
        table = validate(_Table, spec, "The controller's table")
        return source_of(table.use, table.options | options, folder / table.folder)
    if not isinstance(spec, partial):
        return spec, options, folder
    if spec.args and _is_one_patient(spec.func):
        raise InputError(f"Give the options of '{controller_name(spec.func)}' as keywords.")
    names = list(inspect.signature(spec.func).parameters)[: len(spec.args)]
    if names != list(option_parameters(spec.func))[: len(spec.args)]:
        return spec, options, folder  # Its arguments have no keywords, as in `partial(Safe, Pid)`.
    given = dict(zip(names, spec.args, strict=False)) | spec.keywords
    return source_of(spec.func, given | options, folder)


def spell_out(
    spec: object, options: Mapping[str, Any] | None = None, folder: Path = Path()
) -> tuple[str, dict[str, Any], Path]:
    """Return the text, plain options and folder that load the same controller in another process.

    Raises `InputError` if there are none.
    """
    source, options, folder = source_of(spec, options, folder)
    if isinstance(source, partial):
        source, options = load_controller(source, options, folder), {}
    if isinstance(source, str | Path):
        use = str(source).strip()
    elif inspect.isclass(source) or inspect.isfunction(source):
        use = _place_of(source)
    else:
        use, options = _spell_instance(source)
    try:
        return use, json.loads(json.dumps(options, default=_plain_value)), folder
    except TypeError:
        raise InputError(
            f"Controller '{controller_name(source)}' has options that a file cannot hold. Give "
            "its class, with numbers, texts, paths and lists as options."
        ) from None


def _plain_value(value: object) -> object:
    if inspect.isfunction(value):
        return _place_of(value)
    return value.tolist() if isinstance(value, np.generic) else os.fspath(value)  # type: ignore[call-overload]


def _place_of(factory: Any) -> str:
    name, module = factory.__name__, sys.modules.get(factory.__module__)
    for entry in installed_controllers().values():
        if (entry.module, entry.attr) == (factory.__module__, factory.__qualname__):
            return entry.name
    path = Path(getattr(module, "__file__", None) or "")
    is_script = factory.__module__ == "__main__"
    # Loading a script runs it, and its call of us with it.
    is_unguarded = is_script and path.is_file() and b"__main__" not in path.read_bytes()
    if getattr(module, name, None) is not factory or not path.is_file() or is_unguarded:
        raise InputError(
            f"Controller '{name}' cannot be imported by another process. Define it at the top "
            "level of a .py file of its own, and import it from there."
        )
    refuse_changed(factory)
    by_file = is_users_file(str(path)) and not path.with_name("__init__.py").exists()
    return f"{path.absolute() if by_file or is_script else factory.__module__}:{name}"


def _spell_instance(instance: Any) -> tuple[str, dict[str, Any]]:
    """Read its options from the attributes of their names, and prove that they rebuild it."""
    if isinstance(instance, OnePatientAdapter) and inspect.isclass(instance.plain_class):
        return _place_of(instance.plain_class), instance.options
    if path := getattr(getattr(instance, "policy", None), "path", None):
        is_ours = type(instance).__module__.startswith("pycontrol.")
        if is_ours and not hasattr(instance, "suited_to"):
            return str(path), {}
    kind = type(instance)
    names = [key for key in option_parameters(kind) if hasattr(instance, key)]
    options = {key: getattr(instance, key) for key in names}
    if f"{kind.__module__}:{kind.__name__}" == BY_PREFIX["safe"]:
        use, inner_options, _ = spell_out(instance.inner)
        return f"safe:{use}", inner_options | options
    with suppress(InputError, TypeError, AssertionError):
        if not _is_one_patient(kind):
            np.testing.assert_equal(vars(kind(**options)), vars(instance))
            return _place_of(kind), options
    raise InputError(
        f"This instance of {kind.__name__} cannot be built again from a file. Give its class, "
        "defined at the top level of a .py file, and its options or a functools.partial."
    )


def is_controller(spec: object) -> bool:
    """Say whether `spec` has one of the forms that `load_controller` takes."""
    is_built = hasattr(spec, "step") or is_simglucose(spec)
    return isinstance(spec, str | Path | Mapping) or callable(spec) or is_built


def controller_name(spec: object, options: Mapping[str, Any] | None = None) -> str:
    """Return what a controller is called in results, unless the study renames it."""
    if isinstance(spec, Mapping) and spec.get("name"):
        return str(spec["name"])
    source, options, _ = source_of(spec, options)
    source = source.func if isinstance(source, partial) else source
    if isinstance(source, str | Path):
        name = str(source).strip()
    elif isinstance(source, OnePatientAdapter):
        name = source.name
    else:
        name = getattr(source, "__name__", type(source).__name__)
    listed = ",".join(
        f"{key}={value.__name__ if inspect.isfunction(value) else value}"
        for key, value in options.items()
    )
    return f"{name}:{listed}" if options else name


def suit(controller: Any, world: "World", name: str) -> Controller[Any]:
    """Return the controller to run in `world`. One without `suited_to` is the same in all."""
    if not hasattr(controller, "suited_to"):
        return controller
    conditions = conditions_of(world)
    with blamed_on(f"Controller '{name}'"):
        return controller.suited_to(conditions)


def conditions_of(world: "World") -> Conditions:
    return Conditions(
        model=world.model,
        engine=world.engine,
        setup=Devices(**{key.name: getattr(world.setup, key.name) for key in fields(Devices)}),
        step_min=world.step_min,
        interval_min=world.interval_min,
        is_intravenous=bool(np.all(world.cohort.parameters.get(INTRAVENOUS, 0) == 1)),
        profile=deepcopy(world.cohort.profile),
        is_replay=bool(world.scenario.replay),
    )


def layers(controller: Any) -> list[Any]:
    """Return the controller, then what it wraps: `safe:` and others call that `inner`."""
    inner = getattr(controller, "inner", None)
    phases = getattr(controller, "phases", None)  # Of an arm that changes its controller.
    parts = [inner, *phases] if isinstance(phases, tuple) else [inner]
    return [controller, *(layer for part in filter(_is_batched, parts) for layer in layers(part))]


def unwrapped(controller: object) -> Any:
    return layers(controller)[-1]


class PolicyFile(NamedTuple):
    """Stands for weights that are no `Policy`, as a controller's `policy`."""

    name: str
    sha256: str

    @classmethod
    def of(cls, path: Path, content: bytes) -> "PolicyFile":
        return cls(path.stem, hashlib.sha256(content).hexdigest())


def policy_of(controller: object) -> dict[str, str | None] | None:
    """Return the name of the trained policy that a controller runs, and its file's SHA-256."""
    policy = getattr(unwrapped(controller), "policy", None)
    if policy is None or not hasattr(policy, "sha256"):
        return None
    return {"name": policy.name, "sha256": policy.sha256}


@cache
def installed_controllers() -> dict[str, EntryPoint]:
    """Return the entry points of all installed controllers, ours among them, by name."""
    found = entry_points(group=ENTRY_POINT_GROUP)
    return {entry.name: entry for entry in sorted(found, key=lambda entry: entry.name)}


def _is_policy(target: str, folder: Path) -> bool:
    """`train` takes any file name, so a policy is also known by the start of its JSON header."""
    path = folder / os.path.expanduser(target)  # noqa: PTH111
    if target.lower() in installed_controllers() or not os.path.isfile(path):  # noqa: PTH113
        return False
    with path.open("rb") as file:
        return file.read(23)[8:] == b'{"__metadata__"'


def _find(target: str, folder: Path) -> Any:
    installed = {name.lower(): entry for name, entry in installed_controllers().items()}
    if entry := installed.get(target.lower()):
        return import_class(entry.module, entry.attr or "", folder=None)
    if target.lower().endswith(".py"):
        return import_class(target, "", folder)
    source, _, class_name = target.rpartition(":")
    if source.lower() in installed and not class_name[:1].isupper():
        raise InputError(f"Controller '{target}': write options as '{source}:NAME=VALUE,...'.")
    if source:
        return import_class(source, class_name, folder)
    kinds = ", ".join(["file.py:Class", "module:Class", *(f"a {each} file" for each in BY_SUFFIX)])
    raise InputError(
        f"Unknown controller '{target}'. {suggest(target, installed)} Your own is one of: {kinds}."
    )


def _build(
    source: Any, options: dict[str, Any], name: str, folder: Path, *arguments: object
) -> Controller[Any]:
    if _is_one_patient(source):
        if not inspect.signature(source).parameters:
            raise InputError(f"Controller '{name}' needs `def __init__(self, profile)`.")
        return OnePatientAdapter(source, _options_for(source, options, name, folder, skip=1))
    has_method = hasattr(source, "step") or is_simglucose(source)
    if inspect.isclass(source) or (callable(source) and not has_method):
        if inspect.isclass(source) and not has_method:
            raise InputError(f"Controller '{name}' has no `step` method.")
        checked = _options_for(source, options, name, folder, skip=len(arguments))
        if is_simglucose(source):
            return adapt_simglucose(partial(source, **checked), name)
        with blamed_on(f"Controller '{name}'"):
            source = source(*arguments, **checked)
    elif options:
        raise InputError(f"Controller '{name}' is already built. Give its class with the options.")
    if _is_batched(source):
        return source
    if is_simglucose(source):
        return adapt_simglucose(partial(copy_of, source), name)
    # One that was built with a profile would dose everyone as that one patient.
    if _is_one_patient(type(source)) and not _takes_profile(type(source)):
        return OnePatientAdapter(partial(copy_of, source), {}, name, like=source)
    raise InputError(
        f"Controller '{name}' needs `start(profile, step_min)` and `step(state, observation)`. "
        "For a one-patient controller, give the class and not an instance."
    )


def copy_of(instance: Any, _profile: object = None) -> Any:
    """Return a deep copy, in which a lambda that used `self` uses the copy."""
    copy = deepcopy(instance)
    for name, value in list(getattr(copy, "__dict__", {}).items()):
        if isinstance(value, FunctionType) and (cells := value.__closure__):
            cells = tuple(CellType(copy) if c.cell_contents is instance else c for c in cells)
            rebound = FunctionType(
                value.__code__, value.__globals__, None, value.__defaults__, cells
            )
            rebound.__kwdefaults__, vars(copy)[name] = value.__kwdefaults__, rebound
    return copy


def _takes_profile(plain_class: type) -> bool:
    first = next(iter(inspect.signature(plain_class).parameters.values()), None)
    return first is not None and first.default is first.empty


def _is_one_patient(source: object) -> bool:
    return inspect.isclass(source) and hasattr(source, "step") and not _is_batched(source)


def _options_for(
    factory: Any, options: dict[str, Any], name: str, folder: Path, skip: int
) -> dict[str, Any]:
    return {
        key: folder / value.expanduser() if isinstance(value, Path) else value
        for key, value in check_options(factory, options, name, skip).items()
    }


def _is_batched(source: Any) -> bool:
    if not (callable(getattr(source, "start", None)) and callable(getattr(source, "step", None))):
        return False
    # A plain class may have a `start` of its own, but its `step` takes no state.
    unbound = inspect.isclass(source) and inspect.isfunction(inspect.getattr_static(source, "step"))
    return len(inspect.signature(source.step).parameters) - unbound >= 2
