from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal

from cosim.cohorts.catalog import load_cohort, load_patients
from cosim.cohorts.prior import population_prior
from cosim.cohorts.sampling import sample_cohort
from cosim.engines.choice import open_engine
from cosim.engines.protocol import inputs_at_rest
from cosim.errors import InputError
from cosim.models.catalog import BUILT_IN, load_model
from cosim.models.interface import INSULIN


@settings(max_examples=8)
@given(seed=st.integers(0, 2**40), few=st.integers(1, 70), more=st.integers(1, 70))
def test_a_larger_sample_only_adds_patients(uva, seed, few, more):
    small, large = (load_cohort(uva, f"sample:{n}", seed) for n in (few, few + more))
    assert_equal(asdict(large.take(np.arange(few))), asdict(small))


def test_that_holds_across_blocks_of_candidates_too(uva):
    small, large = (load_patients(uva, f"sample:{n}").parameters["Vmx"] for n in (2500, 5000))
    assert_equal(large[:2500], small)


def test_the_seed_chooses_the_patients_and_shared_parameters_do_not(uva):
    first = load_patients(uva, "sample:20", 1).parameters["Vmx"]
    assert not np.isin(first, load_patients(uva, "sample:20", 2).parameters["Vmx"]).any()
    resistant = load_patients(uva, "sample:20", 1, {"insulinResponse": 0.6})
    assert_equal(resistant.parameters["Vmx"], first)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_drawn_patient_starts_in_a_steady_state(name):
    engine = open_engine("auto", load_patients(load_model(name), "sample:64", seed=5))
    everyone = np.ones(64, dtype=bool)
    engine.reset(everyone)
    start_mg_dl = engine.glucose_mg_dl.copy()
    inputs = inputs_at_rest(720, 64)
    inputs[INSULIN] = engine.read("basalRate") / 60
    engine.advance(inputs, everyone)
    assert_allclose(engine.glucose_mg_dl, start_mg_dl, atol=1e-3)


def test_a_sample_has_the_centre_spread_and_correlations_of_its_source(uva):
    source, drawn = (load_patients(uva, spec).parameters for spec in ("all", "sample:4000"))
    for name in ("weight", "Vmx", "kp3", "kabs", "kmin", "ka2"):
        theirs, ours = np.log(source[name]), np.log(drawn[name])
        # Keeping within the source's range and to plausible patients narrows the spread a little.
        assert ours.mean() == pytest.approx(theirs.mean(), abs=0.25 * theirs.std())
        assert 0.7 < ours.std() / theirs.std() < 1.1
    theirs, ours = (np.corrcoef(np.log([p["weight"], p["age"]]))[0, 1] for p in (source, drawn))
    assert ours == pytest.approx(theirs, abs=0.15)


def test_a_sample_around_adults_holds_adults(uva):
    drawn = load_patients(uva, "sample:500:adults").parameters
    assert drawn["age"].min() >= 26
    assert drawn["weight"].min() >= 63


def test_patients_left_out_have_no_effect_on_a_sample(uva, monkeypatch):
    kept = load_cohort(uva).take(np.arange(0, 30, 3))
    expected = sample_cohort(uva, 10, around=kept)
    monkeypatch.setattr("cosim.cohorts.populations._table", None)
    anonymous = replace(kept, names=tuple("abcdefghij"))
    assert_equal(asdict(sample_cohort(uva, 10, around=anonymous)), asdict(expected))


def test_a_sample_around_one_patient_varies_near_that_patient(uva):
    weight_kg = load_patients(uva, "sample:200:child#008").parameters["weight"]
    assert np.median(weight_kg) == pytest.approx(23.73, rel=0.05)
    assert 1 < weight_kg.std() < 4


def test_sorensen_patients_are_even_over_the_published_fasting_range():
    drawn = load_patients(load_model("sorensen-t1d"), "sample:2000").parameters
    assert set(drawn) == {"fastingGlucose"}
    quartiles = np.percentile(drawn["fastingGlucose"], [0, 25, 50, 75, 100])
    assert_allclose(quartiles, np.linspace(106.74, 279.71, 5), atol=6)  # Three standard errors.


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_prior_is_positive_definite_and_within_the_models_limits(name):
    model = load_model(name)
    prior = population_prior(model)
    assert np.linalg.eigvalsh(prior.covariance).min() > 0
    assert ((prior.lower < prior.mean) & (prior.mean < prior.upper)).all()
    for parameter, low, high in zip(prior.names, prior.lower, prior.upper, strict=True):
        about = model.parameters[parameter]
        assert about.minimum * (1 - 1e-12) <= np.exp(low) < np.exp(high) <= about.maximum * 1.000001


def test_a_model_that_refuses_nearly_everyone_ends_the_draw(own_model):
    model = own_model("""model Picky
      input Real insulin; input Real carbs; output Real plasmaGlucose(start=120, fixed=true);
      parameter Real k = 2;
    initial equation assert(k > 100, "k is too small");
    equation der(plasmaGlucose) = k*(carbs - insulin); end Picky;""")
    with pytest.raises(InputError, match="Only 0 of"):
        load_patients(model, "sample:5")
