import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from pycontrol.learning.ppo.agent import Agent, Net, Shape, _advantages
from pycontrol.learning.ppo.controller import forward, weight_shapes
from pycontrol.learning.ppo.recipe import Learning, Network


class Recall:
    """A sign is shown once. After `delay` blank steps, the answer must match it."""

    def __init__(self, slots, delay, levels):
        self.slots, self.delay, self.levels = slots, delay, levels
        self.rng, self.time = np.random.default_rng(0), 0

    def begin(self, inputs):
        is_new = self.time % (self.delay + 1) == 0
        if is_new:
            self.sign, self.time = self.rng.choice([-1, 1], self.slots), 0
            inputs[:, 0], inputs[:, 1] = self.sign, self.delay == 0
        else:
            self.show(inputs)
        return np.full(self.slots, is_new)

    def step(self, choice, inputs):
        is_asked, self.time = self.time == self.delay, self.time + 1
        is_right = (choice > (0.5 if self.levels else 0)) == (self.sign > 0)
        self.show(inputs)
        if is_asked:
            self.share_right = is_right.mean()
        return 1.0 * is_right * is_asked, np.full(self.slots, not is_asked)

    def show(self, inputs):
        inputs[:, 0], inputs[:, 1] = 0, self.time == self.delay


def share_right(memory, levels, delay, optimiser="soap"):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    network, rounds = Network(hidden=(8, 8), memory=memory), 60
    learning = Learning(
        num_envs=256,
        n_steps=delay + 1,
        twins=1,
        num_minibatches=2,
        n_epochs=2,
        gamma=0.8,
        learning_rate=(0.01, 0.005),
        optimiser=optimiser,
    )
    agent, task = Agent(network, network, learning, Shape(2, 2, levels)), Recall(256, delay, levels)
    rng = np.random.default_rng(1)
    for done in range(rounds):
        agent.learn(task, done / rounds, rng)
    return task.share_right


@pytest.mark.parametrize(("levels", "optimiser"), [(2, "adam"), (None, "soap")])
def test_a_recurrent_agent_solves_a_task_that_needs_memory(levels, optimiser):
    assert share_right(8, levels, delay=4, optimiser=optimiser) > 0.95


def test_an_update_replays_the_memory_that_an_earlier_rollout_left():
    network = Network(hidden=(8,), memory=8)
    learning = Learning(num_envs=16, n_steps=2, twins=1, num_minibatches=1, critic_first=1)
    agent, task = Agent(network, network, learning, Shape(2, 2, None)), Recall(16, 5, None)
    for weight in agent.actor.parameters():
        torch.nn.init.normal_(weight)
    for _ in range(3):
        assert agent.learn(task, 0, np.random.default_rng(0))["divergence"] < 1e-6
    kept = agent._actor_memory[0]
    assert not np.allclose(kept[task.sign > 0][0], kept[task.sign < 0][0])


@pytest.mark.parametrize("levels", [2, None])
def test_a_feed_forward_agent_solves_it_only_without_the_delay(levels):
    assert share_right(None, levels, delay=0) > 0.95
    assert share_right(None, levels, delay=2) < 0.62  # Chance, plus four standard errors.


@pytest.mark.parametrize("memory", [None, 7])
@pytest.mark.parametrize("hidden", [(5,), (5, 6, 4)])
def test_numpy_computes_what_torch_does(hidden, memory):
    network = Network(hidden=hidden, memory=memory)
    net, inputs = Net(network, 3, 2), torch.randn(6, 4, 3)
    for weight in net.parameters():
        torch.nn.init.normal_(weight)
    weights = {name: tensor.numpy() for name, tensor in net.state_dict().items()}
    assert {name: each.shape for name, each in weights.items()} == weight_shapes(network, 3, 2)

    state = np.zeros((4, memory or 0), np.float32)
    expected = net(inputs, torch.tensor(state))[0].detach()
    stepped = [forward(network, weights, step, state) for step in inputs.numpy()]
    assert_allclose(stepped, expected, atol=1e-3)


def test_advantages_are_discounted_returns_less_values_and_stop_at_a_death():
    rewards, values = np.ones((3, 2), np.float32), np.full((4, 2), 7, np.float32)
    alive = np.array([[1, 1], [1, 1], [1, 0], [1, 0]], np.float32)
    plain, _ = _advantages(values, rewards, alive, 0.8, 1.0, 1)  # Rewards are unscaled at 0.8.
    assert_allclose(plain[0], [1 + 0.8 + 0.64 + 0.512 * 7 - 7, 1 + 0.8 - 7], rtol=1e-5)
    assert plain[2, 1] == 0


def test_luck_that_twins_share_does_not_move_the_actor():
    rng, alive = np.random.default_rng(0), np.ones((6, 8), np.float32)
    rewards = rng.standard_normal((5, 8), np.float32)
    shared_noise = 10 * rng.standard_normal((5, 2), np.float32).repeat(4, axis=1)
    calm, noisy = (
        _advantages(0 * alive, r, alive, 0.9, 0.9, 4)[1] for r in (rewards, rewards + shared_noise)
    )
    assert_allclose(noisy, calm, atol=1e-4)
