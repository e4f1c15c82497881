import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from cosim.errors import InputError
from cosim.master.setup import Setup
from pycontrol.learning.evaluation import BENCHMARK_SEEDS
from pycontrol.learning.policy import SHIPPED_FOLDER, load_policy
from pycontrol.learning.recipe import load_recipe
from pycontrol.learning.sac.agent import Agent
from pycontrol.learning.torch_state import load_arrays
from pycontrol.learning.training import train
from pycontrol.plugins.registry import load_controller
from pycontrol.trials.evaluate import evaluate

SHIPPED = ("sac-everyday", "sac-ilc", "sac-ilc-paper")
TINY = {
    "base": "sac-ilc",
    "steps": 300,
    "learning_starts": 20,
    "num_envs": 8,
    "batch_size": 16,
    "decisions_per_update": 5,
    "worlds": [{"cohort": "mdi-adults", "scenario": "mdi-b", "therapy": "pens", "days": 2}],
    "evaluation": {"times": 2, "runs": 2, "scoring": {"from_day": 0}},
}


@pytest.fixture(scope="module")
def ours():
    return load_controller("sac-ilc:policy=sac-ilc")


@pytest.mark.parametrize(("scenario", "least_tir"), [("mdi-a", 96), ("mdi-b", 96), ("mdi-c", 91)])
def test_the_shipped_agent_keeps_adults_in_range_with_few_injections(ours, scenario, least_tir):
    world = Setup(cohort="mdi-adults", scenario=scenario, seed=11).resolve()
    outcomes = evaluate(world, ours, repeats=6).outcomes
    assert outcomes["tir"].mean() >= least_tir
    assert outcomes["tbr70"].mean() < 1
    assert outcomes["boluses_day"].mean() <= 5


def test_it_beats_a_fixed_ratio_on_new_adults_who_miscount(ours):
    world = Setup(cohort="sample:200:adults", scenario="mdi-miscounted", seed=11).resolve()
    agent, fixed = (evaluate(world, each).outcomes for each in (ours, "mdi-ilc"))
    assert agent["tir"].mean() >= fixed["tir"].mean() + 5
    assert agent["tbr70"].mean() <= fixed["tbr70"].mean()


@pytest.mark.parametrize("cohort", ["people:200", "people:200:children"])
def test_in_everyday_life_its_policy_gains_8_points_with_no_more_lows(cohort):
    seed = BENCHMARK_SEEDS["validation"]
    world = Setup(cohort=cohort, scenario="free-living", therapy="pens", seed=seed).resolve()
    agent, usual = (evaluate(world, each).outcomes for each in ("sac-ilc", "mdi"))
    assert agent["tir"].mean() >= usual["tir"].mean() + 8
    assert agent["tbr70"].mean() <= usual["tbr70"].mean()
    assert not agent["failed"].any()


def test_a_pumps_policy_is_refused():
    with pytest.raises(InputError, match="is no SAC policy"):
        load_controller("sac-ilc:policy=ppo-general")


def test_a_patients_run_does_not_depend_on_the_rest_of_the_cohort(ours):
    together, alone = (
        evaluate(Setup(cohort=cohort, scenario="mdi-b", days=3).resolve(), ours).outcomes
        for cohort in ("mdi-adults", "mdi-adult#006")
    )
    assert together.iloc[5].equals(alone.iloc[0])


@given(
    steps=st.lists(
        st.tuples(st.floats(0, 1000) | st.just(np.nan), st.sampled_from([0, 0, 0, 1, 60, 300])),
        max_size=60,
    )
)
def test_between_meals_it_doses_only_on_a_high_reading(ours, make_profile, make_observation, steps):
    state, bolus_u = ours.start(make_profile(), 5), 0.0
    for index, (cgm, carbs) in enumerate(steps):
        observation = make_observation(cgm, 5 * index, carbs, bolus_u=bolus_u)
        bolus_u = float(np.sum(ours.step(state, observation)[1].bolus_u))
        assert 0 <= bolus_u < np.inf
        assert carbs or cgm >= 120 or bolus_u == 0


def test_a_reading_stuck_high_gets_at_most_five_injections_a_day(
    ours, make_profile, make_observation
):
    state, boluses_u = ours.start(make_profile(), 5), [0.0]
    for minute in range(0, 1440, 5):
        dose = ours.step(state, make_observation(350, minute, bolus_u=boluses_u[-1]))[1]
        boluses_u.append(float(np.sum(dose.bolus_u)))
    assert 1 <= np.count_nonzero(boluses_u) <= 5


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_policy_is_small_and_comes_from_its_recipe(name):
    assert (SHIPPED_FOLDER / f"{name}.safetensors").stat().st_size < 2e6
    assert load_policy(name).recipe.model_dump() == load_recipe(name).model_dump()


@pytest.mark.parametrize("name", SHIPPED)
def test_numpy_gives_the_actors_mean_action(name):
    policy = load_policy(name)
    features = np.random.default_rng(0).normal(size=(50, len(policy.description.observations)))
    actor = Agent(policy.recipe, features.shape[1]).actor
    load_arrays({"actor": actor}, policy.weights)
    expected = actor(torch.tensor(features, dtype=torch.float32))[0, :, 0].tanh().detach()
    assert_allclose(policy.controller().act(features), expected, atol=1e-4)


def test_the_agent_loads_without_torch():
    code = (
        "import sys; sys.modules['torch'] = None\n"
        "from pycontrol.plugins.registry import load_controller; load_controller('sac-ilc')"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_another_step_therapy_or_layout_is_refused(ours, make_profile):
    with pytest.raises(InputError, match="decides every 5 minutes, but the step is 15"):
        ours.start(make_profile(), 15)
    with pytest.raises(InputError, match="needs therapy = 'pens'"):
        evaluate(Setup(cohort="mdi-adults", therapy="pump").resolve(), ours)
    policy = load_policy("sac-ilc")
    swapped = policy.description.model_copy(
        update={"observations": policy.description.observations[::-1]}
    )
    with pytest.raises(InputError, match="another layout"):
        replace(policy, description=swapped).controller()


def test_a_recipe_for_a_pump_is_refused():
    with pytest.raises(InputError, match='therapy = "pens"'):
        load_recipe(TINY | {"worlds": [{"cohort": "adults"}]})


def test_training_resumes_and_writes_a_policy_that_runs_by_path(tmp_path, monkeypatch):
    def stop_halfway(done, total, latest):
        if done > total / 2:
            raise KeyboardInterrupt

    monkeypatch.setattr("pycontrol.learning.training.CHECKPOINT_EVERY_S", 0.0)
    out = tmp_path / "mine.safetensors"
    with pytest.raises(KeyboardInterrupt):
        train(TINY, out, progress=stop_halfway)
    assert train(TINY, out).resumed_at > 150

    world = Setup(cohort="mdi-adults", scenario="mdi-a", days=1).resolve()
    assert (evaluate(world, load_controller(out)).outcomes["boluses_day"] >= 3).all()


def test_training_that_is_shorter_than_its_warm_up_still_learns(tmp_path):
    policy = train(TINY | {"learning_starts": 5000}, tmp_path / "short.safetensors").policy
    assert policy.weights["actor.bias0"].any()  # Biases start at 0.
