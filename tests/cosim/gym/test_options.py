import copy
from itertools import count

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from cosim.errors import InputError
from cosim.gym.decisions import Decisions
from cosim.gym.features import FEATURES, probe

ID = "cosim:Glucose-v0"
MEAL = {"meals": [{"minute": 30, "carbs_g": 60}]}
STUCK = {"base": "random-meals", "faults": [{"kind": "stuck", "minute": 60, "duration_min": 200}]}
PENS = {"therapy": "pens", "actions": "relative_bolus"}
CALLS = count()


def play(envs, actions, seed=0):
    """Return observations, with the start's first, and the other results of each step."""
    first = envs.reset(seed=seed)[0]
    steps = [envs.step(np.broadcast_to(action, envs.action_space.shape)) for action in actions]
    observations, *rest = zip(*steps, strict=True)
    return np.array([first, *observations]), *map(np.array, rest)


def test_what_is_on_board_follows_two_equal_stages():
    names = ["insulin_on_board_u", "carbs_on_board_g"]
    options = {"scenario": MEAL, "pump": "ideal", "actions": ["basal_u_h", "bolus_u"]}
    envs = gymnasium.make_vec(ID, 1, cohort="adult#001", observations=names, **options)
    basal_u_h = envs.profile.basal_u_h[0]
    seen = play(envs, [[basal_u_h, 4.0]] + [[basal_u_h, 0.0]] * 47)[0][:, 0]
    minute = 5 * np.arange(49)
    assert_allclose(seen[1:, 0], (4 * (1 + minute / 55) * np.exp(-minute / 55))[1:], rtol=1e-5)
    since = minute - 30
    assert_allclose(
        seen[:, 1], (since >= 0) * 60 * (1 + since / 40) * np.exp(-since / 40), rtol=1e-5
    )


def test_a_history_holds_the_last_values_oldest_first():
    names = ["cgm_mg_dl", "insulin_u[3]", "cgm_mg_dl[4]"]
    seen = play(gymnasium.make_vec(ID, 1, observations=names), [0.6, 1.2, 2.4, 0, 0])[0][:, 0]
    assert_allclose(seen[2, 1:4], [0, 0.05, 0.1])
    assert_array_equal(seen[1, 4:], seen[[0, 0, 0, 1], 0])
    assert_array_equal(seen[5, 4:], seen[2:, 0])


def own(seen):
    return seen.history("cgm_mg_dl", 3) / 100, seen.insulin_on_board_u / seen.weight_kg


def test_a_function_sees_the_named_observations():
    names = [own, "cgm_mg_dl[3]", "insulin_on_board_u", "weight_kg"]
    seen = play(gymnasium.make_vec(ID, 2, observations=names), [3.0] * 6)[0][-1]
    assert_allclose(seen[:, :4], np.c_[seen[:, 4:7] / 100, seen[:, 7] / seen[:, 8]], rtol=1e-6)


STATEFUL = [
    {"observations": [own, "averages", "announced_carbs_g[2]", "carbs_on_board_g"]},
    {"observations": {"carbs_min": [30]}, "actions": "rate", "guard": True, "safety": True},
    {"observations": "meals", "guard": True, **PENS},
    {"observations": "jaloli-cescon", **PENS},
]


@pytest.mark.parametrize("options", STATEFUL)
def test_a_slot_that_restarts_alone_keeps_nothing_and_disturbs_nobody(options):
    def make():
        envs = gymnasium.make_vec(ID, 2, scenario=STUCK, true_state=True, **options)
        envs.reset(seed=1)
        return envs

    def run(envs, steps):
        rows = [envs.step(np.full((2, 1), 0.1)) for _ in range(steps)]
        return np.array([np.c_[row[0], row[4]["true_state"]] for row in rows])

    expected, envs = run(make(), 100), make()
    run(envs, 31)
    envs.reset(seed=1, options={"reset_mask": np.array([True, False])})
    twin, after = copy.deepcopy(envs), run(envs, 69)
    assert_array_equal(after[:, 0], expected[:69, 0])
    assert_array_equal(after[:, 1], expected[31:, 1])
    assert_array_equal(run(twin, 69), after)


def test_the_guard_stops_extra_insulin_on_a_stuck_reading():
    options = {
        "cohort": "adult#001",
        "scenario": STUCK,
        "observations": ["insulin_u", "cgm_missed"],
    }
    plain, guarded = (
        play(gymnasium.make_vec(ID, 1, guard=guard, **options), [2.4] * 30)[0][-1, 0]
        for guard in (False, True)
    )
    assert_allclose([plain, guarded], [[0.2, 0], [0, 1]])


@settings(max_examples=15, deadline=None)
@given(st.lists(st.floats(-3, 3), min_size=1, max_size=20))
def test_normalised_observations_stay_within_one(normalized, actions):
    assert normalized.single_action_space == gymnasium.spaces.Box(-1, 1, (3,))
    assert np.abs(play(normalized, actions)[0]).max() <= 1


@pytest.fixture(scope="module")
def normalized():
    options = {"observations": list(FEATURES), "actions": ["basal_u_h", "bolus_u", "carbs_g"]}
    return gymnasium.make_vec("cosim:GlucoseNormalized-v0", 30, **options)


def test_the_normalised_rate_is_relative_to_each_patients_basal():
    envs = gymnasium.make_vec("cosim:GlucoseNormalized-v0", 30, pump="ideal")
    for action, factor in ((-1.0, 0), (0.0, 1), (1.0, 10)):
        play(envs, [action])
        assert_allclose(envs.master.request[0], factor * envs.profile.basal_u_h)


@pytest.mark.parametrize("model", ["uva-padova", "bergman"])
def test_carbohydrate_as_an_action_is_eaten_once_like_a_scenarios(model):
    options = {"model": model, "actions": ["basal_u_h", "carbs_g"], "sensor": "ideal"}
    envs = gymnasium.make_vec(ID, 1, scenario="fasting", step_min=15, **options)
    kind = "fast_carbs_g" if "fastCarbs" in envs.world.model.ports else "carbs_g"
    meal = {"meals": [{"minute": 15, kind: 20}], "eating_g_min": 100}
    served = gymnasium.make_vec(ID, 1, scenario=meal, step_min=15, **options)
    eaten = play(envs, [[1, 0], [1, 20]] + [[1, 0]] * 8)[0][:, 0, 0]
    assert_allclose(eaten, play(served, [[1, 0]] * 10)[0][:, 0, 0], rtol=1e-5)
    assert eaten.max() > eaten[0] + 10


def test_the_cost_counts_lows_and_every_step_that_a_failure_cuts_off():
    envs = gymnasium.make_vec(ID, 1, cohort="child#001", cost_below_mg_dl=54)
    _, _, terminated, _, infos = play(envs, [30.0] * 100)
    last = terminated.argmax()
    plasma, cost = (np.ravel([i[key] for i in infos]) for key in ("plasma_glucose_mg_dl", "cost"))
    assert_array_equal(cost[:last], plasma[:last] < 54)
    assert (cost[:last].any(), cost[last], cost[last + 1]) == (True, 288 - last, 0)


def test_each_episode_draws_from_the_lists_and_a_seed_repeats_the_draws():
    draw = {
        "patient": ["adult#002", "child#005"],
        "start_mg_dl": [90, 200],
        "scenario": [{"start": "06:00"}, {"start": "18:00"}],
        "profile_error": {"carb_ratio_g_u": [0.5, 2]},
    }
    env = gymnasium.make(ID, draw=draw, observations=["minute_of_day", "carb_ratio_g_u"]).unwrapped
    true_g_u = env.world.cohort.to_frame()["carb_ratio_g_u"]

    def start(seed):
        (clock, ratio), info = env.reset(seed=seed)
        error = ratio / true_g_u[env.patient_name]
        return env.patient_name, round(info["plasma_glucose_mg_dl"]), clock, round(error, 3)

    first, again = ([start(seed) for seed in [3] + [None] * 11] for _ in range(2))
    assert first == again
    drawn = [set(column) for column in zip(*first, strict=True)]
    assert drawn == [{*draw["patient"]}, {90, 200}, {360, 1080}, {0.5, 2}]


def test_a_drawn_start_allows_for_the_scenarios_parameters():
    options = {"cohort": "adults", "scenario": "mdi-c", "days": 1, "draw": {"start_mg_dl": 300}}
    start_mg_dl = gymnasium.make_vec(ID, 10, **options).reset(seed=0)[1]["plasma_glucose_mg_dl"]
    assert 150 < start_mg_dl.min() < start_mg_dl.max() <= 300.1


def test_errors_in_a_profile_have_the_stated_spread_and_twins_share_them():
    draw = {"profile_error": {"basal_u_h": 0.2}}
    envs = gymnasium.make_vec(ID, 4000, cohort="adult#001", draw=draw, twins=2, days=0.1)
    errors = np.log(envs.profile.basal_u_h / envs.world.cohort.profile.basal_u_h)
    assert errors.std() == pytest.approx(0.2, rel=0.06)
    assert_array_equal(errors[::2], errors[1::2])


def test_a_start_that_is_drawn_moves_a_persons_day_with_it():
    options = {"cohort": "adult#001", "observations": ["minute_of_day", "announced_carbs_g"]}
    envs = gymnasium.make_vec(
        ID, 32, scenario="free-living", days=2, draw={"start_spread_min": 720}, **options
    )
    seen = play(envs, [1.2] * 575)[0]
    hours = seen[..., 0][seen[..., 1] > 0] / 60
    assert len(np.unique(seen[0, :, 0])) > 16
    assert np.mean((hours > 2) & (hours < 6)) < 0.04  # Even over the clock, it would be a sixth.


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_no_patient_is_replaced_in_the_middle_of_an_episode(mode):
    envs = gymnasium.make_vec(ID, 4, draw={"patient": True}, days=0.25, autoreset_mode=mode)
    envs.reset(seed=0)
    names, failures, ended = [envs.patient_names], 0, np.zeros(4, bool)
    for step in range(230):
        if step == 100:
            snapshot = envs.snapshot()
        _, _, terminated, truncated, _ = envs.step([30, 30, 0.5, 0.5])
        if envs.patient_names != names[-1]:
            assert (ended if mode == "NextStep" else terminated | truncated).all()
            names.append(envs.patient_names)
        failures, ended = failures + terminated.sum(), terminated | truncated
    assert (len(names), failures > 0) == (4, True)
    envs.restore(snapshot)
    assert envs.patient_names == names[1]


def test_draws_go_on_when_the_user_resets_each_slot_as_it_ends():
    draw = {"profile_error": 0.2}
    envs = gymnasium.make_vec(ID, 2, draw=draw, days=0.25, autoreset_mode="Disabled")
    envs.reset(seed=0)
    drawn, failures = set(), 0
    for _ in range(3 * 72):
        drawn.add(envs.profile.basal_u_h[1])
        _, _, terminated, truncated, _ = envs.step([30, 0.5])
        failures += terminated[0]
        if (ended := terminated | truncated).any():
            envs.reset(options={"reset_mask": ended})
    assert (len(drawn), failures >= 3) == (3, True)


def test_a_draw_of_other_things_keeps_each_patients_meals_and_noise():
    plain, drawn = (
        play(gymnasium.make_vec(ID, 4, cohort="adult#001,adult#002", **options), [1.0] * 120)[0]
        for options in ({}, {"draw": {"profile_error": 0.2}})
    )
    assert_array_equal(drawn, plain)


@pytest.mark.parametrize("kind", ["reward", "cost"])
def test_a_users_reward_or_cost_must_be_a_number_for_each_patient(kind):
    with pytest.raises(InputError, match=f"{kind} function must return a number for each"):
        play(gymnasium.make_vec(ID, 2, **{kind: lambda plasma, _: plasma.mean()}), [1.0])
    on_readings = gymnasium.make_vec(ID, 2, **{kind: lambda _, seen: seen.cgm_mg_dl})
    with pytest.raises(InputError, match=f"{kind} function returned NaN"):
        play(on_readings, [30.0] * 100)

    def of_the_living(plasma, _):  # A slot that waits for its reset earns nothing anyway.
        return np.where(envs.master.active | (len(ends) == 0), plasma, np.nan)

    ends = []
    envs = gymnasium.make_vec(
        ID, 2, autoreset_mode="Disabled", wait_for_reset=True, **{kind: of_the_living}
    )
    envs.reset(seed=0)
    while len(ends) < 2:
        _, rewards, terminated, _, info = envs.step([30, 1])
        ends += [(rewards[0], info["cost"][0])] if terminated[0] else []
    assert ends[1] == (0, 0)


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("cgm_mg_dl", lambda x: x.clip(54, None)),
        ("cgm_mg_dl", lambda x: x.clip(None, 400)),
        ("minute_of_day", lambda x: x * (x < 23 * 60)),
        ("insulin_on_board_u", lambda x: x.clip(0, None)),
        ("insulin_on_board_u", lambda x: x.clip(None, 15)),
        ("announced_carbs_g", lambda x: np.where(x == 0, -1, x)),
        ("weight_kg", lambda x: x.clip(30, None)),
    ],
)
def test_a_fingerprint_shows_an_edit_at_the_edge_of_real_values(name, edit):
    before = probe(lambda seen: getattr(seen, name)).fingerprint
    assert probe(lambda seen: seen.history(name, 9)[:, -1]).fingerprint == before
    assert probe(lambda seen: edit(getattr(seen, name))).fingerprint != pytest.approx(before, 1e-3)


def test_transitions_between_decisions_lose_no_reward():
    envs = Decisions(gymnasium.make_vec(ID, 1, observations="meals", days=2, **PENS), 1e12)
    _, rewards, *_, infos = play(envs, [0.0] * 575)
    decisions = np.flatnonzero([info["decides"][0] for info in infos]) + 1
    assert len(decisions) >= 6
    assert_allclose(envs.take().rewards, np.add.reduceat(rewards[:, 0], decisions)[:-1], rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observations": "insulin_on_bord_u"}, "mean 'insulin_on_board_u'"),
        ({"observations": "cgm_mg_dl[0]"}, "1 to 2,016"),
        ({"observations": {"past_hour": 1}}, "mean 'past_hours'"),
        ({"observations": lambda seen: 1.0}, "a row for each patient"),
        ({"observations": lambda seen: seen.cgm_mg_dl * np.nan}, "NaN"),
        ({"observations": lambda seen: seen.cgm_mg_dl - seen.cgm_mg_dl.mean()}, "each row alone"),
        ({"observations": lambda seen: seen.cgm_mg_dl + next(CALLS)}, "no state"),
        ({"observations": "meals"}, "go together"),
        ({"observations": "meals", "actions": "relative_bolus"}, "pens"),
        ({"actions": {"level": 3}}, "mean 'levels'"),
        ({"reward": "smoth"}, "mean 'smooth'"),
        ({"reward": "lopez-palau"}, "needs the observations"),
        ({"draw": {"patient": "adult#99"}}, "no patient"),
        ({"draw": {"patient": []}}, "list is empty"),
        (
            {"draw": {"start_mg_dl": 90}, "scenario": {"parameters": {"fastingGlucose": 150}}},
            "sets",
        ),
        ({"draw": {"start_mg_dl": 7}}, "start_mg_dl"),
        ({"draw": {"profile_error": {"basal": 0.1}}}, "no 'basal'"),
        ({"twins": 3}, "multiple of twins"),
        ({"wait_for_reset": True}, "Disabled"),
    ],
)
def test_a_faulty_option_is_named_with_its_remedy(options, message):
    with pytest.raises(InputError, match=message):
        gymnasium.make_vec(ID, 2, **options)
