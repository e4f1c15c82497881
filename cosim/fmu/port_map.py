"""The port map, which says what an FMU's variables mean, and the patient model made with it."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import Field, field_validator, model_validator

from cosim.errors import InputError, suggest
from cosim.files.settings import Settings, Versioned, read_settings
from cosim.fmu.description import Fmu, Interface, Variable, read_fmu
from cosim.fmu.instance import choose_pace, divides
from cosim.fmu.library import check_runnable, choose_interface
from cosim.fmu.units import GLUCAGON, GLUCOSE, INSULIN, Substance, conversion, is_dimensional
from cosim.models.interface import INPUTS, OUTPUTS, REQUIRED_INPUTS
from cosim.models.model import Model, Parameter, Port

Given = TypeVar("Given")

_CONTENTS = {
    "insulin": (INSULIN, ", U/h, mU/min or pmol/s"),
    "carbs": (GLUCOSE, ", g/h, mg/min or mmol/s"),
    "longActing": (INSULIN, ", U/h, mU/min or pmol/s"),
    "glucagon": (GLUCAGON, ", mg/h or pmol/min"),
    "fastCarbs": (GLUCOSE, ", g/h, mg/min or mmol/s"),
    **dict.fromkeys(("fat", "protein"), (None, ", g/h or mg/min")),
    **{port: (None, " or %") for port, spec in INPUTS.items() if spec.unit == "1"},
    "plasmaGlucose": (GLUCOSE, " or mmol/L"),
    "interstitialGlucose": (GLUCOSE, " or mmol/L"),
}
REQUIRED_PORTS = (*REQUIRED_INPUTS, "plasmaGlucose")
# The narrower meanings come first, so that they claim their variables first.
_HINTS = {
    "longActing": r"long.?acting|glargine|degludec|detemir",
    "glucagon": r"glucagon",
    "exercise": r"exercise|vo2",
    "sensitivity": r"sensitiv",
    "insulin": r"ins|pump|infus|\biir\b|\bu(_\w+|sc)?\b",
    "carbs": r"carb|meal|cho\b|food|eat|\bd\b",
    "interstitialGlucose": r"interst|subcut|cgm|sensor|\bg_?(sc?|i|isf)\b",
    "plasmaGlucose": r"gluc|plasma|blood|\b(g|g_?p|bg)\b",
}


class Entry(Settings):
    name: str
    unit: str | None = None  # Needed unless the FMU declares it.

    @model_validator(mode="before")
    @classmethod
    def _from_bare_name(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data


class BaseMap(Versioned):
    """What the port maps of every kind of model share."""

    NEWEST = 2  # Version 1 lacks `start`, `basal_u_h` and `population`.

    time_unit: str | None = None  # By default the one that the FMU declares, or else seconds.
    start: Literal["model", "rest"] = "model"
    basal_u_h: float | None = Field(default=None, ge=0, le=100)  # For a model with no `basalRate`.
    population: Mapping[str, Any] = {}  # Checked by cosim.cohorts.declared.

    @field_validator("time_unit")
    @classmethod
    def _is_time(cls, unit: str | None) -> str | None:
        try:
            conversion(unit or "s", "s")
        except InputError:
            raise ValueError(f'\'{unit}\' is not a unit of time. Use "s", "min" or "h".') from None
        return unit

    def check_basal(self, path: Path | None) -> None:
        if self.basal_u_h is not None and self.start != "rest":
            raise InputError(f'{path}: basal_u_h is the rate for start = "rest". Add that line.')


class PortMap(BaseMap):
    interface: Interface | None = None
    ports: Mapping[str, Entry] = {}

    def check_start(self, fmu: Fmu, path: Path | None) -> None:
        self.check_basal(path)
        has_own = "basalRate" in fmu.variables
        if self.start == "rest" and has_own == (self.basal_u_h is not None):
            raise InputError(
                f"{path}: {fmu.path.name} has its own basalRate. Set that, and remove basal_u_h."
                if has_own
                else f"{path}: {fmu.path.name} has no basalRate to rest on. Add basal_u_h, in U/h."
            )

    def time_unit_s(self, fmu: Fmu) -> float:
        clocks = fmu.with_causality("independent").values()
        unit = self.time_unit or next((clock.unit for clock in clocks), "") or "s"
        try:
            return conversion(unit, "s")
        except InputError:
            raise InputError(
                f"{fmu.path} counts time in '{unit}', which is unknown. "
                'Give it a port map with time_unit = "s", "min" or "h".'
            ) from None


class Socket(NamedTuple):
    """A port of the interface that an FMU is to fit."""

    is_input: bool
    unit: str
    substance: Substance | None = None
    examples: str = ""  # Other units that would do, for messages.


def read_port_map(path: Path | None) -> PortMap:
    """Return the map at `path`; without one, an empty map, which suits standard names."""
    return PortMap() if path is None else read_settings(path, PortMap)


def connect(
    fmu: Fmu, path: Path | None, sockets: Mapping[str, Socket], required: Collection[str]
) -> dict[str, Port]:
    """Return the variable and scale behind each port that the map or a standard name gives."""
    source = path or fmu.path
    entries = _entries(fmu, read_port_map(path), sockets, source)
    if missing := [port for port in required if port not in entries]:
        raise InputError(
            f"{fmu.path} has no port {' or '.join(map(repr, missing))}"
            + (f", and {path} names none. " if path else ". ")
            + f"Its inputs are {_listed(fmu, 'input')}; its outputs are {_listed(fmu, 'output')}. "
            + (fmu.unsupported_text and f"{fmu.unsupported_text} ")
            + ("Add each under [ports]" if path else "Name them in a port map, given by --ports")
            + f": `glucofmu inspect {fmu.path.name}` drafts one."
        )
    ports: dict[str, Port] = {}
    driven: dict[int, str] = {}  # By value reference, which aliases share.
    for port, entry in entries.items():
        socket = sockets[port]
        try:
            variable = _variable(fmu, entry.name, socket)
            if socket.is_input and driven.setdefault(variable.reference, port) != port:
                raise InputError(f"'{variable.name}' already serves {driven[variable.reference]}.")
            ports[port] = Port(variable.name, _scale(port, entry, variable, socket))
        except InputError as error:
            raise InputError(f"{source}: port '{port}': {error}") from None
    return ports


def by_port(given: Mapping[str, Given], sockets: Collection[str], source: Path) -> dict[str, Given]:
    """Return a map's entries under the standard spelling of each port."""
    spellings = {port.lower(): port for port in sockets}
    entries = {}
    for key, entry in given.items():
        port = spellings.get(key.lower().replace("_", "").replace("-", ""))
        if port is None:
            raise InputError(f"{source}: there is no port '{key}'. {suggest(key, sockets)}")
        if port in entries:
            raise InputError(f"{source}: port '{port}' is given twice. Remove one.")
        entries[port] = entry
    return entries


def _entries(
    fmu: Fmu, port_map: PortMap, sockets: Mapping[str, Socket], source: Path
) -> dict[str, Entry]:
    entries = by_port(port_map.ports, sockets, source)
    taken = {entry.name for entry in entries.values()}
    for port, socket in sockets.items():
        if port not in taken and port in fmu.with_causality(
            "input" if socket.is_input else "output"
        ):
            entries.setdefault(port, Entry(name=port))
    return entries


def _listed(fmu: Fmu, causality: str) -> str:
    return ", ".join(list(fmu.with_causality(causality))[:12]) or "none"


def _variable(fmu: Fmu, name: str, socket: Socket) -> Variable:
    kind = "input" if socket.is_input else "output"
    # Any variable that varies can be read, as a state often is.
    fitting = fmu.with_causality("input") if socket.is_input else fmu.with_causality(kind, "local")
    if name.partition("[")[0] in fmu.unsupported:
        raise InputError(fmu.unsupported_text)
    if name not in fitting:
        offered = fmu.with_causality(kind)
        remedy = suggest(name, offered) if offered else f"It has no {kind}s."
        raise InputError(f"{fmu.path.name} has no {kind} '{name}'. {remedy}")
    if not fitting[name].is_real:
        raise InputError(f"'{name}' is of type {fitting[name].type}. A port needs a real number.")
    return fitting[name]


def _scale(port: str, entry: Entry, variable: Variable, socket: Socket) -> float:
    remedy = f"Use a unit such as {socket.unit}{socket.examples}."
    is_evident = variable.name == port or socket.unit == "1"
    unit = entry.unit or variable.unit or (socket.unit if is_evident else None)
    if unit is None:
        raise InputError(f"the FMU declares no unit for '{variable.name}', so add one. {remedy}")
    try:
        scale = conversion(socket.unit, unit, socket.substance)
    except InputError as error:
        raise InputError(f"{error} {remedy}") from None
    try:
        declared = conversion(socket.unit, variable.unit, socket.substance)
    except InputError:
        if not is_dimensional(variable.unit):
            return scale  # The FMU's own unit is absent, unknown or a placeholder.
        raise InputError(
            f"the FMU declares '{variable.name}' in {variable.unit}, which does not measure the "
            f"same thing as the map's {unit}. Choose another variable, or convert it in the model."
        ) from None
    if abs(declared / scale - 1) > 1e-9:
        raise InputError(
            f"the map says {unit}, but the FMU declares '{variable.name}' in {variable.unit}. "
            "Correct the unit, or leave it out."
        )
    return scale


PATIENT_SOCKETS = {
    port: Socket(port in INPUTS, spec.unit, *_CONTENTS[port])
    for port, spec in (INPUTS | OUTPUTS).items()
}


@dataclass(frozen=True)
class ForeignBinary:
    path: Path
    interface: Interface | None = None  # As the port map asks, if it does.

    def existing(self) -> Path:
        return self.path

    def ensure(self) -> Path:
        return self.path


def load_foreign_model(path: Path | str, ports: Path | str | None = None) -> Model:
    """Return the FMU as a patient. `ports` is its port map; standard port names need none.

    The FMU's code does not run here. Engines run it in a worker process.
    """
    fmu = read_fmu(Path(path))
    map_path = None if ports is None else Path(ports)
    port_map = read_port_map(map_path)
    interface = port_map.interface or choose_interface(fmu)
    check_runnable(fmu, interface, "fmpy")
    connected = connect(fmu, map_path, PATIENT_SOCKETS, REQUIRED_PORTS)
    connected.setdefault("interstitialGlucose", connected["plasmaGlucose"])
    time_unit_s = port_map.time_unit_s(fmu)
    check_internal_step(fmu, interface, time_unit_s)
    choose_pace(fmu, interface, time_unit_s)  # Refuses too short a step before the run.
    port_map.check_start(fmu, map_path)
    meaning: tuple[object, ...] = (
        fmu.digest,
        sorted(connected.items()),
        time_unit_s,
        port_map.interface,
    )
    if port_map.start == "rest":
        meaning += (port_map.start, port_map.basal_u_h)
    return Model(
        name=str(path),
        digest=hashlib.sha256(repr(meaning).encode()).hexdigest()[:16],
        ports=connected,
        parameters=parameters_of(fmu),
        binary=ForeignBinary(fmu.path, port_map.interface),
        time_unit_s=time_unit_s,
        trusted=False,
        starts_at_rest=port_map.start == "rest",
        basal_u_h=port_map.basal_u_h,
        settings={"ports": str(map_path.absolute())} if map_path else {},
    )


def check_internal_step(fmu: Fmu, interface: Interface, time_unit_s: float) -> None:
    """An FMU that strides over the end of a minute would miss a dose, or take it for too long."""
    step = fmu.offers[interface].internal_step
    if step and not divides(step * time_unit_s, 60):
        other = 'set interface = "model-exchange" in the port map, or ' * (len(fmu.offers) > 1)
        raise InputError(
            f"{fmu.path} moves in fixed steps of {step * time_unit_s:g} s, but doses change each "
            f"minute. Check the port map's time_unit, or {other}export it with a step that "
            "divides a minute."
        )


def parameters_of(fmu: Fmu) -> dict[str, Parameter]:
    return {
        name: Parameter(
            default=variable.start or 0.0,
            unit=variable.unit,
            description=variable.description,
            minimum=variable.minimum,
            maximum=variable.maximum,
        )
        for name, variable in fmu.with_causality("parameter").items()
    }


def draft_port_map(fmu: Fmu) -> str:
    """Return TOML. What could not be guessed is a "?", which a run refuses until it is filled."""
    guesses = _guess(fmu)
    clock = next((v.unit for v in fmu.with_causality("independent").values()), "")
    doubt = "" if clock else '  # Not declared. Check it: "s", "min" or "h".'
    lines = [
        "version = 1",
        f"time_unit = {_quoted(clock or 's')}{doubt}",
        "",
        "[ports]",
    ]
    for port, socket in PATIENT_SOCKETS.items():
        variable = guesses.get(port)
        if variable is None and port not in REQUIRED_PORTS:
            continue
        name = variable.name if variable else "?"
        unit = (variable and variable.unit) or (socket.unit if name == port else "?")
        notes = ["A guess: check it."] if name not in (port, "?") else []
        notes += [f"A unit such as {socket.unit}{socket.examples}."] if unit == "?" else []
        comment = f"  # {' '.join(notes)}" if notes else ""
        lines.append(f"{port} = {{ name = {_quoted(name)}, unit = {_quoted(unit)} }}{comment}")
    return "\n".join(lines) + "\n"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # A JSON string is a TOML string too.


def _guess(fmu: Fmu) -> dict[str, Variable]:
    free = {name: v for name, v in fmu.with_causality("input", "output").items() if v.is_real}
    guesses = {port: free.pop(port) for port in _HINTS if port in free and _fits(free[port], port)}
    for evidence in ("name", "description", "unit"):
        for port, hint in _HINTS.items():
            fitting = [v for v in free.values() if port not in guesses and _fits(v, port)]
            if evidence != "unit":
                found = [v for v in fitting if re.search(hint, getattr(v, evidence).lower())]
            else:
                found = [v for v in fitting if v.unit and port in REQUIRED_PORTS]
                found = found if len(found) == 1 else []
            if found:
                guesses[port] = free.pop(found[0].name)
    if "plasmaGlucose" not in guesses and "interstitialGlucose" in guesses:
        guesses["plasmaGlucose"] = guesses.pop("interstitialGlucose")
    return guesses


def _fits(variable: Variable, port: str) -> bool:
    socket = PATIENT_SOCKETS[port]
    try:
        conversion(socket.unit, variable.unit or socket.unit, socket.substance)
    except InputError:
        return False
    return (variable.causality == "input") == socket.is_input
