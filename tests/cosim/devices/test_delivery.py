import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import glucofmu
from cosim.devices.catalog import Pump
from cosim.errors import InputError
from cosim.master.master import Master
from cosim.master.setup import Setup
from cosim.master.signals import Dose
from cosim.traces import ALL_SIGNALS, SIGNALS
from tests.cosim.loop import run, signals

HOUR = 1 / 24


def given_once(dose, **settings):
    trace = signals(lambda *_: dose, scenario="fasting", days=5 / 1440, **settings)
    return {name: values.item() for name, values in trace.items()}


@pytest.mark.parametrize(("asked", "given"), [(0.024, 0), (0.025, 0.05), (1.2674, 1.25), (99, 30)])
def test_a_pump_rounds_halves_up_and_keeps_its_limit(asked, given):
    step = given_once(Dose(asked, asked))
    assert (step["basal_u"] * 12, step["bolus_u"]) == pytest.approx((given, given))
    assert step["requested_insulin_u"] == pytest.approx(asked / 12 + asked)


@pytest.mark.parametrize(
    ("controller", "devices", "lost"),
    [
        ("basal-bolus", {}, "adult#002"),
        ("basal-bolus", {"pump": "t-slim-x2"}, None),
        ("mdi", {}, None),
        ("mdi", {"long_acting_pen": "long-acting-u200"}, "adult#002, adult#003"),
    ],
)
def test_a_basal_rate_that_its_device_rounds_away_is_named(
    tmp_path, caplog, controller, devices, lost
):
    table = glucofmu.load_cohort("adults").to_frame()[:3].assign(basal_u_h=[0.0, 0.024, 0.025])
    glucofmu.run(controllers=controller, cohort=table, days=0.1, out=tmp_path / "t", **devices)
    for text in (caplog.text, (tmp_path / "t" / "report.html").read_text()):
        assert re.findall(r"gives no insulin to (.*?)\. ", text)[:1] == [lost] * bool(lost)


def test_pens_round_to_their_steps_and_give_no_basal_rate():
    step = given_once(Dose(bolus_u=4.25, long_acting_u=12.5), therapy="pens")
    assert (step["bolus_u"], step["long_acting_u"]) == (4.5, 13)
    with pytest.raises(InputError, match="pens cannot"):
        given_once(Dose(1.0), therapy="pens")


@given(st.sampled_from(list(Pump.BUILT_IN)), st.floats(0, 100))
def test_a_dose_is_within_half_a_step_of_what_the_limit_allows(name, asked_u):
    pump = Pump.model_validate(name)
    given_u = given_once(Dose(bolus_u=asked_u), pump=name)["bolus_u"]
    assert abs(given_u - min(asked_u, pump.bolus_limit_u)) <= pump.bolus_step_u / 2 + 1e-9


@pytest.mark.parametrize("step_min", [1, 3, 5, 15])
def test_the_largest_rate_for_an_hour_gives_the_documented_units(step_min):
    trace = signals(lambda *_: Dose(1e6), days=HOUR, step_min=step_min)
    assert trace["basal_u"].sum() == pytest.approx(30)


def test_pulses_are_whole_and_add_up_to_the_rate():
    basal_u = signals(lambda *_: Dose(0.35), pump={"pulse_u": 0.05}, days=2 * HOUR)["basal_u"]
    assert set(basal_u.round(9).ravel()) == {0, 0.05}
    assert basal_u.sum() == pytest.approx(0.7)


def test_delivery_stops_when_the_reservoir_is_empty():
    trace = signals(lambda *_: Dose(6.0, 1.0), pump={"reservoir_u": 4.2}, days=HOUR)
    assert_allclose((trace["basal_u"] + trace["bolus_u"])[:4, 0], [1.5, 1.5, 1.2, 0], atol=1e-9)


@pytest.mark.parametrize(
    ("kind", "true_u", "reported_u"),
    [
        ("occlusion", 0, 1.2),
        ("empty-reservoir", 0, 0),
        ("over-delivery", 1.56, 1.2),
        ("under-delivery", 0.84, 1.2),
        ("lost-command", 0.1, 0.1),
    ],
)
def test_a_pump_fault_changes_what_arrives_and_only_some_are_reported(kind, true_u, reported_u):
    def dosing(_, observation):
        return Dose(1.2) if observation.minute < 10 else Dose(2.4, 1.0)

    fault = {"kind": kind, "minute": 10, "duration_min": 10}
    traces, seen = run(dosing, scenario={"faults": [fault]}, days=25 / 1440)
    true = (traces.signals["basal_u"] + traces.signals["bolus_u"])[:, 0]
    reported = [(o.delivered_basal_u + o.delivered_bolus_u).item() for o in seen[1:]]

    assert_allclose(true, [0.1, 0.1, true_u, true_u, 1.2], atol=1e-8)
    assert_allclose(reported, [0.1, 0.1, reported_u, reported_u, 1.2], atol=1e-8)


def test_an_occlusion_is_to_the_body_a_stopped_pump():
    blocked = {"faults": [{"kind": "occlusion", "minute": 0, "duration_min": 1440}]}
    stopped = signals(lambda *_: Dose(), scenario="fasting", days=0.25)["plasma_glucose_mg_dl"]
    assert_array_equal(signals(scenario=blocked, days=0.25)["plasma_glucose_mg_dl"], stopped)
    assert np.diff(stopped, axis=0).min() >= 0


def test_20_units_of_long_acting_insulin_act_for_a_day_and_20_of_rapid_do_not():
    def change_mg_dl(field):
        def dosing(profile, observation):
            return Dose(profile.basal_u_h, **{field: 20.0 * (observation.minute == 0)})

        glucose = signals(dosing, scenario="fasting", pump="ideal")["plasma_glucose_mg_dl"][:, 0]
        return glucose - glucose[0]

    slow, rapid = change_mg_dl("long_acting_u"), change_mg_dl("bolus_u")
    assert rapid[36] < slow[36] - 40
    assert slow[-1] < rapid[-1] - 20


def test_every_request_is_recorded_with_the_number_of_limits_that_cut_it():
    master = Master(Setup(model="hovorka").resolve(), np.zeros(3, int), np.arange(3))
    master.reset(0)
    # Omnipod: 30 U/h and 30 U. The pen: 80 U. The first patient's doses are only rounded.
    asked = np.array([[1.23, 36, 30], [0.52, 31, 30], [10.4, 100, 81], [50, 3001, 0]])
    master.advance(Dose(*asked))
    step = dict(zip(ALL_SIGNALS, master.samples[0].copy(), strict=False))

    assert step["requested_basal_u"] == pytest.approx(asked[0] / 12)
    for row, name in enumerate(Dose._fields[1:], start=1):
        assert step[f"requested_{name}"].tolist() == asked[row].tolist()
    assert step["long_acting_u"].tolist() == [10, 80, 80]
    assert step["limited_doses"].tolist() == [0, 4, 1]
    master.advance(Dose())
    assert not master.samples[0, len(SIGNALS) : len(ALL_SIGNALS)].any()
