"""A trial's outcomes, split by model and controller."""

from dataclasses import dataclass

import pandas as pd

from cosim.outcomes.comparison import independent_values
from cosim.reports.digest import ArmDigest, Digest
from cosim.reports.metrics import metrics
from cosim.reports.svg import series_color

# All that a report reads of the outcomes, so a large trial need not load the rest.
REPORT_COLUMNS = (
    *("controller", "patient", "repeat", "failed", "p2_5_mg_dl", "p97_5_mg_dl"),
    *metrics(),
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Arm:
    model: str
    controller: str
    color: str
    runs: pd.DataFrame
    patients: pd.DataFrame  # Each metric, with a patient's repeats averaged.
    digest: ArmDigest | None


def split_arms(outcomes: pd.DataFrame, digest: Digest, only_model: str) -> list[Arm]:
    """Return the arms in order of appearance. Without a `model` column all are `only_model`'s."""
    controllers = list(outcomes["controller"].unique())
    by_model = (
        outcomes.groupby("model", sort=False, observed=True)
        if "model" in outcomes
        else [(only_model, outcomes)]
    )
    return [
        Arm(
            model=str(model),
            controller=str(controller),
            color=series_color(controllers.index(controller)),
            runs=runs,
            patients=independent_values(runs, list(metrics())),
            digest=digest.arms.get((str(model), str(controller))),
        )
        for model, of_model in by_model
        for controller, runs in of_model.groupby("controller", sort=False, observed=True)
    ]
