"""What a portable FMU does at each call, against closed forms and the FMI standard."""

import math
import zipfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import fmpy
import lxml.etree
import numpy as np
import pytest
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glucofmu
from cosim.engines.fmu.engine import open_fmu_engine, open_reference_engine
from cosim.engines.protocol import Patients
from cosim.errors import UnsupportedModelError
from cosim.fmu.units import conversion, in_si
from cosim.models.catalog import load_model
from cosim.portable import zig
from cosim.portable.source import MATH_FUNCTIONS, c_string
from cosim.toolchain.install import install_toolchain
from tests.cosim.engines.lockstep.small import after
from tests.cosim.portable.conftest import EVERY_PLATFORM

FEATURES = Path(__file__).with_name("Features.mo")
both_interfaces = pytest.mark.parametrize("interface", ["CoSimulation", "ModelExchange"])


@pytest.fixture(scope="module", params=[2, 3])
def path(request):
    return str(glucofmu.build(FEATURES, portable=True, fmi=request.param))


class Driven:
    """A Co-Simulation instance, with FMI 2's and FMI 3's calls under one name."""

    def __init__(self, path, folder):
        self.description = fmpy.read_model_description(path)
        self.references = {v.name: v.valueReference for v in self.description.modelVariables}
        self.fmu = fmu = fmpy.instantiate_fmu(
            fmpy.extract(path, folder), self.description, "CoSimulation"
        )
        is_2 = self.description.fmiVersion == "2.0"
        self._get, self._set = (
            (fmu.getReal, fmu.setReal) if is_2 else (fmu.getFloat64, fmu.setFloat64)
        )
        self.serialize = fmu.serializeFMUstate if is_2 else fmu.serializeFMUState
        self.deserialize = fmu.deSerializeFMUstate if is_2 else fmu.deserializeFMUState

    def __getitem__(self, name):
        return self._get([self.references[name]])[0]

    def __setitem__(self, name, value):
        self._set([self.references[name]], [value])

    def start(self):
        self.fmu.enterInitializationMode()
        self.fmu.exitInitializationMode()

    def slope(self, unknown, known):
        references = [self.references[unknown]], [self.references[known]]
        return self.fmu.getDirectionalDerivative(*references, [1.0])[0]


@pytest.fixture
def driven(path, tmp_path):
    driven = Driven(path, tmp_path)
    yield driven
    driven.fmu.freeInstance()


def last(path, interface, *names, **options):
    options = {"stop_time": 170, "relative_tolerance": 1e-8} | options
    return fmpy.simulate_fmu(path, fmi_type=interface, output=names, **options)[-1]


def test_the_description_is_valid_and_declares_units_and_dependencies(path):
    assert validate_fmu(path) == []
    description = fmpy.read_model_description(path)
    needs = {o.variable.name: {v.name for v in o.dependencies} for o in description.outputs}
    assert needs == {"x": {"x"}, "y": {"x", "u"}, "level": {"isHeld"}}
    initial = {
        o.variable.name: {v.name for v in o.dependencies} for o in description.initialUnknowns
    }
    assert (initial["r"], initial["first"], initial["x"]) == ({"square"}, {"u"}, set())
    base = next(unit.baseUnit for unit in description.unitDefinitions if unit.name == "mg/dL")
    assert (base.kg, base.m, base.factor) == (1, -3, 0.01)
    assert description.modelVariables[0].start is None
    # An importer may assume that no other state jumps at an event.
    tree = lxml.etree.fromstring(zipfile.ZipFile(path).read("modelDescription.xml"))
    assert tree.xpath("//*[@reinit='true']/ancestor-or-self::*/@name") == ["x"]
    assert 'A "quoted" <input> ??/ */ 100% µ' in [v.description for v in description.modelVariables]


@pytest.mark.parametrize("step_s", [7200, 37.3])
def test_events_are_located_whatever_the_communication_step(driven, step_s):
    driven.start()
    edges = [*np.arange(0, 7200, step_s), 7200]
    for time, size in zip(edges, np.diff(edges), strict=False):
        driven.fmu.doStep(time, size)
    laps, rest_min = divmod(120, np.log(2) / 0.05)
    assert (driven["laps"], driven["ticks"]) == (laps, 13)
    assert driven["x"] == pytest.approx(100 * np.exp(-0.05 * rest_min), abs=1e-3)
    assert driven["capped"] == pytest.approx(3, abs=0.01)


@both_interfaces
def test_the_start_follows_the_importers_time_inputs_and_parameters(path, interface):
    values = {"u": 10, "k": 1, "square": 9 + np.exp(3) - np.exp(2), "n": 3, "isHeld": True}
    names = "first", "follower", "r", "clock", "ticks", "free", "laps", "level", "x", "y"
    end = last(path, interface, *names, start_values=values, start_time=1100, stop_time=1250)
    x = 100 * np.exp(-(2.5 - 3 * np.log(2)))
    assert_allclose(
        [end[name] for name in names], [10, 3, 3, 1250, 1, 2, 3, 7, x, 30 * x], rtol=1e-5
    )


@both_interfaces
def test_an_input_sets_off_an_event_and_moves_a_loops_solution(path, interface):
    signal = np.array([(0, 0), (50, 10), (100, 0), (170, 130)], [("time", float), ("u", float)])
    end = last(path, interface, "edges", "free", "u", input=signal, output_interval=10)
    assert end["edges"] == 2
    assert end["free"] ** 3 + end["free"] == pytest.approx(end["u"], rel=1e-9)


@both_interfaces
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"most": 2, "k": 1}, 'of the "laps" ≥ ##1 */'),
        ({"k": 6}, "k must be from 0 to 5 1/min"),
        ({"square": -20}, "No value of r was found"),
        ({"u": np.nan}, "u must be a finite number"),
    ],
)
def test_asserts_and_bad_values_are_errors_with_a_reason(path, interface, values, message, capsys):
    with pytest.raises(FMICallException, match="status 3"):
        last(path, interface, start_values=values)
    assert message in capsys.readouterr().out


@pytest.mark.parametrize(
    "wrong",
    [
        lambda d: d.__setitem__("k", 1),
        lambda d: d.__setitem__("y", 1),
        lambda d: d.__getitem__("n"),
        lambda d: d.fmu.doStep(5, 1),
        lambda d: d.fmu.doStep(0, -1),
        lambda d: d.fmu.enterInitializationMode(),
        lambda d: d.slope("y", "k"),
        lambda d: d.deserialize(d.serialize(d.fmu.getFMUState())[:-8]),
        lambda d: d.deserialize(d.serialize(d.fmu.getFMUState()).replace(b"{", b"[", 1)),
        lambda d: d.deserialize(d.serialize(d.fmu.getFMUState()).replace(b"Y@", b"Z@", 1)),
    ],
)
def test_a_wrong_call_stops_the_instance_until_it_is_reset(driven, wrong):
    driven["k"] = 0.5
    driven.start()
    for call in (wrong, lambda d: d.fmu.doStep(0, 1)):
        with pytest.raises(FMICallException):
            call(driven)
    driven.fmu.reset()
    driven.start()
    driven.fmu.doStep(0, 60)
    assert driven["x"] == pytest.approx(100 * np.exp(-0.05))


def test_directional_derivatives_are_exact(driven):
    driven.fmu.enterInitializationMode()
    assert driven.slope("r", "square") == pytest.approx(1 / (np.exp(2) + 4), rel=1e-6)
    assert driven.slope("der(x)", "k") == pytest.approx(-100 / 60, rel=1e-6)
    driven.fmu.exitInitializationMode()
    assert (driven.slope("y", "u"), driven.slope("y", "x"), driven.slope("x", "x")) == (200, 4, 1)
    assert driven.slope("der(x)", "x") == pytest.approx(-0.05 / 60, rel=1e-14)
    assert driven.slope("der(root)", "x") == 0  # Although its slope in `root` is infinite.
    assert driven.slope("der(z)", "x") == 1


def test_time_is_declared_and_differentiated_like_any_other_known(driven):
    def following_time(unknowns):
        return {u.variable.name for u in unknowns if "time" in [v.name for v in u.dependencies]}

    assert following_time(driven.description.derivatives) == {"der(ramp)"}
    assert {"clock", "der(ramp)"} <= following_time(driven.description.initialUnknowns)
    driven.fmu.enterInitializationMode()
    assert driven.slope("clock", "time") == pytest.approx(1)
    driven.fmu.exitInitializationMode()
    assert (driven.slope("der(ramp)", "time"), driven.slope("y", "time")) == (1 / 3600, 0)


@pytest.mark.parametrize("interface", ["co-simulation", "model-exchange"])
def test_ordinary_modelica_follows_openmodelicas_fmu(interface):
    install_toolchain()
    file = Path(__file__).parents[1] / "engines" / "lockstep" / "ordinary.mo"
    portable = replace(load_model(glucofmu.build(file, portable=True)), trusted=True)
    values = {"swing": np.array([55.0]), "watched": np.array([1.0])}
    with (
        closing(open_reference_engine(Patients(load_model(file), ("a",), values))) as theirs,
        closing(open_fmu_engine(Patients(portable, ("a",), values), interface=interface)) as ours,
    ):
        for engine in (ours, theirs):
            engine.reset(np.ones(1, dtype=bool))
            for minutes, carbs in [(60, 0), (7, 4), (113, 0)]:
                after(engine, minutes, carbs)
        for name in (f"x[{i}]" for i in range(1, 14)):
            assert_allclose(ours.read(name), theirs.read(name), atol=2e-4, err_msg=name)


def test_every_function_links_on_windows_and_has_its_value(tmp_path, monkeypatch):
    windows = {key: target for key, target in EVERY_PLATFORM.items() if "windows" in key}
    monkeypatch.setattr(zig, "PLATFORMS", zig.PLATFORMS | windows)
    calls = [f"{function}(u)" for function in MATH_FUNCTIONS[3:]]
    calls += ["atan2(u, 2)", "2^u", "10^u", "8^u", "u^0.5", "u^(1/3)", "2^floor(u)"]
    (file := tmp_path / "All.mo").write_text(
        f"model All input Real u(start=0.3); output Real y = {' + '.join(calls)}; end All;"
    )
    expected = eval("+".join(calls).replace("^", "**"), vars(math) | {"u": 0.3})
    path = str(glucofmu.build(file, portable=True))
    assert last(path, "CoSimulation", "y")["y"] == pytest.approx(expected, rel=1e-14)


def test_a_model_that_lockstep_refuses_is_refused_with_the_way_out(tmp_path):
    (file := tmp_path / "Late.mo").write_text("model Late Real y = delay(time, 1); end Late;")
    with pytest.raises(UnsupportedModelError, match=r"calls delay\(\).*leave out --portable"):
        glucofmu.build(file, portable=True)


@given(st.text(max_size=60))
def test_any_text_stays_one_c_string(text):
    inside = c_string(text)[1:-1]
    assert not set(inside) & set('"?*\n\r%')
    assert inside.encode().decode("unicode_escape").encode("latin-1") == text.encode()


@pytest.mark.parametrize(
    ("old", "new"), [("mg/dL", "g/L"), ("U/h", "mU/min"), ("L/(mU.min2)", "mL/(U.s2)")]
)
def test_base_units_convert_as_the_names_do(old, new):
    (old_size, old_powers), (new_size, new_powers) = in_si(old), in_si(new)
    assert old_powers == new_powers
    assert old_size / new_size == pytest.approx(conversion(old, new))


def test_only_known_units_get_a_base_unit():
    assert [in_si(unit) for unit in ("S", "Mg", "furlong")] == [None] * 3
    assert in_si("m/s2") == (1, {"m": 1, "s": -2})
