"""The settings of soft actor-critic, and of the injection therapy that it learns in."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator
from pydantic.dataclasses import dataclass

from cosim.files.settings import Settings
from cosim.gym.injections import BolusRange, check_bolus_range
from pycontrol.controllers.mdi import PAPERS_U_KG, FirstDose, LearntInjection
from pycontrol.learning.recipe import Recipe

Positive = Annotated[float, Field(gt=0, le=1e6)]
Weight = Annotated[float, Field(ge=0, le=1e3)]
Share = Annotated[float, Field(gt=0, le=1)]


@dataclass(frozen=True, kw_only=True)
class PapersInjection(LearntInjection):
    long_acting_u_kg: FirstDose = PAPERS_U_KG


class SacSettings(Settings):
    """What the algorithm itself needs. It knows nothing of glucose."""

    hidden: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field(
        (64, 64), min_length=1, max_length=8
    )
    batch_size: int = Field(512, ge=1, le=65_536)
    learning_rate: Share = 2e-3
    final_rate_share: Share = 1.0  # The rate falls evenly to this share of itself.
    actor_l2: Weight = 0.0
    critic_l2: Weight = 0.0
    max_grad_norm: Positive | None = None
    squared_up_to: Positive = 1e6  # A critic's larger errors count linearly (Huber's loss).
    tau: Share = 0.02
    policy_delay: int = Field(1, ge=1, le=100)  # Critic updates for each of the actor's.
    action_scale: Positive = 1.0  # The critics see the action times this.
    ent_coef_init: Positive = 0.05
    target_entropy: float = Field(-1.0, ge=-20, lt=0.69)  # Even on (-1, 1) is the most, ln 2.


class SacRecipe(Recipe, SacSettings):
    view: Literal["meals", "everyday", "jaloli-cescon"] = "meals"  # When it decides, and on what.
    reward: Literal["ranges", "jaloli-cescon"] = "ranges"
    bolus_range: BolusRange | None = None  # The largest bolus, as a share of the long-acting dose.
    ilc: PapersInjection = PapersInjection()
    horizon_h: Positive = 12.0  # A reward this far ahead counts 1/e.
    low_weight: Weight = 4.0  # In "ranges", the cost of an hour low against an hour high.
    injection_cost_h: Weight = 0.05  # And of an injection between meals, in hours high.
    profile_error: float = Field(0.0, ge=0, le=2)  # SD of the log of each setting in training.
    num_envs: int = Field(512, ge=1, le=65_536)  # In each episode.
    buffer_size: int = Field(1_000_000, ge=1, le=100_000_000)
    learning_starts: int = Field(5000, ge=1)  # Decisions before the first update.
    decisions_per_update: Positive = 50.0

    @field_validator("worlds")
    @classmethod
    def _use_pens(cls, worlds: tuple[Settings, ...]) -> tuple[Settings, ...]:
        for world in worlds:
            if getattr(world, "therapy", None) != "pens":
                raise ValueError('a bolus agent injects. Set therapy = "pens" in every world')
        return worlds

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        check_bolus_range(self.view, self.bolus_range)
        if self.caution and self.reward != "ranges":
            raise ValueError("'caution' weighs only the reward 'ranges'. Set caution = []")
        return self
