"""A Modelica model with its own names, units or start, made a patient by a port map."""

from dataclasses import replace
from pathlib import Path

from cosim.equations.document import EquationsFile
from cosim.errors import InputError
from cosim.fmu.description import Fmu, Variable
from cosim.fmu.port_map import PATIENT_SOCKETS, REQUIRED_PORTS, connect, read_port_map
from cosim.models.model import Model
from cosim.toolchain.source import Source, digest_of
from cosim.toolchain.translate import cached_equations


def as_fmu(name: str, equations: EquationsFile) -> Fmu:
    """Return as much as a port map needs of the FMU that the model would become."""
    causalities = {"input": "input", "parameter": "parameter"}
    variables = {
        label: Variable(
            name=label,
            reference=reference,
            type=about.type,
            causality="output" if about.is_output else causalities.get(about.role, "local"),
            unit=about.unit,
            description=about.description,
        )
        for reference, (label, about) in enumerate(equations.variables.items())
    }
    return Fmu(
        path=Path(name),
        digest=equations.source_digest,
        version=2,
        token="",
        tool="",
        offers={},
        variables=variables,
        feedthrough={},
        undeclared=frozenset(),
        n_states=0,
        n_indicators=0,
        error_categories=(),
        files=frozenset(),
        texts={},
        unsupported={},
        clocks=(),
        units={},
        step=None,
    )


def with_basal_rate(source: Source, name: str, path: Path) -> Source:
    """Make the map's `basal_u_h` the parameter `basalRate`, which cohorts and fits may set."""
    port_map = read_port_map(path)
    port_map.check_start(as_fmu(name, EquationsFile.read(cached_equations(source))), path)
    if port_map.basal_u_h is None:
        return source
    resting = f"{source.identifier}_AtRest"
    text = (
        f"model {resting}\n  extends {source.class_name};\n"
        f'  parameter Real basalRate(unit="U/h", min=0) = {port_map.basal_u_h!r} '
        f'"Pump rate on which the patient starts at rest";\nend {resting};\n'
    )
    return replace(source, class_name=resting, variant=text)


def with_port_map(model: Model, equations: EquationsFile, path: Path | None) -> Model:
    """Without a map, the ports have their standard names and the units that they declare."""
    fmu, port_map = as_fmu(model.name, equations), read_port_map(path)
    if port_map.interface:
        raise InputError(f"{path}: `interface` is for an .fmu file. Remove that line.")
    if port_map.start == "rest" and equations.uses_time:
        raise InputError(
            f"{path}: {model.name} depends on time, so it has no rest. Remove `start`, and give "
            "the model initial equations."
        )
    ports = connect(fmu, path, PATIENT_SOCKETS, REQUIRED_PORTS)
    ports.setdefault("interstitialGlucose", ports["plasmaGlucose"])
    time_unit_s = port_map.time_unit_s(fmu)
    meaning = sorted(ports.items()), time_unit_s, port_map.start
    return replace(
        model,
        digest=digest_of(model.digest, repr(meaning)),
        ports=ports,
        time_unit_s=time_unit_s,
        starts_at_rest=port_map.start == "rest",
    )
