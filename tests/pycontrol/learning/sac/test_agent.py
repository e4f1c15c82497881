import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from cosim.gym.decisions import Transitions
from pycontrol.learning.sac.agent import Agent, ReplayBuffer, Stack, draw_actions
from pycontrol.learning.sac.recipe import SacSettings


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.mark.parametrize("scale", [1, 3])
def test_sac_learns_to_copy_its_observation_for_a_reward_that_comes_a_step_later(scale):
    # The first step shows a cue and pays nothing. The second shows how far off the action was.
    settings = SacSettings(
        hidden=(32, 32), batch_size=128, learning_rate=5e-3, tau=0.1, action_scale=scale
    )
    agent, replay, rng = Agent(settings, 2), ReplayBuffer(10_000, 2), np.random.default_rng(0)
    zeros = np.zeros(100, dtype=np.float32)
    for _ in range(25):
        first = np.column_stack([rng.uniform(-0.7, 0.7, 100), zeros]).astype(np.float32)
        actions = agent.explore(first)
        second = np.column_stack([abs(actions - first[:, 0]), zeros + 1])
        replay.add(Transitions(first, actions, zeros, zeros + 0.9, second))
        replay.add(Transitions(second, agent.explore(second), -second[:, 0], zeros, second))
        agent.learn(replay, 20)

    cues = torch.tensor([[-0.5, 0.0], [0.0, 0.0], [0.5, 0.0]])
    assert_allclose(agent.actor(cues)[0, :, 0].tanh().detach(), cues[:, 0], atol=0.15)


def test_the_log_density_is_that_of_a_squashed_normal():
    actor, observations = Stack([3, 8, 2], copies=1), torch.randn(200, 3)
    with torch.no_grad():
        actions, log_density = draw_actions(actor, observations)
        mean, log_sd = actor(observations)[0].chunk(2, dim=1)
    squashed = TransformedDistribution(Normal(mean, log_sd.exp()), TanhTransform())
    assert_allclose(log_density, squashed.log_prob(actions), atol=2e-3)


@pytest.mark.parametrize("sizes", [(3, 3, 3), (9,), (2, 7)])
def test_a_full_replay_holds_the_newest_transitions(sizes):
    replay = ReplayBuffer(5, 1)
    for numbers in np.split(np.arange(9, dtype=np.float32), np.cumsum(sizes)[:-1]):
        replay.add(Transitions(*[numbers] * 5))
    rows = torch.cat(replay.sample(200), dim=1)
    assert (rows == rows[:, :1]).all()
    assert set(rows[:, 0].tolist()) == {4, 5, 6, 7, 8}
