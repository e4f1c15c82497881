import numpy as np
import pytest
from numpy.testing import assert_allclose

from cosim.cohorts.prior import population_prior
from cosim.fitting.candidates import Simulator, space_of
from cosim.fitting.history import history_of
from cosim.fitting.logbook import logbook_of
from cosim.fitting.problem import SIZE, Unknowns
from cosim.models.catalog import load_model


def test_a_refused_or_diverging_candidate_leaves_the_others_as_they_were(
    as_record, diary, tmp_path
):
    (path := tmp_path / "Tank.mo").write_text(
        "model Tank input Real insulin; input Real carbs; output Real plasmaGlucose; "
        "parameter Real growth = 0; Real x(start=100, fixed=true, nominal=100); "
        'initial equation assert(growth >= 0, "It shrinks"); '
        "equation 60*der(x) = carbs - insulin + growth*x^2; plasmaGlucose = x; end Tank;"
    )
    log = logbook_of(history_of(as_record(diary)))
    simulator, unknowns = Simulator(load_model(path), log), Unknowns(log, ())
    growth = np.array([0, 1, 0, -1, 0.0])
    values = np.outer(unknowns.kind == SIZE, [0, 0, 1, 0, -0.5])

    after_a_day = simulator.run({"growth": growth}, unknowns.days(values))[96]

    assert_allclose(after_a_day, 100 + 120 * np.array([1, np.nan, 2, np.nan, 0.5]) - 10 - 21.6)


def test_a_fit_searches_the_declared_population_given_the_weight(as_record, diary, tmp_path):
    (path := tmp_path / "Tank.mo").write_text("""model Tank
      input Real insulin, carbs; output Real plasmaGlucose(start=100, fixed=true);
      parameter Real weight = 70, SI = 2, F(max=1) = 0.9, known = 3;
    equation der(plasmaGlucose) = F*carbs/weight - SI*known*insulin;
      annotation(__GlucoFMU(population(
        weight(distribution="normal", sd=10),
        SI(distribution="lognormal", log_sd=0.5, correlation(weight=-0.6)),
        F(distribution="normal", sd=0.3, min=0.5))));
    end Tank;""")
    model = load_model(path)
    space = space_of(model, population_prior(model), history_of(as_record(diary)), weight_kg=90)
    values = space.values(np.array([[0, 0], [0, 1], [-99, 0], [99, 0]]))

    assert space.names == ("F", "SI")
    # At 2 SD of weight, the score of SI has a mean of -0.6 * 2 and an SD of sqrt(1 - 0.6**2).
    assert_allclose(values["SI"][:2], 2 * np.exp(0.5 * np.array([-1.2, -1.2 + 0.8])))
    assert values["F"][2:] == pytest.approx([0.5, 1])
    assert values["F"].max() <= 1
