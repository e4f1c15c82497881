import os
import signal
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cosim.errors import InputError
from cosim.master.setup import Setup
from glucofmu.cli import main
from pycontrol.learning import training
from pycontrol.learning.evaluation import evaluation_seed, training_seed
from pycontrol.learning.policy import Policy, load_policy
from pycontrol.learning.ppo.learner import PpoLearner
from pycontrol.learning.training import resolve_worlds, train
from pycontrol.trials.evaluate import evaluate


@pytest.fixture
def out(tmp_path):
    return tmp_path / "mine.safetensors"


def same(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)


def stop_at(steps, stop):
    return lambda done, total, latest: stop() if done == steps else None


def test_the_benchmarks_test_people_are_never_trained_on(tiny_recipe, tmp_path):
    worlds = [{"cohort": "people:2", "seed": 3_200_000_000_000_000_001}]
    for changes in ({"worlds": worlds}, {"evaluation": {"worlds": worlds}}):
        with pytest.raises(InputError, match="test people"):
            train(tiny_recipe(**changes), tmp_path / "p.safetensors")


def test_a_seed_fixes_the_policy(tiny_recipe, tmp_path):
    first, again, other = (
        train(tiny_recipe(seed=seed), tmp_path / f"{index}.safetensors").policy.weights
        for index, seed in enumerate((1, 1, 2))
    )
    assert same(first, again)
    assert not same(first, other)


def test_ctrl_c_loses_no_step_and_only_the_same_recipe_resumes(tiny_recipe, out):
    with pytest.raises(KeyboardInterrupt):
        train(
            tiny_recipe(), out, progress=stop_at(1280, lambda: signal.raise_signal(signal.SIGINT))
        )
    assert not out.exists()
    with pytest.raises(InputError, match="differs in 'seed'"):
        train(tiny_recipe(seed=9), out)

    result = train(tiny_recipe(), out)
    assert result.resumed_at == 1280
    assert [each["steps"] for each in result.evaluations] == [1024, 2048]
    log = EventAccumulator(os.fspath(out.with_suffix(".training"))).Reload()
    assert [event.step for event in log.Scalars("evaluation/tir")] == [1024, 2048]
    assert not list(out.parent.rglob("checkpoint*"))


def test_a_sudden_end_resumes_from_the_last_checkpoint(tiny_recipe, out, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_EVERY_S", 0)
    with pytest.raises(SystemExit):
        train(tiny_recipe(), out, progress=stop_at(2048, sys.exit))
    assert train(tiny_recipe(), out).resumed_at == 2048
    assert Policy.read(out).description.training["steps"] == 2048


def test_training_never_goes_on_with_an_edited_function(tiny_recipe, out, tmp_path, monkeypatch):
    def recipe(scale, name="view", **changes):
        (tmp_path / "mine.py").write_text(f"def {name}(seen): return seen.cgm_mg_dl / {scale}")
        return tiny_recipe(observe=f"{tmp_path / 'mine.py'}:{name}", steps=512, **changes)

    monkeypatch.setattr(training, "CHECKPOINT_EVERY_S", 0)
    with pytest.raises(SystemExit):
        train(recipe(100), out, progress=stop_at(512, sys.exit))
    with pytest.raises(InputError, match="gave other values"):
        train(recipe(200), out)
    assert train(recipe(100), out).resumed_at == 512
    with pytest.raises(InputError, match="differ in their observation function"):
        train(recipe(200, start_from=str(out)), tmp_path / "tuned")
    assert train(recipe(100, "renamed", start_from=str(out)), tmp_path / "tuned").path.exists()


@pytest.mark.parametrize("optimiser", ["soap", "adam"])
def test_a_checkpoint_holds_the_networks_and_the_optimiser(tiny_recipe, optimiser):
    recipe = tiny_recipe(learning={"optimiser": optimiser})
    first, second = (PpoLearner(recipe, resolve_worlds(recipe)[0]) for _ in range(2))
    first.advance()
    second.restore(first.state())
    assert same(first.state(), second.state())
    assert same(first.policy().weights, second.policy().weights)
    assert np.isfinite(second.advance()["critic_loss"])


def test_nothing_is_overwritten_and_two_trainings_share_no_folder(tiny_recipe, out):
    def intrude():
        with pytest.raises(InputError, match="Another run is writing"):
            train(tiny_recipe(), out)

    train(tiny_recipe(), out, progress=stop_at(256, intrude))
    before = out.read_bytes()
    with pytest.raises(InputError, match="already exists"):
        train(tiny_recipe(seed=1), out)
    assert out.read_bytes() == before


def test_a_policy_cannot_start_a_recipe_of_another_layout(tiny_recipe, out):
    with pytest.raises(InputError, match="another layout"):
        train(tiny_recipe(start_from="ppo-general"), out)


def test_the_command_fine_tunes_on_a_cohort_file(in_empty_folder):
    (in_empty_folder / "fitted.csv").write_text("patient,weight\na,60\nb,80\n")
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["train", "ppo-fine-tune", "--cohort", "fitted.csv", "--steps", "60000"])
    tuned, general = load_policy("policy.safetensors"), load_policy("ppo-general")
    assert tuned.recipe.worlds[0].cohort == "fitted.csv"
    moved = np.abs(tuned.weights["dense.0.weight"] - general.weights["dense.0.weight"]).max()
    assert 0 < moved < 0.1
    # The policy that it starts from overdoses such a meal in this patient.
    feast = {"meals": [{"at": "12:00", "carbs_g": 150}]}
    world = Setup(cohort="adult#009", scenario=feast, days=1).resolve()
    before, after = (evaluate(world, each.controller()).outcomes for each in (general, tuned))
    assert before["min_mg_dl"].item() < 54 < after["min_mg_dl"].item()


def test_a_missing_extra_is_named(tiny_recipe, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"pip install 'glucofmu\[rl\]'"):
        train(tiny_recipe(), out)
    assert not list(out.parent.iterdir())


@given(st.integers(0, 2**63 - 1), st.integers(0, 10**12))
def test_training_evaluation_and_typed_seeds_never_meet(seed, steps):
    assert 2**61 <= training_seed(seed, steps) < 2**62 <= evaluation_seed(seed) < 2**63
