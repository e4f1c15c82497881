"""PPO itself: rollouts in NumPy, updates in torch. It knows nothing of patients."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cosim.arrays import Floats, Mask, Singles
from cosim.kernels.compiling import compiled
from pycontrol.learning.ppo import gru
from pycontrol.learning.ppo.controller import forward, layer_sizes
from pycontrol.learning.ppo.recipe import Learning, Network

_MOMENTUM, _MEMORY, _EPSILON = 0.9, 0.99, 1e-8
_BASIS_EVERY = 32  # Steps.


class Soap(torch.optim.Optimizer):
    """SOAP (Vyas et al. 2024): Adam in the eigenbasis of each weight matrix's gradients.

    Averages of one signal are nearly collinear, which plain Adam copes with poorly.

    For networks this small, the rotations cost little beside the backward pass.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__(parameters, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is not None:
                rows = len(weight)
                direction = _direction(self.state[weight], weight.grad.view(rows, -1), weight.ndim)
                weight.view(rows, -1).sub_(direction, alpha=group["lr"])


def _direction(state: dict[str, Tensor], gradient: Tensor, ndim: int) -> Tensor:
    if not state:
        state["step"] = torch.zeros(())
        state["mean"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
        for side, size in zip(("left", "right"), gradient.shape if ndim > 1 else (), strict=False):
            state[side], state[f"{side}_basis"] = torch.zeros(size, size), torch.eye(size)
    step = int(state["step"].add_(1))
    mean = state["mean"].lerp_(gradient, 1 - _MOMENTUM)
    if ndim > 1:
        state["left"].addmm_(gradient, gradient.T, beta=_MEMORY)
        state["right"].addmm_(gradient.T, gradient, beta=_MEMORY)
        if step % _BASIS_EVERY == 0:
            _turn_bases(state)
        left, right = state["left_basis"], state["right_basis"]
        gradient, mean = left.T @ gradient @ right, left.T @ mean @ right
    square = state["square"].mul_(_MEMORY).addcmul_(gradient, gradient, value=1 - _MEMORY)
    direction = mean / square.sqrt().add_(_EPSILON)
    direction *= (1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step)
    return left @ direction @ right.T if ndim > 1 else direction


def _turn_bases(state: dict[str, Tensor]) -> None:
    """Move to the present eigenvectors, and carry the variances over."""
    overlaps = []
    for side in ("left", "right"):
        basis = torch.linalg.eigh(state[side].double()).eigenvectors.float()
        overlaps.append((basis.T @ state[f"{side}_basis"]).square())
        state[f"{side}_basis"] = basis
    state["square"] = overlaps[0] @ state["square"] @ overlaps[1].T


_MOST_GRADIENT = 1.0


class Task(Protocol):
    """Writes a row of inputs for each slot: those of the actor first, then the critic's own."""

    def begin(self, inputs: Singles) -> Mask:
        """Start a rollout, and return the slots in which a new episode starts."""

    def step(self, choice: NDArray[Any], inputs: Singles) -> tuple[Floats, Mask]:
        """Return the rewards, and who is still alive. The dead wait for the next rollout."""


class Shape(NamedTuple):
    actor_inputs: int
    critic_inputs: int
    levels: int | None  # Of a discrete action.


class Net(nn.Module):
    """The network of `network.forward`, for whole sequences."""

    def __init__(self, network: Network, inputs: int, outputs: int) -> None:
        super().__init__()
        layers = [nn.Linear(*sizes) for sizes in layer_sizes(network, inputs, outputs)]
        for layer in layers:
            nn.init.orthogonal_(layer.weight, 0.01 if layer is layers[-1] else 1.0)
            nn.init.zeros_(layer.bias)
        self.dense = nn.ModuleList(layers)
        self.gru = nn.GRU(network.hidden[0], network.memory) if network.memory else None

    def forward(self, values: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """`values` has the shape (step, slot, input). Return the outputs, and every memory."""
        steps, slots, _ = values.shape
        values, memories = values.reshape(steps * slots, -1), memory.expand(steps, -1, -1)
        for index, layer in enumerate(self.dense):
            values = layer(values)
            if index < len(self.dense) - 1:
                values = values.relu_()
            if index == 0 and self.gru:
                memories = gru.memories(self.gru, values.view(steps, slots, -1), memory)
                values = memories.flatten(0, 1)
        return values.view(steps, slots, -1), memories


class Agent:
    def __init__(self, network: Network, critic: Network, learning: Learning, shape: Shape) -> None:
        self._network, self._learning, self._shape = network, learning, shape
        self.actor = Net(network, shape.actor_inputs, shape.levels or 1)
        self.critic = Net(critic, shape.critic_inputs, 1)
        parameters = [*self.actor.parameters(), *self.critic.parameters()]
        self.optimiser = (
            Soap(parameters)
            if learning.optimiser == "soap"
            else torch.optim.Adam(parameters, fused=True)
        )
        self.weights = {name: tensor.numpy() for name, tensor in self.actor.state_dict().items()}

        steps, slots = learning.n_steps, learning.num_envs
        self._inputs = np.zeros((steps + 1, slots, shape.critic_inputs), np.float32)
        self._choices, self._log_chances, self._rewards = np.zeros((3, steps, slots), np.float32)
        self._alive = np.ones((steps + 1, slots), np.float32)
        # Each GRU's memory as the last rollout began, and as it ended.
        self._actor_memory = np.zeros((2, slots, network.memory or 0), np.float32)
        self._critic_memory = np.zeros((2, slots, critic.memory or 0), np.float32)

    def learn(self, task: Task, progress: float, rng: np.random.Generator) -> dict[str, float]:
        """Roll out and update once. `progress` runs from 0 to 1 over training."""
        learning = self._learning
        spread = (
            learning.action_std[0] * (learning.action_std[1] / learning.action_std[0]) ** progress
        )
        self.optimiser.param_groups[0]["lr"] = float(
            np.interp(progress, (0, 1), learning.learning_rate)
        )
        self._roll_out(task, spread, rng)
        figures = []
        groups = np.arange(learning.num_envs).reshape(-1, learning.twins)
        for _ in range(learning.n_epochs):
            for slots in rng.permutation(groups).reshape(learning.num_minibatches, -1):
                figures.append(self._update(slots, spread, progress >= learning.critic_first))
        critic_loss, divergence = np.mean(figures, axis=0)
        alive = self._alive[:-1]
        return {
            "reward": float((self._rewards * alive).sum() / alive.sum()),
            "critic_loss": critic_loss,
            "divergence": divergence,
        }

    def _roll_out(self, task: Task, spread: float, rng: np.random.Generator) -> None:
        inputs, shape = self._inputs, self._shape
        goes_on = ~task.begin(inputs[0])
        for memory in (self._actor_memory, self._critic_memory):
            memory[:] = memory[1] * goes_on[:, None]
        noise = rng.standard_normal(self._choices.shape, np.float32)
        for step in range(len(noise)):
            seen = inputs[step, :, : shape.actor_inputs]
            outputs = forward(self._network, self.weights, seen, self._actor_memory[1])
            if shape.levels:
                choice = (outputs + rng.gumbel(size=outputs.shape)).argmax(axis=1)
                chosen = outputs[np.arange(len(choice)), choice]
                self._log_chances[step] = chosen - np.logaddexp.reduce(outputs, axis=1)
            else:
                choice = outputs[:, 0] + spread * noise[step]
                self._log_chances[step] = -0.5 * noise[step] ** 2
            self._choices[step] = choice
            self._rewards[step], self._alive[step + 1] = task.step(choice, inputs[step + 1])

    def _update(self, slots: NDArray[Any], spread: float, moves_actor: bool) -> tuple[float, float]:
        """Take one gradient step on these slots' whole rollouts."""
        learning, shape = self._learning, self._shape
        inputs, choices, old_log_chances, rewards, alive, actor_memory, critic_memory = (
            torch.from_numpy(array.take(slots, axis=1))
            for array in (
                *(self._inputs, self._choices, self._log_chances),
                *(self._rewards, self._alive, self._actor_memory, self._critic_memory),
            )
        )
        # The critic's own pass gives the advantages, which saves a pass over the rollout.
        values, memories = self.critic(inputs, critic_memory[0])
        values = values[..., 0]
        self._critic_memory[1, slots] = memories[-2].detach().numpy()
        surprise, advantages = map(
            torch.from_numpy,
            _advantages(
                values.detach().numpy(),
                rewards.numpy(),
                alive.numpy(),
                learning.gamma,
                learning.gae_lambda,
                learning.twins,
            ),
        )
        critic_loss = nn.functional.huber_loss(values[:-1], values[:-1].detach() + surprise)

        outputs, _ = self.actor(inputs[:-1, :, : shape.actor_inputs], actor_memory[0])
        bonus: Tensor | float = 0.0
        if shape.levels:
            all_log_chances = outputs.log_softmax(dim=2)
            log_chances = all_log_chances.gather(2, choices.long()[..., None])[..., 0]
            bonus = -learning.ent_coef * (all_log_chances.exp() * all_log_chances).sum(dim=2).mean()
        else:
            log_chances = -0.5 / spread**2 * (choices - outputs[..., 0]).square()
        change = log_chances - old_log_chances
        ratio = change.clamp(max=10).exp()
        clipped = ratio.clamp(1 - learning.clip_range, 1 + learning.clip_range)
        gain = torch.minimum(ratio * advantages, clipped * advantages).mean() + bonus

        self.optimiser.zero_grad()
        (critic_loss - gain if moves_actor else critic_loss).backward()
        for net in (self.actor, self.critic):
            nn.utils.clip_grad_norm_(net.parameters(), _MOST_GRADIENT, foreach=True)
        self.optimiser.step()
        return critic_loss.item(), 0.5 * change.detach().square().mean().item()


@compiled
def _advantages(
    values: Singles, rewards: Singles, alive: Singles, discount: float, decay: float, twins: int
) -> tuple[Singles, Singles]:
    """Return the generalised advantages (Schulman et al. 2016): as they are, and for the actor.

    Twins share common random numbers (meals and noise) but act independently, so their mean
    advantage is a baseline that leaves the gradient's direction unbiased. Rewards are scaled so
    that values are of order 1 to 10.
    """
    steps, slots = rewards.shape
    scale, ahead = 5 * (1 - discount), np.zeros(slots)
    plain, relative = np.empty_like(rewards), np.empty_like(rewards)
    for step in range(steps - 1, -1, -1):
        for slot in range(slots):
            future = alive[step + 1, slot] * (values[step + 1, slot] + decay * ahead[slot])
            target = scale * rewards[step, slot] + discount * future
            plain[step, slot] = ahead[slot] = alive[step, slot] * (target - values[step, slot])
        group = twins if twins > 1 else slots
        for first in range(0, slots, group):
            total = living = 0.0
            for slot in range(first, first + group):
                total, living = total + ahead[slot], living + alive[step, slot]
            baseline = total / max(living, 1.0) if twins > 1 else 0.0
            for slot in range(first, first + group):
                relative[step, slot] = alive[step, slot] * (ahead[slot] - baseline)
    relative -= relative.mean()
    relative *= alive[:-1] / np.float32(math.sqrt((relative * relative).mean()) + 1e-8)
    return plain, relative
