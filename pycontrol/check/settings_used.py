"""A sweep that doubles one setting of the profile at a time, and sees which doses follow.

In real people the settings go together, which hides one that is taken for another.
"""

from dataclasses import replace

import numpy as np

from pycontrol.check.dosing import fault, gravest, suspect
from pycontrol.check.findings import Outcome, passed
from pycontrol.check.harness import Harness
from pycontrol.check.pairs import STEADY
from pycontrol.check.scripts import ADULT, Script
from pycontrol.check.ward import Ward

_RATIO = ADULT._replace(name="probe-double-carb-ratio", carb_ratio_g_u=2 * ADULT.carb_ratio_g_u)
_FACTOR = ADULT._replace(
    name="probe-double-factor", correction_mg_dl_u=2 * ADULT.correction_mg_dl_u
)
_MINUTES, _LEAST_U = 180, 0.5


def settings(harness: Harness) -> Outcome:
    kinds = (replace(STEADY, meals=[(30, 60.0)]), Script([(0, 115), (40, 200)]), STEADY)
    scripts = [replace(kind, person=who) for kind in kinds for who in (ADULT, _RATIO, _FACTOR)]
    ward = Ward(harness, scripts, _MINUTES)
    fed_u, high_u, steady_u = ward.extra_u(0, _MINUTES).reshape(len(kinds), -1)
    meal_u, correction_u = fed_u - steady_u, high_u - np.maximum(steady_u, 0)
    names = {1: "the carb ratio", 2: "the correction factor"}  # By the person's place.

    outcomes = []
    for first, what, added_u, own, other in (
        (0, "Meal bolus", meal_u, 1, 2),
        (3, "Correction", correction_u, 2, 1),
    ):
        if added_u[0] < _LEAST_U:
            continue
        times = added_u / added_u[0]
        detail = (
            f"It adds {added_u[0]:.2g} U, {added_u[1]:z.2g} U with twice the carb ratio, and "
            f"{added_u[2]:z.2g} U with twice the correction factor."
        )
        remedy, plots = f"Divide by {names[own]}.", ward.plots(first, first + 1, first + 2)
        if times[own] > 1.5:
            cause = f"{what} grows with {names[own]}"
            outcomes.append(fault(cause, detail, remedy, plots, "low", "high"))
        elif times[own] > 0.95 and times[other] < 0.7:
            cause = f"{what} follows {names[other]}, and not {names[own]}"
            outcome = fault(cause, detail, remedy, plots, "low", "high")
            # A design may well derive a correction factor from the carb ratio.
            outcomes.append(suspect(outcome, "high", "in range") if first else outcome)
    return gravest(*outcomes) or passed("No dose follows the wrong setting, or the wrong way.")
