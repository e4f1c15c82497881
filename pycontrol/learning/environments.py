"""Opens the public vector environment on a world of a recipe."""

from typing import Any

from gymnasium.vector import AutoresetMode

from cosim.gym.vector import GlucoseVectorEnv
from cosim.master.setup import World


def open_env(world: World, num_envs: int, **options: Any) -> GlucoseVectorEnv:
    """The learner resets it. Until then, a slot whose episode has ended waits."""
    setup = world.setup
    chosen = {key: getattr(setup, key) for key in setup.model_fields_set}
    chosen |= {"cohort": world.cohort, "step_min": world.step_min}
    return GlucoseVectorEnv(
        num_envs, autoreset_mode=AutoresetMode.DISABLED, wait_for_reset=True, **chosen | options
    )
