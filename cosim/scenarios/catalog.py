"""Finds a scenario by its name, or reads it from a TOML or CSV file."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from cosim.errors import InputError, suggest
from cosim.files import paths
from cosim.files.settings import read_keys, validate
from cosim.scenarios.scenario import EVENT_KINDS, Scenario

_BUILT_IN = Path(__file__).with_name("built_in")


def scenario_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def load_scenario(spec: str | Path | Mapping[str, Any] | Scenario) -> Scenario:
    """`spec` is a built-in name, a file, or a mapping with the keys of a scenario file."""
    if isinstance(spec, Scenario):
        return spec
    if isinstance(spec, Mapping):
        return _on_its_base(dict(spec), "the scenario")
    path = Path(spec).expanduser()
    if path.suffix.lower() in paths.TABLES:
        from cosim.scenarios.diary import read_diary

        return read_diary(path)
    if path.suffix.lower() in paths.SETTINGS:
        keys = paths.from_folder(path.absolute().parent, read_keys(path))
        return _on_its_base({"name": path.stem} | keys, path)
    return _built_in(str(spec).strip().lower())


@cache
def _built_in(name: str) -> Scenario:
    if name not in (names := scenario_names()):
        raise InputError(
            f"There is no scenario '{name}'. {suggest(name, names)} "
            "A scenario of your own is a .toml or .csv file."
        )
    return load_scenario(_BUILT_IN / f"{name}.toml")


def _on_its_base(document: dict[str, Any], source: object) -> Scenario:
    if (base_name := document.pop("base", None)) is None:
        return validate(Scenario, document, source)
    try:
        base = _built_in(str(base_name).strip().lower())
    except InputError as error:
        raise InputError(f"{source}: 'base': {error}") from None
    validate(Scenario, document, source)  # Alone first, so that errors count the file's own rows.
    merged = base.model_dump(exclude_defaults=True, exclude={"name", "description"}) | document
    for key in EVENT_KINDS:
        merged[key] = [*getattr(base, key), *document.get(key, ())]
    merged["cite_as"] = base.name
    merged["parameters"] = base.parameters | document.get("parameters", {})
    return validate(Scenario, merged, source)
