import tomllib

import pytest

from cosim.actions.inspection import inspect_model
from cosim.errors import InputError
from cosim.fmu.port_map import load_foreign_model
from glucofmu.cli import main
from tests.cosim.fmu.strict import binary_name, write_fmu, write_map


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["inspect", *map(str, arguments)])
    return stop.value.code


@pytest.mark.parametrize("names", [("u_sc", "meal", "G"), ("p", "q", "r"), ("a&quot;b", "q", "r")])
def test_declared_units_make_a_draft_that_runs_as_it_is(tmp_path, names):
    fmu = write_fmu(tmp_path, 3, names=names, units=("mU/min", "g/h", "mmol/L"), time_unit="h")
    model = load_foreign_model(fmu, write_map(tmp_path, inspect_model(fmu).draft_port_map))
    assert (model.ports["insulin"].scale, model.ports["carbs"].scale) == pytest.approx((1000, 60))
    assert (model.ports["plasmaGlucose"].variable, model.time_unit_s) == (names[2], 3600)


def test_a_draft_never_invents_a_unit(tmp_path):
    fmu = write_fmu(tmp_path)
    draft = inspect_model(fmu).draft_port_map
    assert tomllib.loads(draft)["ports"]["insulin"] == {"name": "u_sc", "unit": "?"}
    with pytest.raises(InputError, match=r"port 'insulin'.*such as U/min"):
        load_foreign_model(fmu, write_map(tmp_path, draft))


def test_an_fmu_for_another_platform_can_still_be_inspected(tmp_path):
    fmu = write_fmu(tmp_path, files={binary_name(): None, "binaries/win32/strict.dll": ""})
    inspection = inspect_model(fmu)
    assert inspection.facts["Platforms"] == "win32"
    assert [signal.name for signal in inspection.signals] == ["u_sc", "meal", "G"]


def test_the_command_lists_ports_and_parameters_of_a_built_in_model(capsys):
    assert run("uva-padova") == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["input", "insulin", "U/min"] in [line[:3] for line in lines]
    assert ["weight", "kg"] in [line[:3:2] for line in lines]


def test_the_command_saves_a_draft_and_never_overwrites_it(tmp_path, capsys):
    fmu, out = write_fmu(tmp_path), tmp_path / "ports.toml"
    assert run(fmu, "--out", out) == 0
    assert out.read_text().strip() in capsys.readouterr().out
    edited = write_map(tmp_path).read_text()
    assert run(fmu, "--out", out) == 2
    assert out.read_text() == edited
    assert run(fmu, "--ports", out) == 0
    assert "u_sc = 1000 x insulin in U/min" in capsys.readouterr().out


def test_the_settings_of_a_reproduction_are_not_shown_as_physiology():
    text = str(inspect_model("uva-padova"))
    assert ("Vmx" in text, "mealMemoryScale" in text, "startOffset" in text) == (True, False, False)
