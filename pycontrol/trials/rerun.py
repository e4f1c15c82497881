"""Runs one patient of a finished trial again, for the traces that it did not keep."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cosim.errors import InputError
from cosim.files.paths import restores_working_folder
from cosim.files.run_record import installed_versions
from cosim.master.trace_file import trace_table
from cosim.outcomes.table import COLUMNS
from cosim.reports.day import GLUCOSE
from pycontrol.trials.evaluate import scored_runs
from pycontrol.trials.folder import TrialRecord
from pycontrol.trials.run import resolve_arms
from pycontrol.trials.study import Study

_SAME = 1e-5  # A spreadsheet may have saved the outcomes with fewer digits.
_WHAT_MAY_DIFFER = (
    "The controller's code, a file of the study or glucofmu may have changed, or the controller "
    "may depend on chance or on other patients"
)


@restores_working_folder
def run_again(
    study: Study, record: TrialRecord, runs: pd.DataFrame, stored: Sequence[pd.DataFrame]
) -> tuple[list[pd.DataFrame], str]:
    """Return the traces of each of the `runs`, and a sentence on how they were checked.

    `runs` are the outcomes of one patient, and `stored` their traces, if any were kept. Raises
    `InputError` unless both recur.
    """
    chosen = tuple(arm for arm in study.controllers if arm.label in set(runs["controller"]))
    study = study.model_copy(update={"controllers": chosen or study.controllers})
    patient = runs["patient"].iloc[0]
    arms = {(arm.world.model.name, arm.name): arm for arm in resolve_arms(study, patient=patient)}
    hashes = {model.name: model.hash for model in record.models}
    tables, changed_models = [], set()
    for number, (_, run) in enumerate(runs.iterrows()):
        model, name = run["model"], run["controller"]
        arm = arms.get((model, name))
        if arm is None or patient not in arm.world.cohort.names:
            raise InputError(f"The study's files no longer give that patient under '{name}'.")
        if arm.world.model.digest != hashes[model]:
            changed_models.add(model)
        slot = np.array([arm.world.cohort.names.index(patient)])
        again = next(scored_runs(arm, slot, np.array([run["repeat"]]), all_signals=True))
        assert again.traces
        tables.append(trace_table(again.outcomes, again.traces).to_pandas())
        difference = _other_outcome(run, again.outcomes.iloc[0])
        if stored and not difference and not _is_same(stored[number][GLUCOSE], tables[-1][GLUCOSE]):
            difference = "glucose is not as stored"
        if difference:
            also = f" The model {model} has changed." if model in changed_models else ""
            raise InputError(
                f"Under '{name}', {difference}. {_likely_cause(record)}.{also} Put back what ran, "
                "choose other arms with --controller, or run the study again."
            )
    sentences = [
        "Every outcome of the scored days came out as stored.",
        *(
            f"The model {name} has changed since, with no effect on them."
            for name in changed_models
        ),
    ]
    return tables, " ".join(sentences)


def _likely_cause(record: TrialRecord) -> str:
    then, now = record.versions.get("glucofmu"), installed_versions()["glucofmu"]
    if then in (None, now):
        return _WHAT_MAY_DIFFER
    return f"The trial ran on glucofmu {then}, and this is {now}"


def _is_same(old: Any, new: Any) -> bool:
    return np.shape(old) == np.shape(new) and np.allclose(old, new, _SAME, _SAME, equal_nan=True)


def _other_outcome(old: "pd.Series[Any]", new: "pd.Series[Any]") -> str:
    for name in COLUMNS:
        if name in old and not isinstance(new[name], str) and not _is_same(old[name], new[name]):
            return f"{name} was {old[name]:.6g} and is now {new[name]:.6g}"
    return ""
