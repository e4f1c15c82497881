"""Conversion between the units in which models state doses, glucose and time."""

import math
import re
from collections import Counter
from typing import NamedTuple

from cosim.errors import InputError


class Substance(NamedTuple):
    """What lets mass, moles and units of activity stand for each other."""

    g_mol: float
    mol_u: float | None = None


GLUCOSE = Substance(180.16)
_INSULIN_MOL_U = 6e-9  # The usual 6 nmol to the unit.
INSULIN = Substance(5808.0, _INSULIN_MOL_U)  # Human insulin.
GLUCAGON = Substance(3482.8)

_PREFIXES = {"": 1.0, "k": 1e3, "d": 0.1, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12}
_PREFIXED = {"g": "g", "mol": "mol", "u": "U", "iu": "U", "unit": "U", "l": "L", "s": "s"}
_SECONDS = {
    1.0: "sec second seconds",
    60.0: "min minute minutes",
    3600.0: "h hr hour hours",
    86400.0: "d day days",
}
# Each symbol, in lower case: its size, and the base unit in which that is stated.
_SYMBOLS = {
    **{p + s: (size, base) for p, size in _PREFIXES.items() for s, base in _PREFIXED.items()},
    **{name: (size, "s") for size, names in _SECONDS.items() for name in names.split()},
    "units": (1.0, "U"),
    "mcg": (1e-6, "g"),
    "m3": (1e3, "L"),
    "1": (1.0, ""),
    "%": (0.01, ""),
}
_FACTOR = re.compile(r"(m3|[a-z]+|1|%)(?:\^?(-?[1-3]))?")
# FMI's base units. SI has no unit of activity, so U counts as the usual amount of insulin.
_IN_SI = {"g": (1e-3, "kg", 1), "L": (1e-3, "m", 3), "U": (_INSULIN_MOL_U, "mol", 1)}


def conversion(source: str, target: str, substance: Substance | None = None) -> float:
    """Return the number of `target` units in one `source` unit, as 1000 from "U" to "mU".

    Modelica's spellings ("mU.min-1", "mg/(kg.min)") and any letter case are understood.
    """
    if source == target:
        return 1.0
    source_size, source_kind = _parse(source, substance)
    target_size, target_kind = _parse(target, substance)
    if source_kind != target_kind:
        raise InputError(f"'{target}' does not measure the same thing as '{source}'.")
    return source_size / target_size


def is_same_unit(first: str, second: str) -> bool:
    """Whether these are two spellings of one unit, such as "mg/dl" and "mg.dL-1"."""
    try:
        return math.isclose(conversion(first, second), 1)
    except InputError:
        return False


def is_dimensional(unit: str) -> bool:
    """Whether this is a unit that `conversion` knows, and more than a plain number."""
    try:
        return bool(_parse(unit, None)[1])
    except InputError:
        return False


def in_si(unit: str) -> tuple[float, dict[str, int]] | None:
    """Return a unit's size in SI's base units, and their powers. None means that it is unknown."""
    if plain := re.fullmatch(r"(m|K|A|cd|rad)([23]?)(?:/s([12]?))?", unit):
        per_second = {} if plain[3] is None else {"s": -int(plain[3] or 1)}
        return 1.0, {plain[1]: int(plain[2] or 1), **per_second}
    if re.search("[A-Z]", re.sub(r"I?U\b|L\b|\bmM\b", "", unit)):  # S is not s, nor Mg mg.
        return None
    try:
        size, powers = _parse(unit, None)
    except InputError:
        return None
    in_base = Counter[str]()
    for symbol, power in powers.items():
        factor, base, times = _IN_SI.get(symbol, (1.0, symbol, 1))
        size *= factor**power
        in_base[base] += times * power
    return float(f"{size:.15g}"), {base: power for base, power in in_base.items() if power}


def _parse(unit: str, substance: Substance | None) -> tuple[float, dict[str, int]]:
    text = unit.strip().replace("mM", "mmol/L").lower().replace("µ", "u").replace("μ", "u")
    text = re.sub(r"m\^?-3", "1/m3", text.replace(" per ", "/")).replace("m^3", "m3")
    size, powers = 1.0, Counter[str]()
    for index, part in enumerate(text.split("/")):
        for factor in re.split(r"[.*·\s]+", part.strip("() ")):
            match = _FACTOR.fullmatch(factor)
            if not match or match[1] not in _SYMBOLS:
                raise InputError(f"'{unit}' is not a unit that can be converted.")
            factor_size, base = _in_base_unit(match[1], substance)
            power = int(match[2] or 1) * (-1 if index else 1)
            size *= factor_size**power
            powers[base] += power
    return size, {base: power for base, power in powers.items() if base and power}


def _in_base_unit(symbol: str, substance: Substance | None) -> tuple[float, str]:
    size, base = _SYMBOLS[symbol]
    if substance and base == "g":
        return size / substance.g_mol, "mol"
    if substance and substance.mol_u and base == "U":
        return size * substance.mol_u, "mol"
    return size, base
