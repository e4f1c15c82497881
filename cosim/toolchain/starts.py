"""The values at which an FMU's inputs start, so that a patient who is left alone stays at rest."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from cosim.arrays import PerPatient
from cosim.equations.document import EquationsFile
from cosim.equations.expression import ZERO, Node, apply, evaluator, number, without_events
from cosim.equations.refusal import RefusalError
from cosim.equations.scopes import AtStart
from cosim.models.interface import INPUTS


def is_patient(file: EquationsFile) -> bool:
    return {"insulin", "plasmaGlucose"} <= file.variables.keys()


class InputStarts:
    """`trees` has the start of each input whose declaration gives no plain number for it."""

    def __init__(self, file: EquationsFile) -> None:
        rests = {port: spec.rest for port, spec in INPUTS.items() if is_patient(file)}
        self._file, self._start = file, AtStart(file, rests)
        self.trees = {
            variable: number(value)
            for variable, value in self._start.inputs.items()
            if value and not file.variables[variable].start
        }
        self.trees |= {variable: self._tree(variable) for variable in file.input_starts}
        with suppress(RefusalError):  # Nothing is known of a start that cannot be followed.
            if self._lacks_basal():
                rate = self._tree("basalRate") / number(60)
                if "startLongActingDose" in file.variables:  # It takes the pump's place.
                    has_dose = apply("less", ZERO, self._tree("startLongActingDose"))
                    rate = apply("if", has_dose, ZERO, rate)
                self.trees["insulin"] = rate

    def _tree(self, variable: str) -> Node:
        return without_events(self._start.value(variable))

    def _lacks_basal(self) -> bool:
        """A model that derives its start from `insulin` is at rest on that value already."""
        variables = self._file.variables
        if not (is_patient(self._file) and "basalRate" in variables) or "insulin" in self.trees:
            return False
        insulin, basal = variables["insulin"], variables["basalRate"]
        if insulin.start or (insulin.role, basal.role) != ("input", "parameter"):
            return False
        if insulin.unit not in ("", "U/min") or basal.unit not in ("", "U/h"):
            return False
        settled = [v for v, about in variables.items() if about.role in ("state", "parameter")]
        trees = [self._start.value(v) for v in settled]
        trees += [tree for residuals, _ in self._start.loops for tree in residuals.trees]
        return not any("insulin" in tree.names for tree in trees)

    def values(self, parameters: Mapping[str, Any] = {}, count: int = 1) -> dict[str, PerPatient]:
        """Return the starts for `count` patients. One that has no finite value is 0."""
        known = {**self._start.defaults, **self._start.inputs, **parameters}
        for residuals, guess in self._start.loops:
            known |= residuals.solve(guess, known, count)
        found = evaluator(self.trees.values())(known)
        return {
            variable: np.broadcast_to(np.where(np.isfinite(value), value, 0.0), count)
            for variable, value in zip(self.trees, found, strict=True)
        }


def write_starts(tree: Path, file: EquationsFile) -> None:
    """Put the starts, which omc leaves at 0, in the description and sources of its unpacked FMU."""
    description = tree / "modelDescription.xml"
    (source,) = tree.glob("sources/*_FMU.c")
    xml, code = description.read_text(encoding="utf-8"), source.read_text(encoding="utf-8")
    for variable, (value,) in InputStarts(file).values().items():
        label = re.escape(variable)
        declared = rf'name="{label}"\s+valueReference="(\d+)"[^<]*<Real start="([^"]*)'
        if not (value and (found := re.search(declared, xml))):
            continue
        start = repr(float(value))
        xml = xml[: found.start(2)] + start + xml[found.end(2) :]
        setter = rf"(?<=put_real_element\()[^,]*(?=, 0, &\S*realVarsData\[{found[1]}\]\.attribute)"
        code, is_written = re.subn(setter, start, code, count=1)
        if not is_written:  # Another omc words it otherwise. Then its FMU stays as it was.
            return
    description.write_text(xml, encoding="utf-8")
    source.write_text(code, encoding="utf-8")
