"""A study: simulated worlds, the controllers to try in them, how to score, and its limits."""

import math
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, Field, ValidationInfo, field_validator, model_validator

from cosim.clock import DAY_MIN
from cosim.cohorts.catalog import sample_size
from cosim.cohorts.cohort import MAX_PATIENTS
from cosim.errors import InputError
from cosim.files import paths
from cosim.files.keys import as_list, is_unset
from cosim.files.paths import from_folder
from cosim.files.settings import Settings, Versioned, read_keys, refuse_newer, validate
from cosim.master.setup import CohortChoice, Setup
from cosim.outcomes.plan import Analysis
from cosim.outcomes.scoring import Scoring
from cosim.reports.metrics import find_unit
from cosim.scenarios.catalog import load_scenario
from cosim.scenarios.scenario import MOST_DAYS
from pycontrol.trials.arms import ArmChoice, RunIn, Treatment
from pycontrol.trials.evaluate import FMU_US_PER_MIN, LOCKSTEP_US_PER_MIN

DEFAULT_CONTROLLERS = ("basal-bolus", "pid")
# The first controller of a built-in study is its usual care, and stays when others are named.
BUILT_IN: dict[str, dict[str, Any]] = {
    "free-living": {
        "title": "Everyday life, against usual care",
        "cohort": "people:200",
        "scenario": "free-living",
        "controllers": ["basal-bolus", "hybrid"],
    }
}
MOST_RUNS = 10_000_000  # The report holds a row of each in memory.
MOST_PATIENT_DAYS = 100_000_000
TRACE_BYTES_PER_SAMPLE = 18
_CHUNK_BYTES_PER_SAMPLE = 29  # Chunks stay until their traces are joined.
_MERGED = ("scoring", "analysis", "run_in", "parameters")  # Overridden key by key.
_ARM_KEYS = ("arms", "controllers", "controller")


class ModelChoice(Settings):
    """Written as a table, or as just the text of `model`. What it leaves out is the study's."""

    model: str
    ports: Path | None = None
    cohort: CohortChoice | None = None
    parameters: dict[str, float] = Field(default_factory=dict)


class Study(Setup, Versioned):
    NEWEST = 2  # Version 1 calls the scoring's `skip_days` `from_day`.

    title: str = "In silico trial"
    models: tuple[ModelChoice, ...] = ()  # Several, in place of `model`.
    controllers: tuple[ArmChoice, ...] = Field(  # The arms. The first is the baseline.
        DEFAULT_CONTROLLERS,
        validate_default=True,
        validation_alias=AliasChoices("controllers", "arms"),
    )
    run_in: RunIn | None = Field(None, exclude_if=is_unset)
    days: float | None = Field(None, gt=0)  # The upper limit is checked with the study's cost.
    repeats: int = Field(1, ge=1)
    scoring: Scoring = Scoring()
    analysis: Analysis | None = Field(None, exclude_if=is_unset)
    traces: bool = True
    # The controllers' own, in the traces. By default all but a built-in one's in a large trial.
    signals: bool | None = Field(None, exclude_if=is_unset)
    unit: str | None = Field(None, exclude_if=is_unset)  # Of glucose in reports; by default mg/dL.

    @model_validator(mode="before")
    @classmethod
    def _one_or_many(cls, data: Any) -> Any:
        return _in_the_plural(data) if isinstance(data, Mapping) else data

    @field_validator("scoring", mode="before")
    @classmethod
    def _no_from_day(cls, scoring: Any, info: ValidationInfo) -> Any:
        if info.data.get("version", 1) > 1 and isinstance(scoring, dict) and "from_day" in scoring:
            raise ValueError("'from_day' is now 'skip_days', the days to leave out. Rename it")
        return scoring

    @field_validator("unit")
    @classmethod
    def _is_a_unit(cls, unit: str | None) -> str | None:
        return unit and find_unit(unit).name

    @field_validator("models", mode="before")
    @classmethod
    def _texts_as_models(cls, models: list[Any]) -> list[Any]:
        return [{"model": str(m)} if isinstance(m, str | Path) else m for m in models]

    @field_validator("controllers", mode="before")
    @classmethod
    def _texts_as_controllers(cls, controllers: list[Any]) -> list[Any]:
        if not controllers:
            raise ValueError('name at least one, such as "pid"')
        return [_as_table(controller) for controller in controllers]

    @model_validator(mode="after")
    def _names_differ(self) -> "Study":
        for names, remedy in (
            ([choice.label for choice in self.controllers], "Give each its own `name`"),
            ([choice.model for choice in self.models], "List each model once"),
        ):
            if twice := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"'{twice[0]}' is listed twice. {remedy}")
        return self

    def treatments(self, arm: ArmChoice) -> list[Treatment]:
        """Return those in the arm that name a controller, in order."""
        stages = (self.run_in, arm, *arm.changes)
        return [each for each in stages if each and each.use is not None]

    def setups(self) -> list[Setup]:
        """Return the choices for each model's world."""
        keys = self.model_fields_set & Setup.model_fields.keys()
        shared = {key: getattr(self, key) for key in keys}
        choices = self.models or (ModelChoice(model=self.model),)
        any_fmu = any(map(_is_fmu, choices))
        return [
            validate(
                Setup,
                shared
                | {
                    "model": choice.model,
                    "ports": choice.ports or (self.ports if _is_fmu(choice) == any_fmu else None),
                    "cohort": choice.cohort or self.cohort,
                    "parameters": self.parameters | choice.parameters,
                },
                "The study",
            )
            for choice in choices
        ]


def load_study(study: Study | Path | str | None = None, **overrides: Any) -> Study:
    """Return a study, a built-in one or that of a file, with the `overrides` that are not None."""
    if isinstance(study, str) and (keys := BUILT_IN.get(study.strip().lower())):
        built_in = validate(Study, keys, study)
        return _with_baseline(load_study(built_in, **overrides), built_in.controllers[0])
    if isinstance(study, str | Path):
        study = _read_study(Path(study).expanduser())
    given = {key: getattr(study, key) for key in study.model_fields_set} if study else {}
    overrides = {key: value for key, value in overrides.items() if value is not None}
    if overrides.keys() & {"model", "models"}:
        given = {key: value for key, value in given.items() if key not in ("model", "models")}
    if overrides.keys() & _ARM_KEYS:
        given.pop("controllers", None)
    if "cohort" in overrides and "models" in given:
        given["models"] = [each.model_copy(update={"cohort": None}) for each in given["models"]]
    changed = validate(Study, _merged(given, overrides, _MERGED), "The options")
    # A twin's study asks "what if", so the recorded therapy stays to compare with.
    if study and "scenario" not in overrides and getattr(study.scenario, "replay", None):
        return _with_baseline(changed, study.controllers[0])
    return changed


def _with_baseline(study: Study, baseline: ArmChoice) -> Study:
    if any(baseline.use == each.use or baseline.label == each.label for each in study.controllers):
        return study
    return study.model_copy(update={"controllers": (baseline, *study.controllers)})


def _read_study(path: Path) -> Study:
    document, folder = read_keys(path), path.parent
    refuse_newer(document.get("version"), Study.NEWEST, path)
    tables = {key: document.pop(key) for key in document.keys() & {*_ARM_KEYS, "run_in"}}
    document = from_folder(folder, document)
    for key, given in tables.items():
        if key == "run_in":
            document[key] = _anchored(folder, given)
        else:
            document[key] = [_anchored(folder, _as_table(each)) for each in as_list(given)]
    if "library" in document:
        document["library"] = [
            folder / Path(str(p)).expanduser() for p in as_list(document["library"])
        ]
    return validate(Study, document, path)


def _anchored(folder: Path, table: Any) -> Any:
    """Start a treatment's paths at `folder`. A controller's loader finds its files from there."""
    if not isinstance(table, dict):
        return table
    anchored = {
        key: value if key in ("use", "options") else from_folder(folder, {key: value})[key]
        for key, value in table.items()
    }
    if "changes" in table:
        anchored["changes"] = [_anchored(folder, each) for each in as_list(table["changes"])]
    return anchored | {"folder": folder / str(table.get("folder", ""))}


def _in_the_plural(given: Mapping[str, Any]) -> dict[str, Any]:
    data = dict(given)
    for one, many in (("model", "models"), ("controller", "controllers")):
        if one in data and data.get(many):
            raise ValueError(f"give '{one}' or '{many}', not both")
        if one in data and (one == "controller" or isinstance(data[one], list | tuple | dict)):
            data[many] = data.pop(one)
        if many in data:
            data[many] = as_list(data[many])
    if len(models := data.get("models", ())) == 1 and isinstance(models[0], str):
        (data["model"],) = data.pop("models")
    if "arms" in data:
        shared = [dict(_as_table(each)) for each in data.pop("controllers", ())]
        if len(shared) > 1:
            raise ValueError("give 'arms' or several 'controllers', not both")
        arms = map(_as_table, as_list(data["arms"]))
        data["arms"] = [_with_controller(arm, *shared) if shared else arm for arm in arms]
    return data


def _with_controller(arm: Any, shared: dict[str, Any]) -> Any:
    """An arm that names no controller has the study's, with its own options on top."""
    if not isinstance(arm, dict) or arm.keys() & {"use", "controller"}:
        return arm
    return _merged(shared, arm, ["options"])


def _merged(base: dict[str, Any], over: dict[str, Any], tables: Sequence[str]) -> dict[str, Any]:
    """Return `base` with the keys of `over`. Within the `tables`, other keys stay too."""
    merged = base | over
    for key in tables:
        if isinstance(over.get(key), dict) and (kept := base.get(key)):
            if isinstance(kept, Settings):
                kept = {name: getattr(kept, name) for name in kept.model_fields_set}
                for stored, typed in (("from_day", "skip_days"), ("use", "controller")):
                    if stored in kept and stored not in over[key]:
                        kept[typed] = kept.pop(stored)
            merged[key] = kept | over[key]
    return merged


def _as_table(controller: Any) -> Any:
    return controller if isinstance(controller, dict | ArmChoice) else {"use": controller}


def _is_fmu(choice: ModelChoice) -> bool:
    return choice.model.strip().lower().endswith(paths.WITH_PORT_MAP)


def check_written_size(study: Study, scratch: Path) -> None:
    """Judge the study by what it says, since loading a large cohort takes time."""
    cohorts = [choice.cohort or study.cohort for choice in study.models] or [study.cohort]
    patients = [sample_size(cohort) or 1 for cohort in cohorts]
    days = study.days or load_scenario(study.scenario).usual_days
    check_size(study, patients, days, study.engine.lower() in ("auto", "lockstep"))
    per_run = days * DAY_MIN / math.gcd(study.step_min or 0, study.sensor.interval_min)
    check_room_for_traces(study, sum(patients) * len(study.controllers) * per_run, scratch)


def check_size(study: Study, patients: Sequence[int], days: float, is_lockstep: bool) -> None:
    """`patients` has the size of each model's cohort."""
    runs = sum(patients) * len(study.controllers) * study.repeats
    patient_days = float(min(runs, 10**200)) * days
    for amount, most, what in (
        (max(patients), MAX_PATIENTS, "patients in a cohort"),
        (days, MOST_DAYS, "days in a run"),
        (runs, MOST_RUNS, "runs"),
        (patient_days, MOST_PATIENT_DAYS, "patient-days"),
    ):
        if amount > most:
            us_per_min = LOCKSTEP_US_PER_MIN if is_lockstep else FMU_US_PER_MIN
            hours = patient_days * DAY_MIN * us_per_min / 3.6e9
            size_gb = patient_days * DAY_MIN / 5 * TRACE_BYTES_PER_SAMPLE / 1e9
            raise InputError(
                f"This study is past the limit of {most:,} {what}. Its estimated cost is at least "
                f"{patient_days:,.0f} patient-days and {_rough(hours)} CPU-hours"
                + (f", with {_rough(size_gb)} GB of traces" if study.traces else "")
                + ". Lower the patients, repeats or days, or split it into several studies."
            )


def check_room_for_traces(study: Study, n_samples: float, scratch: Path) -> None:
    """`n_samples` counts one repeat of all arms."""
    needed = n_samples * study.repeats * (TRACE_BYTES_PER_SAMPLE + _CHUNK_BYTES_PER_SAMPLE)
    room = shutil.disk_usage(scratch).free + sum(path.stat().st_size for path in scratch.iterdir())
    if study.traces and needed > room:
        raise InputError(
            f"The traces of this study need an estimated {_rough(needed / 1e9)} GB, but "
            f"{scratch.parent} has room for {_rough(room / 1e9)} GB. Make room, or add --no-traces."
        )


def _rough(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
