"""Carries what a controller took from its study into an FMU, which has no study to ask."""

import shutil
from pathlib import Path
from typing import Any

from cosim.errors import InputError
from pycontrol.controllers.recorded import Recorded
from pycontrol.controllers.safety import Safe
from pycontrol.controllers.ziegler_nichols import ContinuousPid, DiscretePid, Tuning, Ultimate
from pycontrol.learning.policy import Policy
from pycontrol.learning.ppo.controller import PaperPpo, Ppo, PpoController
from pycontrol.plugins.fmu_interface import Adaptation
from pycontrol.plugins.registry import layers, unwrapped
from pycontrol.plugins.sb3 import Sb3Policy
from pycontrol.protocol import Controller

_POLICIES = "chosen-policy"
_PORTABLE = (Safe, ContinuousPid, DiscretePid, PaperPpo, Sb3Policy, Recorded)


def check_portable(controller: Controller[Any], name: str) -> None:
    """Refuse a controller whose FMU would not dose as it does in a trial."""
    if any(hasattr(one, "suited_to") and type(one) not in _PORTABLE for one in layers(controller)):
        raise InputError(
            f"Controller '{name}' adapts to each study through `suited_to`, which an FMU cannot "
            "do. Make what it chooses there an option, and export a class without `suited_to`."
        )


def record(
    loaded: Controller[Any], suited: Controller[Any], folder: Path, *, has_study: bool
) -> Adaptation:
    """Return the tuning or the policy of `suited`, and copy a shipped policy to `folder`."""
    core = unwrapped(suited)
    if isinstance(core, ContinuousPid):
        ultimate, basal_u_h, weight_kg = core.tuning
        return Adaptation(tuning=(*ultimate, basal_u_h, weight_kg), is_default=not has_study)
    if isinstance(original := unwrapped(loaded), Ppo | PaperPpo):
        (folder / _POLICIES).mkdir()
        copy = Path(shutil.copy(core.policy.path, folder / _POLICIES))
        is_default = isinstance(original, PaperPpo) and not has_study
        return Adaptation(policy=f"{_POLICIES}/{copy.name}", is_default=is_default)
    return Adaptation()


def restore(controller: Controller[Any], adaptation: Adaptation, folder: Path) -> None:
    core = unwrapped(controller)
    if adaptation.policy:
        PpoController.__init__(core, Policy.read(folder / adaptation.policy))
    elif adaptation.tuning:
        gain, period_min, basal_u_h, weight_kg = adaptation.tuning
        core.tuning = Tuning(Ultimate(gain, period_min), basal_u_h, weight_kg)
