"""From omc's output to an equations file."""

import json
import re
from binascii import unhexlify
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from cosim.equations.document import Algorithm, EquationsFile, Event, Loop, Variable
from cosim.equations.expression import derivative, previous
from cosim.equations.refusal import FMU_COST, RefusalError
from cosim.equations.syntax import label_of, message_of, read
from cosim.equations.system import build_system, computed_input_starts
from cosim.equations.values import parts_of
from cosim.errors import InputError
from cosim.models.interface import INPUTS

_STRING = r'"((?:[^"\\]|\\.)*)"'
_ASSERT = re.compile(rf"assert\((.*?), ({_STRING}.*)\);", re.DOTALL)
_FUNCTION = re.compile(rf"^(?:\w+ )?function (\S+)(?: {_STRING})?\n(.*?)^end \1;", re.M | re.S)
_ENUMERATION = re.compile(
    r"enumeration\(([^)]*)\)(?:\[.*?\])? (\S+?)(?=[ (;])(?:.* = ([\w.]+)\.\w+)?"
)
_WHEN = re.compile(r"equation index: (\d+)\ntype: WHEN\n\nwhen \{(.*)\} then")
_GARBLED = re.compile(rb"\\uffffff([0-9a-f]{2})")  # How omc writes each byte beyond ASCII.
_SECTIONS = {"start": "initial", "initial": "initial", "parameter": "parameters"}
_SKIPPED = ("initial-lambda0", "jacobian", "nominal", "min", "max")


def extract(folder: Path, class_name: str, *, may_jump_in_no_event: bool = False) -> EquationsFile:
    """Read `flat.mo` and what `translateModel` left in `folder`."""
    root = ElementTree.parse(folder / f"{class_name}_init.xml").getroot()
    written = (folder / f"{class_name}_info.json").read_bytes()
    info = json.loads(_GARBLED.sub(lambda byte: unhexlify(byte[1]), written), strict=False)
    flat = (folder / "flat.mo").read_text("utf-8")
    scalars = [s for s in root.iter("ScalarVariable") if not s.attrib["name"].startswith("der(")]
    variables = {s.attrib["name"]: _variable(s) for s in scalars if s.find("String") is None}
    triggers = dict(_WHEN.findall((folder / f"{class_name}.c").read_text("utf-8", "replace")))
    reader = _Reader(info["equations"], variables, triggers)
    found = reader.found
    for scalar in scalars:
        label = scalar.attrib["name"]
        if target := scalar.get("aliasVariable"):
            opposite = "not " if scalar.find("Boolean") is not None else "-"
            found["regular"][label] = opposite * (scalar.get("alias") == "negatedAlias") + target
        elif label not in variables and (text := scalar[0].get("start")) is not None:
            found["parameters"].setdefault(label, json.dumps(text))
    found["initial_checks"] |= {
        f"noEvent({name} == floor({name}))": f"{name} must be a whole number."
        for name, about in variables.items()
        if about.type != "Real" and about.settable
    }
    found["input_starts"] = _input_starts(flat, variables)
    found["functions"] = _functions(flat, str(found))
    found["parameters"] |= _literals(flat, f"{found} {[*variables]}", variables)
    for literals, label, _ in _ENUMERATION.findall(flat):
        if label in variables and variables[label].settable:
            bounds = {"minimum": 1.0, "maximum": literals.count(",") + 1.0}
            variables[label] = variables[label].model_copy(update=bounds)

    whole = EquationsFile(
        class_name=class_name,
        variables=variables,
        may_jump_in_no_event=may_jump_in_no_event,
        **found,
    )
    _check_input_starts(whole)
    try:
        if re.search(r"\b(Clock|initialState)\b", re.sub(_STRING, "", flat)):
            raise RefusalError("it has a clock", "Use `when sample(start, interval)`")
        if reader.refusals:
            raise reader.refusals[0]
        build_system(whole)
    except RefusalError as error:
        # The compiler's own temporaries have no line, but the equations that use them do.
        users = [v for v, text in whole.regular.items() if any(t in text for t in error.through)]
        places = [reader.places[v] for v in (*error.through, *users) if v in reader.places]
        where = f", at {places[0]}" if places else ""
        reason = f"{error}{where}. {FMU_COST}{error.remedy}"
        return whole.model_copy(update={"unsupported": reason})
    return whole


def _variable(scalar: ElementTree.Element) -> Variable:
    attributes, details = scalar.attrib, scalar[0].attrib
    role: Any = "other"
    if attributes["causality"] == "input":
        role = "input"
    elif attributes["classType"] == "rSta":
        role = "state"
    elif attributes["classType"].endswith("Par"):
        role = "parameter"
    settable = (
        attributes["causality"] == "parameter"
        and attributes["isValueChangeable"] == "true"
        and attributes["isProtected"] != "true"
    )
    kind: Any = (
        scalar[0].tag if settable or attributes["causality"] in ("input", "output") else "Real"
    )
    bounds = {"min": "0", "max": "1"} if kind == "Boolean" else details
    return Variable(
        role=role,
        settable=settable,
        type=kind,
        is_output=attributes["causality"] == "output",
        start=_number(details.get("start")),
        nominal=_number(details.get("nominal")),
        minimum=_number(bounds.get("min")),
        maximum=_number(bounds.get("max")),
        unit=details.get("unit", ""),
        description=attributes.get("description", ""),
    )


def _number(text: str | None) -> float | None:
    try:
        return float({"true": "1", "false": "0"}.get(text or "", text or ""))
    except ValueError:  # Absent, or an expression.
        return None


def _input_starts(flat: str, variables: Mapping[str, Variable]) -> dict[str, str]:
    """The compiler drops an input's binding, and a start that is not a plain number."""
    found = {}
    for line in re.findall(r"^  (?:final )?input \w+ (.*=.*);$", _FUNCTION.sub("", flat), re.M):
        label, *rest = _split(re.sub(_STRING, '""', line).removesuffix(' ""'), "=")
        label, _, attributes = label.partition("(")
        starts = [a[8:] for a in _split(attributes[:-1], ",") if a.startswith("start = ")]
        binding = "=".join(rest)
        # The library binds an optional input to its rest, which must not hide a user's `start`.
        is_rest = label in INPUTS and _number(binding) == INPUTS[label].rest
        if starts and (is_rest or binding == starts[0]):
            binding = ""
        computed = [binding] if binding else [s for s in starts if _number(s) is None]
        if computed and label in variables and variables[label].role == "input":
            found[label] = computed[0]
    return found


def _split(text: str, separator: str) -> list[str]:
    """Split outside brackets, where the compiler puts a space after the separator."""
    parts, depth = [""], 0
    for piece in re.split(rf"([()\[\]{{}}]|(?<![<>=]){separator} )", text):
        depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
        if piece == f"{separator} " and not depth:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts]


def _check_input_starts(file: EquationsFile) -> None:
    for variable, text in file.input_starts.items():
        try:
            trees, defaults = computed_input_starts(file)
            is_plain = trees[variable].names <= defaults.keys()
        except RefusalError:
            is_plain = False
        used = re.findall(r"[A-Za-z_][\w.]*(?:\[[\d,]+\])?", text)
        changing = {"time"} | {
            v for v, about in file.variables.items() if about.role != "parameter"
        }
        if not is_plain or changing.intersection(used):
            raise InputError(
                f"{file.class_name} gives its input {variable} the value `{text}`, which an FMU "
                "would ignore. Use arithmetic on parameters, or make it an ordinary variable."
            )


def _functions(flat: str, used_in: str) -> dict[str, str]:
    bodies = {match[1]: match[3] for match in _FUNCTION.finditer(flat)}
    texts, found = [used_in], dict[str, str]()
    for text in texts:  # The list grows as it is walked.
        called = {f: body for f, body in bodies.items() if f"{f}(" in text and f not in found}
        found |= called
        texts += called.values()
    return found


def _literals(flat: str, used_in: str, variables: Iterable[str]) -> dict[str, str]:
    """Number the literals of enumerations, whose types the flattened class does not name."""
    declared = [(text.split(", "), kind) for text, _, kind in _ENUMERATION.findall(flat)]
    declared += [(text.split(", "), "") for text in re.findall(r"enumeration\(([^)]*)\)", flat)]
    words = set(re.findall(r"(?<![\w.$\]])[A-Za-z_][\w.]*\.\w+", used_in)) - {*variables}
    found = {}
    for word in sorted(words) if declared else ():
        kind, _, literal = word.rpartition(".")
        kin = {w.rpartition(".")[2] for w in words if w.rpartition(".")[0] == kind}
        fitting = [
            literals for literals, named in declared if named == kind and literal in literals
        ]
        fitting = fitting or [literals for literals, _ in declared if kin <= {*literals}]
        if len(numbers := {literals.index(literal) + 1 for literals in fitting}) == 1:
            found[word] = str(numbers.pop())
    return found


class _Reader:
    """Sorts the compiler's equations into the sections of an `EquationsFile`."""

    def __init__(
        self, equations: list[Any], variables: Mapping[str, Variable], triggers: Mapping[str, str]
    ) -> None:
        self._equations, self._variables, self._triggers = equations, variables, triggers
        sections = ("parameters", "initial", "regular", "initial_checks", "checks")
        self.found: dict[str, Any] = {key: {} for key in sections}
        self.found |= {"events": [], "algorithms": [], "loops": []}
        self.places: dict[str, str] = {}  # Where the equation of each variable was written.
        self.refusals: list[RefusalError] = []
        by_index = {equation["eqIndex"]: equation for equation in equations}
        for equation in equations:
            section = equation.get("section", "")
            if equation["tag"] == "dummy" or section in _SKIPPED or "parent" in equation:
                continue
            if equation["tag"] == "alias":
                equation = by_index[int(equation["equation"][0])]
            self._add(equation, section)

    def _add(self, equation: dict[str, Any], section: str) -> list[str]:
        """Return the variables that the equation defines."""
        try:
            defined = self._sort(equation, section)
        except RefusalError as error:
            defined = error.through = [str(equation["eqIndex"])]
            self.refusals.append(error)
        self._locate(defined, equation)
        return defined

    def _locate(self, variables: list[str], equation: dict[str, Any]) -> None:
        if (source := equation.get("source", {}).get("info", {})).get("lineStart"):
            place = f"{Path(source['file']).name}:{source['lineStart']}"
            self.places |= dict.fromkeys(variables, place)

    def _sort(self, equation: dict[str, Any], section: str) -> list[str]:
        tag, texts = equation["tag"], equation.get("equation", [""])
        targets = [_target(name) for name in equation.get("defines", [])]
        at_start = section in _SECTIONS
        if tag == "algorithm":
            return self._algorithm(texts, at_start)
        if tag in ("assign", "torn") and len(targets) == 1:
            if targets[0] not in self._variables and parts_of(targets[0], self._variables):
                return self._algorithm([f"{targets[0]} := {texts[0]};"], at_start)
            self.found[_SECTIONS.get(section, "regular")][targets[0]] = texts[0]
        elif tag == "when":
            self._when(equation, targets, texts[0])
        elif tag in ("system", "tornsystem"):
            self._loop(equation, targets, section)
        else:
            raise RefusalError(f"it has an equation of the kind '{tag}'")
        return targets

    def _when(self, equation: dict[str, Any], targets: list[str], text: str) -> None:
        if len(targets) != 1 or targets[0] not in self._variables or '"' in text:
            raise RefusalError(
                "it has a `when` that does more than set a number",
                "Move assert() out of the clause, and leave out terminate() and print()",
            )
        # A trigger that is the model's own Boolean is told from other uses only in the C code.
        listed = self._triggers.get(str(equation["eqIndex"]))
        uses = equation.get("uses", [])
        triggers = [n for n in uses if n.startswith("$whenCondition")]
        if listed is not None:
            triggers += [
                n for n in _split(listed, ",") if n not in ("", "false", "initial()", *triggers)
            ]
        elif not triggers:
            raise RefusalError("it has an `elsewhen` on a variable", "Write out the comparison")
        self.found["events"].append(Event(triggers=tuple(triggers), target=targets[0], value=text))

    def _loop(self, equation: dict[str, Any], unknowns: list[str], section: str) -> None:
        parts = [e for e in self._equations if e.get("parent") == equation["eqIndex"]]
        residuals = [e["equation"][0] for e in parts if e["tag"] == "residual"]
        others = [e for e in parts if e["tag"] not in ("residual", "jacobian")]
        inner = [variable for e in others for variable in self._add(e, section)]
        if not residuals and isinstance(matrix := equation["equation"][0], dict):
            residuals = [f"-({text})" for text in matrix["b"]]
            for entry in matrix["A"]:
                residuals[entry["row"]] += f" + ({entry['exp']}) * {unknowns[entry['column']]}"
        for part in parts:
            self._locate(unknowns, part)
        if len(residuals) != len(unknowns):
            raise RefusalError("it has an algebraic loop of arrays or records")
        self.found["loops"].append(
            Loop(
                unknowns=tuple(unknowns),
                residuals=tuple(residuals),
                inner=tuple(inner),
                at_start=section in _SECTIONS,
            )
        )

    def _algorithm(self, statements: list[str], at_start: bool) -> list[str]:
        asserts = [_ASSERT.fullmatch(statement.strip()) for statement in statements]
        if all(asserts):
            self.found["initial_checks" if at_start else "checks"] |= {
                found[1]: message_of(re.findall(_STRING, found[2]))
                for found in asserts
                if found and not re.search(r"Variable violating|AssertionLevel.warning", found[0])
            }
            for found in filter(None, asserts if at_start else ()):
                self._add_computed_bound(found[1], found[2])
            return []
        text = "\n".join(statements)
        outputs: dict[str, None] = {}
        for statement in read(text, "block").iter_subtrees():
            if statement.data in ("assign", "assign_several"):
                for label in map(label_of, filter(None, statement.children[:-1])):
                    outputs |= dict.fromkeys(parts_of(label, self._variables) or [label])
        outputs.pop("_", None)
        self.found["algorithms"].append(
            Algorithm(outputs=tuple(outputs), text=text, at_start=at_start)
        )
        return list(outputs)

    def _add_computed_bound(self, condition: str, message: str) -> None:
        """Keep a parameter's `min` or `max` that is no plain number, such as `kmin(max=kmax)`."""
        own, *others = re.findall(r"(?<![\w.])[A-Za-z_][\w.\[\],]*", condition) or [""]
        is_settable = own in self._variables and self._variables[own].settable
        is_computed = any(other != own and other in self._variables for other in others)
        if "Variable violating" in message and is_settable and is_computed:
            self.found["initial_checks"][f"noEvent({condition})"] = (
                f"{own} is outside its min or max. The model needs {condition}."
            )


def _target(name: str) -> str:
    if call := re.fullmatch(r"(der|pre)\((.*)\)", name):
        return (derivative if call[1] == "der" else previous)(call[2])
    return name
