import pytest

from pycontrol.learning.recipe import load_recipe


@pytest.fixture(scope="session")
def tiny_recipe():
    """Eight rollouts of 256 steps."""

    def make(**changes):
        recipe = {
            "algorithm": "ppo",
            "steps": 2048,
            "worlds": [{"cohort": "adult#001,adult#002", "days": 0.25}],
            "network": {"hidden": [8]},
            "learning": {"num_envs": 16, "n_steps": 16, "twins": 2, "num_minibatches": 2},
            "evaluation": {"runs": 2, "times": 2},
        }
        return load_recipe(recipe, changes)

    return make
