"""Soft actor-critic with a learnt temperature (Haarnoja et al. 2018, arXiv:1812.05905)."""

import math

import torch
from torch import Tensor, nn

from pycontrol.learning.sac.networks import Stack, draw_actions
from pycontrol.learning.sac.recipe import SacSettings
from pycontrol.learning.sac.replay import Replay, Values
from pycontrol.learning.torch_state import Part


class Agent:
    """Learns one action between -1 and 1."""

    def __init__(self, settings: SacSettings, n_observations: int) -> None:
        self._settings, self._updates = settings, 0
        self.actor = Stack([n_observations, *settings.hidden, 2], copies=1)
        self._critics, self._targets = (
            Stack([n_observations + 1, *settings.hidden, 1], copies=2) for _ in range(2)
        )
        self._targets.requires_grad_(False).load_state_dict(self._critics.state_dict())
        self._log_temperature = nn.Parameter(torch.tensor(math.log(settings.first_temperature)))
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
    def explore(self, observations: Values) -> Values:
        return draw_actions(self.actor, torch.from_numpy(observations))[0].numpy()[:, 0]

    def learn(self, replay: Replay, n_updates: int, share_done: float = 0.0) -> None:
        settings = self._settings
        rate = settings.learning_rate * (1 - min(share_done, 1) * (1 - settings.final_rate_share))
        for group in self._actor_adam.param_groups + self._critic_adam.param_groups:
            group["lr"] = rate
        for _ in range(n_updates):
            acted, *outcome = replay.sample(settings.batch)
            self._update_critics(acted, *outcome)
            if self._updates % settings.actor_every == 0:
                self._update_actor(acted[:, :-1])
            self._updates += 1

    def _update_critics(
        self, acted: Tensor, rewards: Tensor, discounts: Tensor, following: Tensor
    ) -> None:
        with torch.no_grad():
            actions, log_density = draw_actions(self.actor, following)
            values = self._targets(torch.cat([following, actions], dim=1)).amin(dim=0)
            soft_values = values - self._log_temperature.exp() * log_density
            wanted = torch.addcmul(rewards, discounts, soft_values)
        loss = 2 * nn.functional.huber_loss(
            self._critics(acted), wanted.expand(2, -1, -1), delta=self._settings.squared_up_to
        )
        self._descend(loss, self._critic_weights, self._critic_adam)
        with torch.no_grad():
            smoothing = self._settings.target_smoothing
            torch._foreach_lerp_(self._target_weights, self._critic_weights, smoothing)
        self.figures["critic_loss"] = loss.detach()

    def _update_actor(self, observations: Tensor) -> None:
        actions, log_density = draw_actions(self.actor, observations)
        value = self._critics(torch.cat([observations, actions], dim=1)).amin(dim=0).mean()
        entropy, temperature = -log_density.mean(), self._log_temperature.detach().exp()
        self._log_temperature.grad = entropy.detach() - self._settings.target_entropy
        self._descend(-value - temperature * entropy, self._actor_weights, self._actor_adam)
        self.figures.update(value=value.detach(), entropy=entropy.detach(), temperature=temperature)

    def _descend(self, loss: Tensor, weights: list[Tensor], adam: torch.optim.Adam) -> None:
        for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
            weight.grad = gradient
        if self._settings.gradient_clip:
            nn.utils.clip_grad_norm_(weights, self._settings.gradient_clip, foreach=True)
        adam.step()
