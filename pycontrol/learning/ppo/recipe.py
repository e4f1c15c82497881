"""The keys of a PPO recipe."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from cosim.errors import suggest
from cosim.files.keys import is_unset
from cosim.files.settings import Settings
from cosim.gym.averages import Averages, Rate
from cosim.gym.draws import Listed
from cosim.gym.features import FEATURES, ObservationFunction, probe, split_history
from cosim.gym.interface import InterfaceSettings, SafetyChoice
from cosim.gym.rewards import PumpReward, Weight
from cosim.master.headroom import HeadroomFactor
from pycontrol.learning.recipe import Recipe

Width = Annotated[int, Field(ge=1, le=2048)]
Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Spread = Annotated[float, Field(ge=0.01, le=10)]
MOST_SAMPLES = 2**22  # In one rollout.


class Network(Settings):
    hidden: tuple[Width, ...] = Field(default=(64, 64), min_length=1, max_length=8)
    memory: Width | None = None  # Units of a GRU, which follows the first hidden layer.


class Learning(Settings):
    """A pair holds the values at the start and at the end of training."""

    num_envs: int = Field(default=512, ge=1, le=65_536)  # Patients that run at once.
    n_steps: int = Field(default=64, ge=1, le=4096)  # Steps of each between updates.
    twins: int = Field(default=8, ge=1, le=64)  # Slots that share a patient, meals and noise.
    n_epochs: int = Field(default=1, ge=1, le=100)
    num_minibatches: int = Field(default=16, ge=1)
    optimiser: Literal["soap", "adam"] = "soap"
    learning_rate: tuple[Fraction, Fraction] = (4e-3, 5e-5)
    action_std: tuple[Spread, Spread] = (0.6, 0.15)  # The SD of continuous actions.
    ent_coef: Weight = 0.01  # For discrete actions.
    gamma: float = Field(default=0.99, gt=0, lt=1)
    gae_lambda: Share = 0.97
    clip_range: Fraction = 0.2
    critic_first: Share = 0.0  # The share of training in which the actor stays as it is.

    @field_validator("learning_rate", "action_std", mode="before")
    @classmethod
    def _one_holds_throughout(cls, value: Any) -> Any:
        return (value, value) if isinstance(value, int | float | str) else value

    @model_validator(mode="after")
    def _divides(self) -> Self:
        if self.num_envs % (group := self.twins * self.num_minibatches):
            raise ValueError(
                f"'num_envs' must be a multiple of twins × num_minibatches, which is {group}"
            )
        if self.num_envs * self.n_steps > MOST_SAMPLES:
            raise ValueError(f"num_envs × n_steps must be at most {MOST_SAMPLES:,}. Lower one")
        return self


class PpoRecipe(Recipe):
    shares: tuple[Annotated[float, Field(gt=0)], ...] = ()  # Of the slots, world by world.
    # Lost for each 10 mg/dL of a low that usual care avoids on the same day.
    avoidable: Weight | None = Field(default=None, exclude_if=is_unset)
    # Episodes begin up to this early or late, so that the time since the start is no clock.
    start_spread_min: int = Field(default=720, ge=0, le=720)
    profile_error: Share = 0.0  # SD of the logarithm of errors put into the therapy profiles.
    informed_critic: bool = True  # In training, the critic also sees true glucose and meals.
    observations: Averages = Averages()
    # Further observations by name, which are normalised, and a function as FILE.py:NAME.
    more_observations: Annotated[tuple[str, ...], Listed] = Field(default=(), exclude_if=is_unset)
    observe: str | None = Field(default=None, exclude_if=is_unset)
    actions: Rate = Rate()
    safety: SafetyChoice = Field(default=None, exclude_if=is_unset)
    headroom: HeadroomFactor | None = Field(default=None, exclude_if=is_unset)
    reward: PumpReward = PumpReward()
    network: Network = Network()
    critic: Network = Network(hidden=(32, 32))
    learning: Learning = Learning()

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if any(world.therapy == "pens" for world in self.worlds):
            raise ValueError("PPO sets a pump's rate. Take 'therapy' out of the worlds")
        if self.learning.num_envs < self.learning.twins * len(self.worlds):
            raise ValueError("'learning.num_envs' is too small for this many worlds. Raise it")
        if self.caution and self.reward.kind != "smooth":
            raise ValueError("'caution' weighs only the reward 'smooth'. Set caution = []")
        for name, _ in map(split_history, self.more_observations):
            if name not in FEATURES:
                raise ValueError(f"there is no observation '{name}'. {suggest(name, FEATURES)}")
        return self

    def interface(
        self, subjects_kg: Any, function: ObservationFunction | None
    ) -> tuple[InterfaceSettings, tuple[str, ...]]:
        """Return the environment's options that the policy also runs with, and its inputs."""
        averages = self.observations.knowing(subjects_kg)
        settings = InterfaceSettings(
            observations=(averages, *self.more_observations, *filter(None, [function])),
            actions=self.actions,
            normalize=True,
            guard=averages.kind == "averages",
            safety=self.safety,
            headroom=self.headroom,
        )
        names = [*averages.names]
        for name, steps in map(split_history, self.more_observations):
            names += [f"{name}[{step}]" for step in range(-steps, 0)] or [name]
        names += [f"own[{column}]" for column in range(probe(function).width if function else 0)]
        return settings, tuple(names)
