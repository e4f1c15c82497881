import re
from pathlib import Path

import pytest

from cosim.errors import InputError
from cosim.fmu.description import read_fmu
from cosim.fmu.port_map import load_foreign_model
from tests.cosim.fmu.strict import CS, ME, PORT_MAP, binary_name, description, write_fmu, write_map

STANDARD = ("insulin", "carbs", "plasmaGlucose")
XML = "modelDescription.xml"


def scales(model):
    return [model.ports[port].scale for port in (*STANDARD, "interstitialGlucose")]


def test_the_kept_port_map_still_opens(tmp_path):
    kept = Path(__file__).parents[2] / "data" / "formats" / "port-map-v1.toml"
    model = load_foreign_model(write_fmu(tmp_path, interfaces=(CS, ME)), kept)
    assert scales(model) == pytest.approx([1000, 60_000 / 180.16, 1 / 18.016, 1 / 18.016])
    assert (model.time_unit_s, model.binary.interface, model.trusted) == (3600, ME, False)
    assert model.parameters["k"].default == 0.5


def test_standard_names_need_no_map(tmp_path):
    model = load_foreign_model(write_fmu(tmp_path, names=STANDARD))
    assert (scales(model), model.time_unit_s) == ([1, 1, 1, 1], 1)


def test_declared_units_are_converted_with_no_map(tmp_path):
    fmu = write_fmu(tmp_path, 3, names=STANDARD, units=("U/h", "mg/min", "g/L"), time_unit="min")
    model = load_foreign_model(fmu)
    assert scales(model) == pytest.approx([60, 1000, 0.01, 0.01])
    assert model.time_unit_s == 60


def test_a_map_as_people_type_it_means_the_same(tmp_path):
    fmu = write_fmu(tmp_path, units=("mU/min", "", ""))
    clean = load_foreign_model(fmu, write_map(tmp_path))
    typed = """time_unit = "Hours"
        [ports]
        Insulin = "u_sc"
        carbs = { name = "meal", unit = "mmol / hr" }
        [ports.plasma_glucose]
        name = "G"
        unit = "mmol/l"
    """
    assert load_foreign_model(fmu, write_map(tmp_path, typed)) == clean


def test_the_digest_follows_the_map(tmp_path):
    fmu = write_fmu(tmp_path)
    maps = [PORT_MAP, PORT_MAP.replace('"h"', '"min"'), PORT_MAP.replace("mU", "U")]
    assert len({load_foreign_model(fmu, write_map(tmp_path, text)).digest for text in maps}) == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("carbs =", "# carbs =", r"no port 'carbs'.*inputs are u_sc, meal"),
        ("carbs =", "carb =", "Did you mean 'carbs'"),
        ('"meal"', '"meals"', "port 'carbs'.*no input 'meals'. Did you mean 'meal'"),
        ('"meal"', '"G"', "no input 'G'"),
        ('"meal"', '"u_sc"', "already serves insulin"),
        ('"G"', '"G0"', "no output 'G0'"),
        ("mU/min", "mU/L", "port 'insulin'.*'mU/L'.*such as U/min"),
        ("mU/min", "drops/min", "'drops/min' is not a unit"),
        ("mmol/L", "mg/dL", "says mg/dL, but the FMU declares 'G' in mmol/L"),
        (', unit = "mU/min"', "", "declares no unit for 'u_sc'"),
        ('"h"', '"fortnight"', "time_unit.*not a unit of time"),
        ("time_unit", "timeunit", "Did you mean 'time_unit'"),
        ("time_unit", "version = 3\nnovelty", "version 3.*Upgrade"),
        ("[ports]", f'interface = "{ME}"\n[ports]', "does not offer model-exchange"),
    ],
)
def test_a_faulty_map_gives_one_clear_message(tmp_path, old, new, message):
    fmu = write_fmu(tmp_path, units=("", "", "mmol/L"))
    with pytest.raises(InputError, match=message):
        load_foreign_model(fmu, write_map(tmp_path, PORT_MAP.replace(old, new)))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no port 'insulin' or 'carbs' or 'plasmaGlucose'.*glucofmu inspect"),
        ({XML: None}, "is not an FMU"),
        ({XML: description()[:300]}, "faulty modelDescription.xml"),
        ({XML: description(interfaces=())}, "Export it as FMI 2 or 3"),
        ({XML: description().replace("?>", '?><!DOCTYPE a [<!ENTITY b "c">]>')}, "entities"),
        ({binary_name(): None}, "no binary for this platform.*none at all"),
        ({binary_name(): None, "sources/a.c": ""}, "fmpy compile strict.fmu"),
        (
            {binary_name(): None, "binaries/win32/strict.dll": "", "binaries/win64/strict.dll": ""},
            "no binary for this platform.*It has win32, win64",
        ),
    ],
)
def test_a_faulty_fmu_gives_one_clear_message(tmp_path, files, message):
    with pytest.raises(InputError, match=rf"strict\.fmu.*{message}"):
        load_foreign_model(write_fmu(tmp_path, files=files))


def test_a_cut_or_absent_file_gives_one_clear_message(tmp_path):
    fmu = write_fmu(tmp_path)
    fmu.write_bytes(fmu.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"strict\.fmu is not a readable zip"):
        load_foreign_model(fmu)
    with pytest.raises(InputError, match=r"absent\.fmu: No such file"):
        load_foreign_model(tmp_path / "absent.fmu")


def test_a_map_cannot_pass_off_a_rate_per_kilogram_as_a_whole_one(tmp_path):
    with pytest.raises(InputError, match="declares 'u_sc' in mU/kg/min, which does not measure"):
        load_foreign_model(write_fmu(tmp_path, units=("mU/kg/min", "", "")), write_map(tmp_path))


@pytest.mark.parametrize("declared", ["1", "milliunits_per_minute"])
def test_the_map_s_unit_stands_where_the_fmu_s_says_nothing(tmp_path, declared):
    model = load_foreign_model(write_fmu(tmp_path, units=(declared, "", "")), write_map(tmp_path))
    assert model.ports["insulin"].scale == pytest.approx(1000)


@pytest.mark.parametrize(("step_s", "fits"), [(300, False), (45, False), (60, True), (0.007, True)])
def test_a_fixed_internal_step_must_divide_a_minute(tmp_path, step_s, fits):
    fmu = write_fmu(tmp_path, 3, names=STANDARD, attributes=f'fixedInternalStepSize="{step_s}"')
    if fits:
        assert load_foreign_model(fmu).time_unit_s == 1
    else:
        with pytest.raises(InputError, match=f"fixed steps of {step_s} s.*divides a minute"):
            load_foreign_model(fmu)


def with_variable(folder, element):
    xml = description(3, names=STANDARD).replace("</ModelVariables>", f"{element}</ModelVariables>")
    return write_fmu(folder, 3, files={XML: xml})


def test_an_fmu_whose_clock_would_never_tick_is_refused(tmp_path):
    clock = '<Clock name="hourly" valueReference="99" causality="input" intervalDecimal="3600"'
    with pytest.raises(InputError, match="clock 'hourly', which would never tick"):
        load_foreign_model(with_variable(tmp_path, f'{clock} intervalVariability="constant"/>'))


@pytest.mark.parametrize(("kind", "limits"), [("UInt8", (0, 255)), ("Int16", (-32768, 32767))])
def test_a_small_integer_is_limited_to_what_its_type_holds(tmp_path, kind, limits):
    element = f'<{kind} name="n" valueReference="99" causality="parameter" start="1"/>'
    about = load_foreign_model(with_variable(tmp_path, element)).parameters["n"]
    assert (about.minimum, about.maximum) == limits


def test_an_alias_is_the_same_variable_as_its_original(tmp_path):
    xml = description(3).replace('dependencies=""', 'dependencies="1"')
    for name, alias in (("u_sc", "pump"), ("G", "sugar")):
        xml = re.sub(rf'(name="{name}"[^>]*)/>', rf'\1><Alias name="{alias}"/></Float64>', xml)
    fmu = write_fmu(tmp_path, 3, files={XML: xml})
    assert read_fmu(fmu).feedthrough == dict.fromkeys(("G", "sugar"), ("u_sc", "pump"))
    with pytest.raises(InputError, match="'pump' already serves insulin"):
        load_foreign_model(fmu, write_map(tmp_path, PORT_MAP.replace('"meal"', '"pump"')))
