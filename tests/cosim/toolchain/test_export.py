import zipfile
from contextlib import closing

import numpy as np
import pytest
from fmpy import read_model_description, simulate_fmu

from cosim.actions.standalone import export_fmu
from cosim.engines.fmu.engine import open_reference_engine
from cosim.engines.protocol import Patients
from cosim.errors import InputError
from cosim.models.catalog import load_model
from tests.cosim.engines.lockstep.small import after


def test_a_patients_fmu_rests_at_that_patients_glucose_with_nothing_set(tmp_path):
    fmu = str(export_fmu("uva-padova", patient="child#001", out=tmp_path / "child.fmu"))

    # Weight, basal rate and fasting glucose of child#001 in simglucose.
    variables = {v.name: v for v in read_model_description(fmu).modelVariables}
    assert float(variables["weight"].start) == pytest.approx(34.556, abs=0.001)
    assert (variables["weight"].unit, variables["weight"].causality) == ("kg", "parameter")
    assert variables["plasmaGlucose"].description
    run = simulate_fmu(fmu, stop_time=43200, start_values={"insulin": 0.3947 / 60})
    assert run["plasmaGlucose"] == pytest.approx(141.20, abs=0.1)
    note = zipfile.ZipFile(fmu).read("documentation/patient.txt").decode()
    assert "Jinyu Xie" in note
    assert "carb_ratio_g_u = 25" in note


def test_a_patient_of_a_file_keeps_an_odd_name_as_text(tmp_path):
    name = "Zoë); end X; // é"
    table = tmp_path / "mine.csv"
    table.write_text(f"patient,p1\nother,0.003\n{name},0.005\n", encoding="utf-8")
    fmu = export_fmu("bergman", patient=name, cohort=str(table))
    starts = {v.name: v.start for v in read_model_description(str(fmu)).modelVariables}
    assert float(starts["p1"]) == 0.005
    assert name in zipfile.ZipFile(fmu).read("documentation/patient.txt").decode()


TYPED = """model Typed
  type Kind = enumeration(lean, stout);
  input Real insulin;
  input Real carbs;
  output Real plasmaGlucose(start=120, fixed=true);
  parameter Boolean fast = false;
  parameter Integer n = 2;
  parameter Kind kind = Kind.lean;
  parameter Real k[2] = {3, 40};
equation
  60*der(plasmaGlucose) = (if fast then n else Integer(kind))*(k[1]*carbs - k[2]*insulin);
end Typed;
"""


def export_typed(folder, row):
    (folder / "Typed.mo").write_text(TYPED)
    header = "patient,fast,n,k[2],basal_u_h,carb_ratio_g_u,correction_mg_dl_u"
    (folder / "typed.csv").write_text(f"{header}\nann,{row},1,10,40\n")
    return export_fmu(folder / "Typed.mo", patient="ann", cohort=str(folder / "typed.csv"))


def test_a_patient_may_set_a_boolean_an_integer_and_one_item_of_a_vector(tmp_path):
    fmu = export_typed(tmp_path, "1,3,55.5")
    starts = {v.name: v.start for v in read_model_description(str(fmu)).modelVariables}
    assert starts["fast"] == "true"
    assert [float(starts[name]) for name in ("n", "k[1]", "k[2]")] == [3, 3, 55.5]


def test_another_file_is_never_overwritten_but_the_same_fmu_may_be_there(decay, tmp_path):
    out = tmp_path / "decay.fmu"
    assert export_fmu(decay, out=out) == export_fmu(decay, out=out)
    out.write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        export_fmu(decay, out=out)
    assert out.read_text() == "mine"


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        ("uva-padov", {}, "Did you mean 'uva-padova'"),
        ("uva-padova", {"patient": "adult#01"}, "Did you mean 'adult#0"),
        ("uva-padova", {"patient": "adults"}, "does not name one patient"),
        ("uva-padova", {"cohort": "adults"}, "--patient"),
        ("uva-padova", {"class_name": "Mvp"}, "--class"),
        ("missing.mo", {}, r"no Modelica file missing\.mo"),
    ],
)
def test_a_wrong_request_is_refused_before_any_build(model, options, expected, empty_cache):
    with pytest.raises(InputError, match=expected):
        export_fmu(model, **options)


def test_an_output_that_starts_at_rest_runs_as_model_exchange(tmp_path):
    (path := tmp_path / "Resting.mo").write_text(
        "model Resting input Real insulin, carbs; output Real plasmaGlucose(start=1);"
        "initial equation der(plasmaGlucose) = 0;"
        "equation 60*der(plasmaGlucose) = 120 + carbs - plasmaGlucose; end Resting;"
    )
    with closing(open_reference_engine(Patients(load_model(path), ("a",), {}))) as engine:
        engine.reset(np.ones(1, dtype=bool))
        assert after(engine, 1, carbs=10) == pytest.approx(130 - 10 / np.e)
