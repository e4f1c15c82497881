import copy

import gymnasium
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from cosim.cohorts.habits import HABITS, TRAITS
from cosim.errors import InputError
from cosim.master.master import Master
from cosim.master.open_loop import simulate
from cosim.master.recorder import Recorder
from cosim.master.setup import Setup
from cosim.master.signals import Dose
from cosim.scenarios.catalog import load_scenario
from cosim.traces import ALL_SIGNALS
from tests.cosim.loop import on_basal, signals, with_boluses

OFF = {name: 0 for name in HABITS if TRAITS[name][0] == 0}
CLOCK = {"wake_hour": 7, "lunch_hour": 13, "dinner_hour": 19, "bed_hour": 23}
PLASMA = "plasma_glucose_mg_dl"


def live(dosing=with_boluses, *, rows=None, scenario={}, cohort="people:24", days=3, **others):  # noqa: B006
    """Return the signals, and as `seen` what the controller observed."""
    habits = {key: others.pop(key) for key in [*others] if key in HABITS}
    scenario = {"base": "free-living", "habits": habits} | scenario
    world = Setup(cohort=cohort, scenario=scenario, days=days, **others).resolve()
    rows = np.arange(len(world.cohort)) if rows is None else np.array(rows)
    with Master(world, rows, 0 * rows) as master:
        seen, recorder = [master.reset(world.setup.seed)], Recorder(master, ALL_SIGNALS)
        for _ in range(world.n_steps):
            seen.append(master.step(dosing(master.profile, seen[-1])))
            recorder.record()
    return {**recorder.take().signals, "seen": seen, "profile": master.profile}


def scaled(factor):
    return lambda profile, observation: Dose(factor * profile.basal_u_h)


def test_with_every_habit_off_people_rest_on_their_basal_rate():
    run = live(pump="ideal", **OFF)

    assert np.ptp(run[PLASMA], axis=0).max() < 0.01
    assert not any(run[name].any() for name in ("carbs_g", "bolus_u", "alarms", "set_changes"))


def test_glucose_follows_from_what_was_eaten_and_given_and_from_nothing_else():
    reactions = ("low_mg_dl", "low_checks_per_hour", "treatment_g", "high_mg_dl", "correction_size")
    habits = {name: value for name, value in OFF.items() if name not in reactions}
    drifts = lambda profile, seen: Dose(profile.basal_u_h * np.where(seen.minute < 600, 0.2, 2))  # noqa: E731
    run = live(drifts, cohort="people:3", days=1, **habits | {"high_checks_per_hour": 3})
    assert run["treatment_g"].any()
    assert run["correction_u"].any()

    minute = np.arange(1440)
    tables = [
        pd.DataFrame(
            {
                "patient": f"person#000{slot + 1}",
                "minute": minute,
                "insulin_u_min": run["basal_u"][:, slot].repeat(5) / 5
                + run["bolus_u"][:, slot].repeat(5) * (minute % 5 == 0),
                "carbs_g_min": 0.0,
                "fast_carbs_g_min": run["treatment_g"][:, slot].repeat(5) * (minute % 5 == 0),
            }
        )
        for slot in range(3)
    ]
    replayed = simulate(pd.concat(tables), cohort="people:3")[PLASMA].to_numpy()
    assert_allclose(replayed.reshape(3, -1).T, run[PLASMA], atol=0.02)


def test_regular_habits_give_exactly_the_meals_that_they_describe():
    meals = {"meal_g": 60, "breakfast_size": 0.5, "lunch_size": 0.75}
    run = live(cohort="people:2", days=2, **OFF | CLOCK | meals)

    minutes = 5 * np.flatnonzero(run["announced_carbs_g"][:, 1])
    assert minutes.tolist() == [day + at for day in (0, 1440) for at in (465, 780, 1140)]
    assert run["announced_carbs_g"][minutes // 5, 1].tolist() == [30, 45, 60] * 2
    assert_allclose(run["carbs_g"].sum(axis=0), 270)


def test_a_later_start_keeps_the_clock_times():
    habits = OFF | CLOCK | {"meal_g": 60, "breakfast_size": 1, "lunch_size": 1}
    run = live(cohort="people:1", days=1, scenario={"start": "12:00"}, **habits)

    assert (5 * np.flatnonzero(run["announced_carbs_g"])).tolist() == [60, 420, 1185]


def test_rates_and_shares_come_out_as_set():
    meals = {"meal_g": 40, "breakfast_size": 1, "lunch_size": 1, "missed_share": 0.25}
    run = live(
        cohort="people:200", days=5, **OFF | CLOCK | meals | {"snacks_per_day": 2, "snack_g": 5}
    )

    # Three standard errors of 3,000 meals, and of 2,000 snacks.
    assert run["announced_carbs_g"].sum() / (1000 * 120) == pytest.approx(0.75, abs=0.025)
    assert (run["carbs_g"].sum() / 1000 - 120) / 5 == pytest.approx(2, abs=0.13)


def test_arms_live_the_same_days_whatever_they_are_given():
    first, second = (
        live(with_boluses),
        live(
            lambda profile, seen: with_boluses(profile, seen)._replace(
                basal_u_h=1.3 * profile.basal_u_h
            )
        ),
    )

    assert second["treatment_g"].sum() > 1.2 * first["treatment_g"].sum()
    assert_array_equal(first["announced_carbs_g"], second["announced_carbs_g"])
    assert_allclose(*(run["carbs_g"] - run["treatment_g"] for run in (first, second)), atol=1e-9)


@settings(max_examples=4)
@given(st.lists(st.integers(0, 23), min_size=1, max_size=5), st.sampled_from([1, 2]))
def test_a_life_depends_on_neither_company_nor_the_length_of_the_run(rows, days):
    everyone, few = live(days=2), live(rows=rows, days=days)

    for name in (PLASMA, "carbs_g", "correction_u", "alarms"):
        assert_array_equal(few[name], everyone[name][: 288 * days, rows])


def test_a_finer_step_changes_no_decision():
    coarse, fine = (live(on_basal, step_min=step, days=1, sensor="ideal") for step in (5, 1))

    for name in ("carbs_g", "treatment_g", "correction_u", "set_changes"):
        assert_allclose(fine[name].reshape(288, 5, -1).sum(axis=1), coarse[name], atol=0.06)


def test_a_controller_learns_only_what_the_person_would_enter():
    run = live(scaled(1.2), meal_g=0, extra_meals_per_day=0, snacks_per_day=4)

    assert run["treatment_g"].any()
    assert run["carbs_g"].sum() > run["treatment_g"].sum()
    assert not any(seen.announced_carbs_g.any() for seen in run["seen"])
    # A pump's history has the person's boluses, but cannot know what an old site lost.
    assert run["correction_u"].any()
    assert_array_equal([seen.delivered_bolus_u for seen in run["seen"][1:]], run["correction_u"])
    assert run["bolus_u"].sum() < run["correction_u"].sum()


def test_a_therapy_that_needs_constant_juice_shows_it():
    usual, heavy = (
        live(),
        live(
            lambda profile, seen: with_boluses(profile, seen)._replace(
                basal_u_h=2 * profile.basal_u_h
            )
        ),
    )

    assert heavy["treatment_g"].sum() > 2 * usual["treatment_g"].sum()
    assert heavy["alarms"].sum() > usual["alarms"].sum()


def test_lows_are_noticed_less_in_sleep():
    run = live(scaled(1.5), cohort="people:100", irregularity_min=0, **CLOCK)

    hour = np.arange(len(run[PLASMA])) // 12 % 24
    is_mild = (run[PLASMA] > 55) & (run[PLASMA] < 68)
    night, day = ((run["treatment_g"][at][is_mild[at]] > 0).mean() for at in (hour < 6, hour > 9))
    assert night < day / 2


def test_symptoms_bring_treatment_when_the_sensor_is_silent():
    silent = {"faults": [{"minute": 0, "kind": "dropout", "duration_min": 2000}]}
    run = live(scaled(2.5), days=1, scenario=silent)

    assert not run["alarms"][1:].any()
    assert run[PLASMA][run["treatment_g"] > 0].max() < 65
    assert run[PLASMA].min() > 25


@pytest.mark.parametrize(("patience_min", "is_cleared"), [(150, True), (0, False)])
def test_a_blocked_set_is_changed_once_a_high_does_not_answer(patience_min, is_cleared):
    blocked = {"faults": [{"minute": 420, "kind": "occlusion", "duration_min": 1500}]}
    habits = {"set_days": 0, "set_failures_per_week": 0, "set_patience_min": patience_min}
    run = live(days=2, scenario=blocked, **habits)

    assert not run["basal_u"][90:100].any()
    flows = run["basal_u"][370] > 0
    assert flows.mean() > 0.9 if is_cleared else not flows.any()
    assert (run["set_changes"][:370].any(axis=0) >= flows).all()


def test_a_site_ages_until_its_set_is_changed_by_day():
    run = live(
        on_basal, days=9, pump="ideal", **OFF | CLOCK | {"set_days": 3, "site_loss_per_day": 0.05}
    )

    arrives = run["basal_u"] / (run["profile"].basal_u_h / 12)
    when, who = np.nonzero(run["set_changes"])
    assert set(run["set_changes"].sum(axis=0)) <= {2, 3}
    assert ((when % 288 >= 84) & (when % 288 <= 276)).all()
    assert_allclose(arrives[when, who], 1)
    assert_allclose(arrives[when - 1, who], 0.9, atol=0.02)


def test_a_new_set_comes_with_a_full_reservoir():
    run = live(days=9, cohort="people:4", pump={"reservoir_u": 300}, set_days=2)

    assert (run["basal_u"][-288:].sum(axis=0) > 0).all()


def test_people_on_pens_correct_in_the_pens_steps_and_wear_no_set():
    def injects(profile, seen):
        long_acting_u = 24 * profile.basal_u_h * (seen.minute % 1440 == 0)
        return Dose(0, seen.announced_carbs_g / profile.carb_ratio_g_u, long_acting_u)

    run = live(injects, therapy="pens", pen="whole-unit")

    assert run["correction_u"].any()
    assert not (run["correction_u"] % 1).any()
    assert not run["set_changes"].any()


def test_every_habit_changes_a_life():
    limits = {name: TRAITS[name] for name in HABITS}
    changes = [
        {name: x} for name, (low, high) in limits.items() for x in (low, 0.6 * low + 0.4 * high)
    ]
    world = Setup(cohort="people:12", scenario="free-living", days=3).resolve()
    lives = [load_scenario({"habits": habits}) for habits in changes for _ in range(12)]
    people = np.tile(np.arange(12), len(changes))

    with Master(world, people, 0 * people, lives) as master:
        seen, total = master.reset(0), 0
        for _ in range(world.n_steps):
            seen = master.step(with_boluses(master.profile, seen))
            total += master.engine.glucose_mg_dl[0]

    at_ends = total.reshape(len(limits), 2, 12)
    assert [
        name for name, ends in zip(limits, at_ends, strict=True) if (ends[0] == ends[1]).all()
    ] == []


def test_both_engines_live_the_same_day():
    fast, real = (live(cohort="people:2", days=1, engine=engine) for engine in ("lockstep", "fmpy"))

    assert_allclose(fast[PLASMA], real[PLASMA], atol=0.1)


@pytest.mark.parametrize(("model", "cohort"), [("uva-padova", "adults"), ("hovorka", "people:10")])
def test_other_patients_and_models_can_live_freely(model, cohort):
    run = live(model=model, cohort=cohort, days=2)

    assert 120 < run["carbs_g"].sum(axis=0).mean() / 2 < 400
    assert 100 < np.nanmean(run[PLASMA]) < 200


def test_a_model_without_the_ports_is_told_which_habits_to_switch_off(tmp_path):
    (path := tmp_path / "Plain.mo").write_text(
        """model Plain
          extends GlucoFMU.Interfaces.PartialPatient(basalRate=1);
          Real G(start=120, fixed=true);
        equation
          60*der(G) = (120 - G)/200 + 3*carbs - 30*(insulin - 1/60);
          plasmaGlucose = G;
          interstitialGlucose = G;
        end Plain;"""
    )
    with pytest.raises(InputError, match="habits to 0: ") as refusal:
        live(model=str(path), cohort=None)

    named = str(refusal.value).rpartition("0: ")[2].rstrip(".").split(", ")
    assert live(model=str(path), cohort=None, **dict.fromkeys(named, 0))["carbs_g"].any()


def test_a_copy_of_an_environment_lives_on_as_the_original_does():
    env = gymnasium.make_vec(
        "cosim:Glucose-v0", 8, cohort="people:8", scenario="free-living", days=1
    )
    env.reset(seed=3)
    action = np.ones(env.action_space.shape)
    for _ in range(200):
        env.step(action)
    twin = copy.deepcopy(env)

    for _ in range(200):  # Past the end of the episode.
        assert_array_equal(env.step(action)[1], twin.step(action)[1])


def test_a_new_set_ends_an_empty_reservoir():
    fault = {"kind": "empty-reservoir", "minute": 600, "duration_min": 1440}
    run = live(scenario={"faults": [fault]}, days=2)

    during = slice(600 // 5 + 1, (600 + 1440) // 5)
    has_changed = run["set_changes"][during].cumsum(axis=0) > 0
    assert has_changed[-1].any()
    assert_array_equal(run["basal_u"][during] > 0, has_changed & ~np.isnan(run[PLASMA][during]))


def test_all_meals_is_refused_where_people_choose_their_meals():
    with pytest.raises(InputError, match="missed_share"):
        load_scenario({"base": "free-living", "all_meals": {"announced": False}})


def test_a_persons_days_do_not_depend_on_when_the_run_ends():
    short, long = (
        signals(with_boluses, scenario="free-living", days=days, repeats=8) for days in (1, 2)
    )
    for name, values in short.items():
        assert_array_equal(values, long[name][: len(values)], name)
