"""The population that a model declares, in its Modelica annotations or its port map."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cosim.cohorts.distributions import Copula, Declaration
from cosim.equations.document import EquationsFile, Variable
from cosim.errors import InputError, suggest
from cosim.files.settings import read_keys, validate
from cosim.models.model import Model
from cosim.toolchain.build import CachedFmu
from cosim.toolchain.source import loaded_texts
from cosim.toolchain.translate import cached_output, run_script

_ANNOTATION = "__glucofmu"  # In any case.


class _Entry(NamedTuple):
    scope: str  # Such as "gut.": what stands before each name that the entry uses.
    name: str
    keys: Any
    origin: str  # The file, for messages.
    is_own: bool  # Not from a base class or a component, whose parameter the model may have bound.


def declared_population(model: Model, usual: Mapping[str, float]) -> Copula:
    """Return what the model declares, which may be nothing. `usual` are the default centres."""
    entries = [*_annotated(model), *_mapped(model)]
    variables = equation_variables(model) if entries else {}
    marginals, partners = {}, {}
    for entry in entries:  # A later one replaces an earlier one.
        where = f"{entry.origin}: the population of '{entry.scope}{entry.name}'"
        declared = validate(Declaration, _plain(entry.keys, where), where)
        try:
            names = _parameters(model, variables, entry, entry.name)
            for name in names:
                marginals[name] = declared.marginal(model.parameters[name], usual[name])
                partners[name] = where, _partners(model, variables, entry, declared, len(names))
        except InputError as error:
            raise InputError(f"{where}: {error}") from None

    order = sorted(marginals)
    correlation = np.eye(len(order))
    for name, (where, others) in partners.items():
        for other, value in others.items():
            if other == name or other not in marginals:
                raise InputError(
                    f"{where}: a correlation needs another parameter with a declared "
                    f"distribution, which '{other}' is not."
                )
            if (given := partners[other][1].get(name, value)) != value:
                raise InputError(
                    f"{where}: the correlation with '{other}' is both {value:g} and {given:g}. "
                    "Give it once."
                )
            row, column = order.index(name), order.index(other)
            correlation[row, column] = correlation[column, row] = value
    if order and np.linalg.eigvalsh(correlation).min() < 1e-9:
        raise InputError(
            f"{model.name}: the declared correlations cannot all hold at once. Pairs that are "
            "left out count as 0, so give those too, or weaken the others."
        )
    return Copula({name: marginals[name] for name in order}, correlation)


def equation_variables(model: Model) -> Mapping[str, Variable]:
    return EquationsFile.read(model.equations_file).variables if model.equations_file else {}


def _parameters(
    model: Model, variables: Mapping[str, Variable], entry: _Entry, name: str
) -> list[str]:
    """Return the parameters of that name. An array's name stands for each of its elements."""
    wanted = entry.scope + name
    named = [n for n in {**variables, **model.parameters} if wanted in (n, _unsubscripted(n))]
    free = [each for each in named if each in model.parameters]
    if not named:
        remedy = suggest(wanted, model.parameters) if model.parameters else "It has none."
        raise InputError(f"the model has no parameter '{wanted}'. {remedy}")
    if not free and entry.is_own:
        raise InputError(
            f"'{wanted}' cannot be set: it is computed, final, protected or structural. "
            "Declare the parameters that it follows from."
        )
    if any(variables[each].type != "Real" for each in free if each in variables):
        raise InputError(f"'{wanted}' is no Real. List its values in a cohort file.")
    return free


def _unsubscripted(name: str) -> str:
    return re.sub(r"\[.*?\]", "", name)


def _partners(
    model: Model, variables: Mapping[str, Variable], entry: _Entry, own: Declaration, size: int
) -> dict[str, float]:
    found: dict[str, float] = {}
    for partner, value in own.correlation.items():
        names = _parameters(model, variables, entry, partner)
        if max(size, len(names)) > 1:
            raise InputError("a correlation joins two numbers. Name one element, as in 'k[1]'.")
        if not -1 < value < 1:
            raise InputError(f"a correlation is above -1 and below 1, not {value:g}.")
        found |= dict.fromkeys(names, value)
    return found


def _plain(keys: Any, where: str) -> Any:
    """Return an entry with its partners' dotted names joined."""
    if re.search(r"'\$(kind|error)'", repr(keys)):  # What omc could not evaluate.
        raise InputError(f'{where}: write plain numbers, and the distribution in "quotes".')
    if isinstance(keys, dict) and isinstance(partners := keys.get("correlation"), dict):
        return keys | {"correlation": dict(_dotted(partners, of_tables=False))}
    return keys


def _dotted(table: Mapping[str, Any], *, of_tables: bool) -> Iterator[tuple[str, Any]]:
    """Both Modelica and TOML read `gut.k` as a table in a table. Give it its name back."""
    for key, value in table.items():
        name = key.strip("'")
        is_nest = isinstance(value, dict) and bool(value)
        if is_nest and of_tables:
            holds_tables = all(isinstance(each, dict) for each in value.values())
            is_nest = holds_tables and not {"distribution", "correlation"} & value.keys()
        if is_nest:
            yield from ((f"{name}.{n}", x) for n, x in _dotted(value, of_tables=of_tables))
        else:
            yield name, value


def _mapped(model: Model) -> Iterator[_Entry]:
    if path := model.settings.get("ports"):
        table = read_keys(Path(path)).get("population", {})
        for name, keys in _dotted(table, of_tables=True):
            yield _Entry("", name, keys, path, is_own=True)


def _annotated(model: Model) -> Iterator[_Entry]:
    if not isinstance(model.binary, CachedFmu):
        return
    source = model.binary.source
    if not any(_ANNOTATION.encode() in text.lower() for text in loaded_texts(source)):
        return

    def make(folder: Path) -> bytes:
        return run_script("instance", source, folder, writes="instance.json").read_bytes()

    text = cached_output(source, "instance", make).read_bytes()
    tree = json.loads(text, strict=False, object_pairs_hook=_merged)
    if source.variant:  # It extends the user's class.
        tree = next(each["baseClass"] for each in tree["elements"] if "baseClass" in each)
    yield from _in_class(tree, "", model.name, is_own=True)


def _merged(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """omc writes `gut.k` and `gut.j` under two keys of one name."""
    table: dict[str, Any] = {}
    for key, value in pairs:
        both = isinstance(value, dict) and isinstance(table.get(key), dict)
        table[key] = _merged([*table[key].items(), *value.items()]) if both else value
    return table


def _in_class(tree: Any, scope: str, origin: str, *, is_own: bool) -> Iterator[_Entry]:
    """Yield what the class's parts declare, and then what it declares itself."""
    if not isinstance(tree, dict):  # A built-in type is only named.
        return
    for element in tree.get("elements", ()):
        if element.get("$kind") == "extends":
            yield from _in_class(element.get("baseClass"), scope, origin, is_own=False)
        elif element.get("$kind") == "component" and element.get("condition") is not False:
            name = element["name"]
            yield from _in_class(element.get("type"), f"{scope}{name}.", origin, is_own=False)
            if (keys := _ours(element)) is not None:
                yield _Entry(scope, name, keys, origin, is_own)
    if (ours := _ours(tree)) is None:
        return
    table = ours.get("population") if isinstance(ours, dict) and len(ours) == 1 else None
    if not isinstance(table, dict):
        raise InputError(
            f"{origin}: write the annotation of {tree['name']} as "
            '__GlucoFMU(population(k(distribution="lognormal", cv=0.3), ...)).'
        )
    for name, keys in _dotted(table, of_tables=True):
        yield _Entry(scope, name, keys, origin, is_own)


def _ours(element: Mapping[str, Any]) -> Any:
    annotations = element.get("annotation", {})
    return next((value for key, value in annotations.items() if key.lower() == _ANNOTATION), None)
