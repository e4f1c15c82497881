"""The controllers whose results set the pass marks."""

import numpy as np

from cosim.arrays import PerPatient
from pycontrol.protocol import Needs, Observation, Profile

_BASAL_ONLY = f"{__name__}:BasalOnly"
_FOR_PUMPS = (_BASAL_ONLY, "basal-bolus", "pid", "mpc")
_FOR_PENS = ("mdi", "mdi:long_acting_u_kg=profile,correction=true")
_SUSPEND_MG_DL = 80.0


class BasalOnly:
    """The least that counts as therapy: the basal rate, suspended when low, and no bolus."""

    def start(self, profile: Profile, step_min: int) -> PerPatient:
        return profile.basal_u_h

    def step(self, state: PerPatient, observation: Observation) -> tuple[PerPatient, PerPatient]:
        return state, np.where(observation.cgm_mg_dl < _SUSPEND_MG_DL, 0.0, state)


def default_references(needs: Needs) -> tuple[str, ...]:
    return _FOR_PENS if needs.therapy == "pens" else _FOR_PUMPS


def label(reference: str) -> str:
    return "basal only" if reference == _BASAL_ONLY else reference
