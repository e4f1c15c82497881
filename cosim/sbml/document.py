"""Reads an SBML file with libsbml, and refuses by name whatever is not translated."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cosim.errors import InputError
from cosim.files.text import read_text

LIMIT_MB = 20
_SHOWN_FAULTS = 5


class Document:
    """A valid SBML model that is a plain system of differential equations."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._owner = _parse(path)  # libsbml frees the model along with it.
        self.model = model = self._owner.getModel()
        if refused := list(_untranslated(self._owner)):
            raise InputError(
                f"{path} has what glucofmu does not translate: {_first(refused, '; ')}. "
                "Remove each from the file, or write it as a rule. Meals and doses come from the "
                "scenario and the controller, and need no events."
            )
        self.reactions = list(model.getListOfReactions())
        # Each reactant and product, with its reaction and the sign of its change.
        self.participants = [
            (reaction, sign, reference)
            for reaction in self.reactions
            for sign, side in (("-", reaction.reactants), ("+", reaction.products))
            for reference in side
        ]
        stoichiometries = [r for *_, r in self.participants if r.getLevel() > 2 and r.isSetId()]
        self.quantities: dict[str, Any] = {
            each.getId(): each
            for each in (*model.compartments, *model.species, *model.parameters, *stoichiometries)
        }
        rules = [rule for rule in model.rules if rule.isSetMath()]
        self.assigned = {r.getVariable(): r.getMath() for r in rules if r.isAssignment()}
        self.rates = {r.getVariable(): r.getMath() for r in rules if r.isRate()}
        self.initial = {
            each.getSymbol(): each.getMath()
            for each in model.getListOfInitialAssignments()
            if each.isSetMath()
        }
        # What a dose can be added to.
        self.states = [
            name
            for name, each in self.quantities.items()
            if name in self.rates
            or (is_species(each) and not each.getConstant() and name not in self.assigned)
        ]

    def declared_time_unit_s(self) -> float | None:
        name = self.model.getTimeUnits() or "time"
        definition = self.model.getUnitDefinition(name)
        if definition is None or definition.getNumUnits() != 1:
            return 1.0 if name == "second" else None
        unit = definition.getUnit(0)
        return unit.getMultiplier() * 10.0 ** unit.getScale() if unit.isSecond() else None


def is_species(quantity: Any) -> bool:
    return quantity.getElementName() == "species"


def _parse(path: Path) -> Any:
    try:
        import libsbml
    except ImportError:
        raise InputError("Reading SBML needs libsbml: pip install 'glucofmu[sbml]'.") from None
    text = read_text(path, LIMIT_MB)
    if "<!ENTITY" in text or not re.search(r"<(\w+:)?sbml\b", text):
        raise InputError(f"{path} is not plain SBML. Export the model as SBML Level 2 or 3.")
    # The text is decoded already, so the encoding that it declares no longer holds.
    document = libsbml.readSBMLFromString(re.sub(r"\A\s*<\?xml.*?\?>", "", text))
    for check in ("UNITS_CONSISTENCY", "MODELING_PRACTICE", "SBO_CONSISTENCY"):
        document.setConsistencyChecks(getattr(libsbml, f"LIBSBML_CAT_{check}"), False)
    if not _errors(document):
        document.checkConsistency()
    if faults := _errors(document):
        raise InputError(f"{path} is not valid SBML. Mend {_first(faults, ' Mend ')}")
    if document.getModel() is None:
        raise InputError(f"{path} holds no model. Export it again.")
    return document


def _errors(document: Any) -> list[str]:
    return [
        # libsbml puts a line of its own in front. A message ends with what it found.
        f"line {max(error.getLine() - 1, 1)}: {error.getShortMessage().rstrip('.')}. "
        + error.getMessage().strip().splitlines()[-1].strip()
        for error in map(document.getError, range(document.getNumErrors()))
        if error.isError() or error.isFatal()
    ]


def _first(faults: list[str], separator: str) -> str:
    more = len(faults) - _SHOWN_FAULTS
    return separator.join(faults[:_SHOWN_FAULTS]) + f" (and {more} more)" * (more > 0)


def _untranslated(document: Any) -> Iterator[str]:
    model = document.getModel()
    if document.getLevel() < 2:
        yield "the format of SBML Level 1"
    if document.getLevel() > 2:
        for plugin in map(document.getPlugin, range(document.getNumPlugins())):
            # A package that is not required, such as a layout, changes no equation.
            if (name := plugin.getPackageName()) != "l3v2extendedmath" and plugin.getRequired():
                yield f"the package '{name}'"
    for kind, elements in (
        ("event", model.events),
        ("constraint", model.constraints),
        ("algebraic rule", [rule for rule in model.rules if rule.isAlgebraic()]),
        ("fast reaction", [each for each in model.reactions if each.getFast()]),
    ):
        for number, each in enumerate(elements, 1):
            yield f"{kind} {repr(each.getId()) if each.getId() else number}"
    for species in model.species:
        if not species.getCompartment():  # libsbml lets an empty name pass.
            yield f"species '{species.getId()}', which has no compartment"
    for reaction in model.reactions:
        if not (reaction.isSetKineticLaw() and reaction.getKineticLaw().isSetMath()):
            yield f"reaction '{reaction.getId()}', which has no kinetic law"
