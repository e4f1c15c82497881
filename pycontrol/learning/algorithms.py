"""The learning algorithms, and what training asks of one."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from numpy.typing import NDArray

if TYPE_CHECKING:
    from pycontrol.learning.policy import Policy

Arrays = dict[str, NDArray[Any]]


class Algorithm(NamedTuple):
    """Three names of the form "module:attribute". Only the learner's module may import torch."""

    recipe: str  # A subclass of `Recipe`.
    learner: str  # A `Learner`, called with the recipe and its resolved worlds.
    controller: str  # Called with a `Policy`, it returns a controller.


ALGORITHMS = {
    "ppo": Algorithm(
        "pycontrol.learning.ppo.recipe:PpoRecipe",
        "pycontrol.learning.ppo.learner:PpoLearner",
        "pycontrol.learning.ppo.controller:PpoController",
    ),
    "sac": Algorithm(
        "pycontrol.learning.sac.recipe:SacRecipe",
        "pycontrol.learning.sac.learner:SacLearner",
        "pycontrol.learning.sac.controller:SacController",
    ),
}


class Learner(Protocol):
    """The inside of the training loop. Torch is seeded before one is built."""

    steps: int  # Decisions learnt from so far. Training sets it when it resumes.

    def advance(self) -> Mapping[str, float]:
        """Learn for a moment, add to `steps`, and return figures for TensorBoard."""

    def policy(self) -> "Policy":
        """Return the present policy, from `Policy.trained`."""

    def start_from(self, policy: "Policy") -> None:
        """Take the weights of a finished policy that has this learner's layout."""

    def state(self) -> Arrays:
        """Return what a checkpoint must hold. `torch_state` flattens networks and optimisers."""

    def restore(self, state: Arrays) -> None:
        """Go on from `state`, in fresh episodes. `steps` is already set."""

    def close(self) -> None: ...
