import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cosim.cohorts.catalog import cohort_names, describe_cohort, load_cohort, summarise_cohort
from cosim.cohorts.named_rows import row_named
from cosim.cohorts.populations import TABLES_DIR, population_of
from cosim.errors import InputError
from cosim.master.setup import Setup
from cosim.models.catalog import BUILT_IN, load_model


def test_the_public_patients_have_their_published_therapy(uva):
    cohort = load_cohort(uva, "adolescent#001, Adult#001,adult#005,child#001")
    assert cohort.names == ("adolescent#001", "adult#001", "adult#005", "child#001")
    # simglucose: u2ss * BW / 100, and CR from Quest.csv.
    assert_allclose(cohort.profile.basal_u_h, [0.8361, 1.2674, 1.1798, 0.3947], atol=5e-5)
    assert_array_equal(cohort.profile.carb_ratio_g_u, [12, 10, 5, 25])


def test_the_age_groups_make_up_the_default_cohort_and_nobody_comes_twice(uva):
    everyone = load_cohort(uva).names
    assert len(everyone) == 30
    assert load_cohort(uva, "adolescents,adults,adult#003,children").names == everyone


def test_kanderians_basal_rates_hold_120_mg_dl():
    expected = [1.3210, 0.4943, 0.6381, 2.3517, 0.3010, 0.3438, 0.9229, 0.9538, 0.8600, 0.5277]
    assert_allclose(load_cohort(load_model("mvp")).profile.basal_u_h, expected, atol=5e-5)


def test_hovorkas_subjects_have_the_basal_rates_of_an_independent_solution():
    cohort = load_cohort(load_model("hovorka"), "nominal,hovorka-2004,hovorka-2002")
    expected = [0.7964, 0.3768, 0.2969, 0.7252, 0.2162, 0.3760, 0.3073, 0.5996]
    assert_allclose(cohort.profile.basal_u_h, expected, atol=5e-5)


def test_injection_adults_need_half_their_daily_dose_as_basal_and_start_without_insulin(uva):
    cohort = load_cohort(uva, "mdi-adults")
    assert_allclose(24 * cohort.profile.basal_u_h, cohort.profile.daily_dose_u / 2)
    assert_allclose(cohort.profile.carb_ratio_g_u * cohort.profile.daily_dose_u, 450)
    assert not cohort.parameters["startInsulin"].any()


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_parameter_set_states_source_unit_and_licence(name):
    """https://github.com/jxx123/simglucose/issues/26"""
    model = load_model(name)
    assert {*population_of(model).sets, "sample:N"} == {
        n for n in cohort_names(model) if "people" not in n
    }
    for spec, about in population_of(model).sets.items():
        cohort = load_cohort(model, spec)
        text = describe_cohort(model, cohort)
        assert f"Source: {about.source}" in text
        assert f"Licence: {about.licence}" in text
        table = summarise_cohort(model, cohort)
        assert np.isfinite(table["median"]).all()
        assert (table["unit"].drop("age", errors="ignore") != "").all()
    assert "Jinyu Xie" in (TABLES_DIR / "LICENSE.simglucose").read_text()


def test_a_parameter_for_everyone_moves_basal_and_weight_but_not_published_ratios(uva):
    profile = load_cohort(uva, "adult#001", parameters={"fastingGlucose": 100}).profile
    assert profile.basal_u_h[0] == pytest.approx(1.6245, abs=1e-4)  # From an independent root.
    assert profile.carb_ratio_g_u[0] == 10
    assert load_cohort(uva, "adults", parameters={"weight": 50}).profile.weight_kg[3] == 50


def test_changing_a_loaded_cohort_does_not_change_the_next(uva):
    load_cohort(uva).parameters["weight"][:] = 0
    assert load_cohort(uva).parameters["weight"].min() > 20


def test_a_users_model_takes_our_patients_but_keeps_its_own_changes(uva, own_model):
    model = own_model(
        "model Slow extends GlucoFMU.Patients.UvaPadova(kabs=0.01, final kmin=0.002); end Slow;"
    )
    assert load_cohort(model).names == ("nominal",)
    for spec in ("adults", "sample:3"):
        assert not {"kabs", "kmin"} & set(load_cohort(model, spec).parameters)
    ours, theirs = load_cohort(uva, "adults"), load_cohort(model, "adults")
    assert_array_equal(theirs.parameters["Vmx"], ours.parameters["Vmx"])


@pytest.mark.parametrize(
    ("spec", "parameters", "expected"),
    [
        ("adult", {}, "Did you mean 'adults'"),
        ("adults,child#011", {}, "no cohort or patient 'child#011'"),
        ("", {}, "no cohort or patient"),
        ("sample:many", {}, "whole number"),
        ("sample:-5", {}, "whole number"),
        ("sample:0", {}, "1 to 1,000,000"),
        ("sample:2000000", {}, "1 to 1,000,000"),
        ("missing.csv", {}, r"missing\.csv"),
        ("adults", {"Vmax": 1}, "Did you mean 'Vmx'"),
        ("adults", {"weight": float("nan")}, "from 10 to 250 kg"),
        ("adults", {"EGPb": 1}, "adult#001.*No basal point"),
    ],
)
def test_a_wrong_choice_names_the_remedy(uva, spec, parameters, expected):
    with pytest.raises(InputError, match=expected):
        load_cohort(uva, spec, parameters=parameters)


def test_a_list_of_cohorts_holds_them_all_or_is_refused():
    model = load_model("uva-padova")
    both = load_cohort(model, ["adults", "children"])
    assert [name[:5] for name in both.names] == ["adult"] * 10 + ["child"] * 10
    assert Setup(cohort=["adults", "children"]).resolve().cohort.names == both.names
    for mixed in (["sample:3:adults", "children"], ["adults", "mine.csv"]):
        with pytest.raises(InputError, match="cannot be combined"):
            load_cohort(model, mixed)


def test_a_cohort_prints_one_line_and_becomes_a_frame():
    cohort = load_cohort(load_model("uva-padova"), "adults")
    assert repr(cohort) == "<Cohort of 10 patients: adult#001, adult#002, adult#003, ...>"
    frame = cohort.to_frame()
    assert frame.loc["adult#001", ["weight_kg", "weight"]].tolist() == [102.32] * 2
    assert tuple(frame.index) == cohort.names


def test_a_name_is_found_in_any_case_but_never_guessed_between_two():
    names = ("Anna", "anna", "Bo")
    assert [row_named(name, names) for name in ("anna", "Anna", " BO ")] == [1, 0, 2]
    with pytest.raises(InputError, match="does not name one patient"):
        row_named("ANNA", names)
