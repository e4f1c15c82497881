"""Soft actor-critic with a learnt temperature (Haarnoja et al. 2018, arXiv:1812.05905)."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from cosim.arrays import Singles
from cosim.gym.decisions import Transitions
from pycontrol.learning.sac.recipe import SacSettings
from pycontrol.learning.torch_state import Part

_LOG_SD_LIMITS = (-5.0, 1.0)


class Stack(nn.Module):
    """`copies` ReLU networks of one shape, run by one batched product for each layer."""

    def __init__(self, sizes: Sequence[int], copies: int) -> None:
        super().__init__()
        self._layers: list[tuple[Tensor, Tensor]] = []
        for index, (n_in, n_out) in enumerate(pairwise(sizes)):
            # A small last layer starts the actor at the middle action, and the critics level.
            bound = n_in**-0.5 * (0.1 if index == len(sizes) - 2 else 1.0)
            weight = nn.Parameter(torch.empty(copies, n_in, n_out).uniform_(-bound, bound))
            bias = nn.Parameter(torch.zeros(copies, 1, n_out))
            self.register_parameter(f"weight{index}", weight)
            self.register_parameter(f"bias{index}", bias)
            self._layers.append((weight, bias))

    def forward(self, inputs: Tensor) -> Tensor:
        """Map the shape (batch, inputs) to (copies, batch, outputs)."""
        values = inputs.expand(len(self._layers[0][0]), -1, -1)
        for weight, bias in self._layers[:-1]:
            values = torch.baddbmm(bias, values, weight).relu_()
        weight, bias = self._layers[-1]
        return torch.baddbmm(bias, values, weight)


def draw_actions(actor: Stack, observations: Tensor) -> tuple[Tensor, Tensor]:
    """Return tanh of a normal draw, and its log density. Both have the shape (batch, 1)."""
    mean, log_sd = actor(observations)[0].chunk(2, dim=1)
    log_sd, noise = log_sd.clamp(*_LOG_SD_LIMITS), torch.randn_like(mean)
    actions = torch.addcmul(mean, log_sd.exp(), noise).tanh()
    log_normal = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_sd
    return actions, log_normal - torch.log(1 + 1e-6 - actions.square())


class ReplayBuffer:
    """One table, so that a batch is one gather. Its memory is only touched as it fills."""

    def __init__(self, capacity: int, n_observations: int) -> None:
        self._widths = [n_observations + 1, 1, 1, n_observations]
        self._table = torch.empty(capacity, sum(self._widths))
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, len(self._table))

    def add(self, transitions: Transitions) -> None:
        rows = np.column_stack(transitions)[-len(self._table) :]
        self._table.numpy()[(self._added + np.arange(len(rows))) % len(self._table)] = rows
        self._added += len(rows)

    def sample(self, size: int) -> list[torch.Tensor]:
        """Return observations with their actions, rewards, discounts and next observations."""
        rows = self._table.index_select(0, torch.randint(len(self), (size,)))
        return list(rows.split(self._widths, dim=1))


class Agent:
    """Learns one action between -1 and 1."""

    def __init__(self, settings: SacSettings, n_observations: int) -> None:
        self._settings, self._updates = settings, 0
        self.actor = Stack([n_observations, *settings.hidden, 2], copies=1)
        self._critics, self._targets = (
            Stack([n_observations + 1, *settings.hidden, 1], copies=2) for _ in range(2)
        )
        self._targets.requires_grad_(False).load_state_dict(self._critics.state_dict())
        self._log_temperature = nn.Parameter(torch.tensor(math.log(settings.ent_coef_init)))
        self._actor_weights: list[Tensor] = list(self.actor.parameters())
        self._critic_weights: list[Tensor] = list(self._critics.parameters())
        self._target_weights: list[Tensor] = list(self._targets.parameters())
        self._actor_adam = torch.optim.Adam(
            self._actor_weights, settings.learning_rate, weight_decay=settings.actor_l2, fused=True
        )
        self._actor_adam.add_param_group({"params": [self._log_temperature], "weight_decay": 0.0})
        self._critic_adam = torch.optim.Adam(
            self._critic_weights,
            settings.learning_rate,
            weight_decay=settings.critic_l2,
            fused=True,
        )
        self.figures: dict[str, Tensor] = {}

    @property
    def parts(self) -> dict[str, Part]:
        """All that a checkpoint holds."""
        return {
            "actor": self.actor,
            "critics": self._critics,
            "targets": self._targets,
            "temperature": nn.ParameterList([self._log_temperature]),
            "actor_adam": self._actor_adam,
            "critic_adam": self._critic_adam,
        }

    @torch.no_grad()
    def explore(self, observations: Singles) -> Singles:
        return draw_actions(self.actor, torch.from_numpy(observations))[0].numpy()[:, 0]

    def learn(self, replay: ReplayBuffer, n_updates: int, share_done: float = 0.0) -> None:
        settings = self._settings
        rate = settings.learning_rate * (1 - min(share_done, 1) * (1 - settings.final_rate_share))
        for group in self._actor_adam.param_groups + self._critic_adam.param_groups:
            group["lr"] = rate
        for _ in range(n_updates):
            acted, *outcome = replay.sample(settings.batch_size)
            acted[:, -1] *= settings.action_scale
            self._update_critics(acted, *outcome)
            if self._updates % settings.policy_delay == 0:
                self._update_actor(acted[:, :-1])
            self._updates += 1

    def _update_critics(
        self, acted: Tensor, rewards: Tensor, discounts: Tensor, following: Tensor
    ) -> None:
        with torch.no_grad():
            actions, log_density = draw_actions(self.actor, following)
            values = self._least_value(self._targets, following, actions)
            soft_values = values - self._log_temperature.exp() * log_density
            wanted = torch.addcmul(rewards, discounts, soft_values)
        loss = 2 * nn.functional.huber_loss(
            self._critics(acted), wanted.expand(2, -1, -1), delta=self._settings.squared_up_to
        )
        self._descend(loss, self._critic_weights, self._critic_adam)
        with torch.no_grad():
            smoothing = self._settings.tau
            torch._foreach_lerp_(self._target_weights, self._critic_weights, smoothing)
        self.figures["critic_loss"] = loss.detach()

    def _update_actor(self, observations: Tensor) -> None:
        actions, log_density = draw_actions(self.actor, observations)
        value = self._least_value(self._critics, observations, actions).mean()
        entropy, temperature = -log_density.mean(), self._log_temperature.detach().exp()
        self._log_temperature.grad = entropy.detach() - self._settings.target_entropy
        self._descend(-value - temperature * entropy, self._actor_weights, self._actor_adam)
        self.figures.update(value=value.detach(), entropy=entropy.detach(), temperature=temperature)

    def _least_value(self, critics: Stack, observations: Tensor, actions: Tensor) -> Tensor:
        acted = torch.cat([observations, actions * self._settings.action_scale], dim=1)
        return critics.forward(acted).amin(dim=0)

    def _descend(self, loss: Tensor, weights: list[Tensor], adam: torch.optim.Adam) -> None:
        for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
            weight.grad = gradient
        if self._settings.max_grad_norm:
            nn.utils.clip_grad_norm_(weights, self._settings.max_grad_norm, foreach=True)
        adam.step()
