from hashlib import sha256

import numpy as np
import pytest

from cosim.master.setup import Setup
from pycontrol.learning.policy import SHIPPED_FOLDER
from pycontrol.learning.recipe import load_recipe
from pycontrol.plugins.arm import make_arm
from pycontrol.plugins.registry import policy_of
from pycontrol.trials.evaluate import evaluate

LOADS = {"cohort": "sample:3", "scenario": "unannounced-loads", "sensor": "white-noise"}
TYPE_1 = LOADS | {"model": "sorensen-t1d", "parameters": {"directInsulin": 1}}
G2P2C = {"cohort": "adults", "scenario": "g2p2c", "sensor": "breton-kovatchev"}


@pytest.mark.parametrize("settings", [{}, TYPE_1, G2P2C])
def test_ppo_is_one_policy_in_every_study_unless_another_is_named(settings):
    world = Setup(**settings).resolve()
    for spec, name in (("ppo", "ppo-everyday"), ("safe:ppo:policy=ppo-t1d", "ppo-t1d")):
        digest = sha256((SHIPPED_FOLDER / f"{name}.safetensors").read_bytes()).hexdigest()
        assert policy_of(make_arm(world, spec).controller) == {"name": name, "sha256": digest}


def test_on_a_physiology_left_out_neither_policy_adds_lows_and_the_hybrid_beats_pid():
    world = Setup(model="bergman", cohort="sample:20", days=3, seed=31).resolve()
    assert "bergman" not in str(load_recipe("ppo-hybrid").as_data())
    pid = evaluate(world, "pid").outcomes
    ppo, hybrid = (evaluate(world, name).outcomes for name in ("ppo", "ppo-hybrid"))
    assert max(ppo["tbr70"].mean(), hybrid["tbr70"].mean()) <= pid["tbr70"].mean() + 0.5
    assert hybrid["tir"].mean() > pid["tir"].mean()


@pytest.mark.parametrize(("name", "hears"), [("ppo", False), ("ppo-hybrid", True)])
def test_only_the_hybrid_policy_and_its_guards_hear_announcements(name, hears):
    def outcomes(announced):
        fault = {"kind": "stuck", "at": "13:00", "duration_min": 240}
        meals = [{"at": "12:00", "carbs_g": 80, "announced": announced}]
        world = Setup(cohort="adults", scenario={"meals": meals, "faults": [fault]}).resolve()
        return evaluate(world, name).outcomes["mean_mg_dl"].to_numpy()

    assert np.array_equal(outcomes(True), outcomes(False)) != hears


def test_commands_lost_in_a_meals_burst_bring_no_low():
    def lowest_mg_dl(at):
        meal = {"at": "18:40", "carbs_g_kg": 0.63}
        fault = {"kind": "lost-command", "at": at, "duration_min": 55}
        scenario = {"start": "12:00", "meals": [meal], "faults": [fault]}
        world = Setup(cohort="adolescent#005", scenario=scenario, days=1).resolve()
        return evaluate(world, "ppo", repeats=4).outcomes["min_mg_dl"].min()

    assert min(map(lowest_mg_dl, ("19:10", "19:20", "19:30"))) > 54
