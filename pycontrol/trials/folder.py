"""The folder of a trial and its record: put together from the chunks, and read back."""

import base64
import binascii
import dataclasses
from collections.abc import Iterable, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field

from cosim.arrays import Integers
from cosim.clock import DAY_MIN
from cosim.cohorts.catalog import default_cohort
from cosim.cohorts.covariates import is_covariate, read_covariates
from cosim.errors import GlucoFmuError, InputError
from cosim.files.keys import is_unset
from cosim.files.output import OUTCOMES, RECORD, REPORT, TRACES, atomic_path, output_files
from cosim.files.paths import absolute
from cosim.files.run_record import (
    FmuComparison,
    ModelRecord,
    PolicyRecord,
    RunRecord,
    installed_versions,
    read_run_record,
    type_name,
    write_run_record,
)
from cosim.files.settings import Settings, validate
from cosim.files.tables import read_table, restore_text, write_table
from cosim.master.master import Master
from cosim.master.setup import World
from cosim.master.trace_file import join_trace_files
from cosim.outcomes.periods import PERIOD_COLUMN
from cosim.outcomes.plan import Analysis
from cosim.outcomes.scoring import Scoring
from cosim.outcomes.table import COLUMNS, PERSON_COLUMNS
from cosim.reports.analysis import Findings, conclusions
from cosim.reports.metrics import find_unit
from cosim.reports.sections import REPORT_COLUMNS
from cosim.reports.trace_summary import TraceSummary, merge
from cosim.reports.trial import LOST_BASAL, ModelFacts, RunFacts, write_report
from cosim.traces import CARBS, REQUESTED
from pycontrol.plugins.arm import Arm, closed_loop
from pycontrol.plugins.one_patient import OnePatientAdapter
from pycontrol.plugins.registry import policy_of
from pycontrol.protocol import Dose
from pycontrol.trials.changes import InTurn
from pycontrol.trials.chunks import Chunk
from pycontrol.trials.design import outcome_columns
from pycontrol.trials.study import Study

ANALYSIS = "analysis.csv"
_REPLAYED_DAYS = 2.0
_EXTREMES = ("min_mg_dl", "max_mg_dl")
_LABELS = ("scenario", "variant")  # A reproduction's outcomes have these too.
_PAST_SPREADSHEETS_BYTES = 50e6  # A file of this size is as the run wrote it, and is read faster.


class ControllerRecord(Settings):
    name: str
    step_min: int
    therapy: str
    options: dict[str, Any]  # With the defaults, where the controller shows them.


class TrialRecord(RunRecord):
    model_config = ConfigDict(extra="forbid")

    study: dict[str, Any]
    engine: str  # These two list each model's, with commas between.
    model_hash: str
    controllers: tuple[ControllerRecord, ...]
    scenario: dict[str, Any]
    scoring: Scoring
    settings: dict[str, str]  # As the report words them.
    units: dict[str, str] = Field({}, exclude_if=is_unset)  # Of the recorded variables.
    report_digest: str = Field(repr=False)  # A `TraceSummary`, in Base64.

    def trace_summary(self, source: object = "run.json") -> TraceSummary:
        try:
            return TraceSummary.from_bytes(base64.b64decode(self.report_digest), source)
        except binascii.Error:
            raise InputError(f"{source} is damaged. Run the trial again.") from None

    def facts(self) -> RunFacts:
        models = [
            ModelFacts(
                name=model.name,
                engine=model.engine,
                hash=model.hash,
                family=model.family,
                engine_gap_mg_dl=model.replay.gap_mg_dl if model.replay else None,
            )
            for model in self.models
        ]
        arms = [self.study.get("run_in", {}), *self.study.get("controllers", ())]
        stages = [stage for arm in arms for stage in (arm, *arm.get("changes", ()))]
        controllers = (str(stage["use"]) for stage in stages if "use" in stage)
        policies = {
            f"Policy of {each.controller}": f"{each.name}, SHA-256 {str(each.sha256)[:12]}"
            for each in self.policies
        }
        return RunFacts(
            models=models,
            title=str(self.study.get("title")),
            settings=self.settings | policies,
            scoring=self.scoring,
            parts=[*controllers, self.scenario.get("cite_as", "")],
            is_idealised="habits" not in self.scenario,
            unit=find_unit(self.study.get("unit", "mg/dL")),
        )

    def findings(self, outcomes: pd.DataFrame) -> Findings | None:
        """Carry out the study's analysis, if it has one."""
        if "analysis" not in self.study:
            return None
        from cosim.outcomes.analysis import analyse  # SciPy's statistics take a while to load.

        plan = validate(Analysis, self.study["analysis"], RECORD)
        if missing := [name for name in plan.columns if name not in outcomes]:
            raise InputError(f"The outcomes lack {', '.join(missing)}. Run the trial again.")
        return Findings(plan, analyse(outcomes, plan, self.study.get("run_in", {}).get("days", 0)))


def study_as_json(study: Study) -> dict[str, Any]:
    unused = {"model"} if study.models else {"models"}
    keys = study.model_dump(mode="json", exclude=unused, fallback=type_name)
    if study.version > 1:
        keys["scoring"]["skip_days"] = keys["scoring"].pop("from_day")
    return keys


def _make_record(
    study: Study, arms: Sequence[Arm], outcomes: pd.DataFrame, summary: TraceSummary
) -> TrialRecord:
    worlds = {arm.world.model.name: arm.world for arm in arms}
    world = arms[0].world
    controllers = [
        ControllerRecord(
            name=arm.name,
            step_min=arm.world.step_min,
            therapy=arm.world.therapies[-1],
            options=_options_of(_stages(arm)[-1]),
        )
        for arm in arms[: len(study.controllers)]
    ]
    return TrialRecord(
        kind="trial",
        study=study_as_json(
            study.model_copy(update={"days": world.days, "scoring": arms[0].scoring})
        ),
        engine=",".join(dict.fromkeys(each.engine for each in worlds.values())),
        model_hash=",".join(each.model.digest for each in worlds.values()),
        models=tuple(
            ModelRecord(
                name=name,
                hash=each.model.digest,
                family=each.model.family,
                engine=each.engine,
                why_not_lockstep=each.why_not_lockstep,
                n_patients=len(each.cohort),
                replay=_compare_with_fmu(
                    [arm for arm in arms if arm.world.model.name == name], outcomes
                ),
            )
            for name, each in worlds.items()
        ),
        policies=tuple(
            PolicyRecord.model_validate({**policy, "controller": arm.name})
            for arm in arms[: len(study.controllers)]
            for policy in filter(None, map(policy_of, _stages(arm)))
        ),
        controllers=tuple(controllers),
        scenario=world.scenario.model_dump(mode="json", exclude_defaults=True),
        scoring=arms[0].scoring,
        settings=_in_words(study, arms) | {"glucofmu": installed_versions()["glucofmu"]},
        units=world.recorded,
        report_digest=base64.b64encode(summary.to_bytes()).decode(),
    )


def typed_record(record: RunRecord, folder: Path) -> RunRecord:
    """Return a trial's record as a `TrialRecord`, and any other as it is."""
    return (
        validate(TrialRecord, dict(record), folder / RECORD) if record.kind == "trial" else record
    )


def _in_words(study: Study, arms: Sequence[Arm]) -> dict[str, str]:
    def listed(values: Iterable[object]) -> str:
        return ", ".join(dict.fromkeys(map(str, values)))

    worlds = [arm.world for arm in arms]
    setups = [world.setup for world in worlds]
    cohorts = (world.setup.cohort or default_cohort(world.model) for world in worlds)
    pens = [world.setup for world in worlds if "pens" in world.therapies]
    injecting = pens or [each for each in setups if "long_acting_insulin" in each.model_fields_set]
    words = {
        "Cohort": listed(each if isinstance(each, str) else "given in Python" for each in cohorts),
        "Scenario": listed(world.scenario.name for world in worlds),
        "Sensor": listed(setup.sensor.name for setup in setups),
        "Pump": listed(world.setup.pump.name for world in worlds if "pump" in world.therapies),
        "Pen": listed(setup.pen.name for setup in pens),
        "Insulin": listed(each.insulin for w in worlds for each in w.changes or [w.setup]),
        "Long-acting insulin": listed(setup.long_acting_insulin for setup in injecting),
        "Decision step": listed(world.step_min for world in worlds) + " min",
        "Seed": str(study.seed),
        LOST_BASAL: " ".join(lost_basal(arms)),
        "Run-in": study.run_in.in_words() if study.run_in else "",
        **{
            f"Arm: {arm.label}": arm.in_words()
            for arm in study.controllers
            if arm.in_words() != arm.label
        },
    }
    if any(world.cohort.schedule for world in worlds):
        words["Settings"] = (
            "By time of day. A controller of your own follows them if it reads its profile at "
            "each step; numbers that it copied at the start are the daily means."
        )
    return {key: text for key, text in words.items() if text}


def lost_basal(arms: Sequence[Arm]) -> list[str]:
    return list(dict.fromkeys(sentence for arm in arms for sentence in arm.world.lost_basal()))


def _stages(arm: Arm) -> Sequence[object]:
    return arm.controller.phases if isinstance(arm.controller, InTurn) else [arm.controller]


def _options_of(controller: object) -> dict[str, Any]:
    if dataclasses.is_dataclass(controller) or isinstance(controller, BaseModel):
        options = vars(controller) if hasattr(controller, "__dict__") else {}
    else:
        options = controller.options if isinstance(controller, OnePatientAdapter) else {}
    plain = str | int | float | Path | None
    return {key: value for key, value in options.items() if isinstance(value, plain)}


def write_results(
    study: Study, arms: Sequence[Arm], chunks: Sequence[Chunk], folder: Path
) -> pd.DataFrame:
    """Write the files of a trial, and return those columns of the outcomes that they needed."""
    columns = ["model", *REPORT_COLUMNS, *_EXTREMES, "limited_doses_day", "failed_minute"]
    columns += (name for name in outcome_columns(arms[0]) if name not in COLUMNS)
    columns += study.analysis.columns if study.analysis else ()
    outcomes = gather_outcomes(chunks, list(dict.fromkeys(columns)))
    summary = merge(chunk.trace_summary() for chunk in chunks)
    record = _make_record(study, arms, outcomes, summary)
    if findings := record.findings(outcomes):
        write_table(findings.table, folder / ANALYSIS)
    write_report(folder / REPORT, outcomes, summary, record.facts(), findings)
    write_run_record(folder, record)
    with atomic_path(folder / OUTCOMES) as path, path.open("wb") as file:
        for chunk in chunks:
            text = chunk.outcomes_csv()
            file.write(text.partition(b"\n")[2] if file.tell() else text)
    if study.traces:
        with atomic_path(folder / TRACES) as path:
            join_trace_files([chunk.traces_path for chunk in chunks], path, record.units)
    return outcomes


def gather_outcomes(chunks: Sequence[Chunk], columns: Sequence[str] | None = None) -> pd.DataFrame:
    # Numbers go straight to their places: joining the tables would hold each of them twice.
    gathered: dict[str, Any] = {}
    n_runs, first = sum(len(chunk.runs) for chunk in chunks), 0
    for chunk in chunks:
        table = chunk.outcomes()
        for name in columns or table.column_names:
            column = table[name]
            if pa.types.is_primitive(column.type):
                values = column.to_numpy()
                if not first:
                    gathered[name] = np.empty(n_runs, values.dtype)
                gathered[name][first : first + len(table)] = values
            else:  # A copy, since a view would keep all of its chunk's memory.
                gathered.setdefault(name, []).append(pa.concat_arrays(column.chunks))
        first += len(table)
    texts = {k: pa.chunked_array(v).to_pandas() for k, v in gathered.items() if isinstance(v, list)}
    return pd.DataFrame(gathered | texts, copy=False)


def read_outcomes(path: Path) -> pd.DataFrame:
    """Read an `outcomes.csv`, which a spreadsheet may have saved again."""
    names = ("model", "controller", "patient")
    if path.is_file() and path.stat().st_size > _PAST_SPREADSHEETS_BYTES:
        as_text = dict.fromkeys(names, str)
        outcomes = pd.read_csv(path, dtype=as_text, keep_default_na=False, na_values=[""])
        texts = outcomes.select_dtypes(exclude="number").columns
        return outcomes.assign(**{name: restore_text(outcomes[name].fillna("")) for name in texts})
    required, text = (*names, "repeat", "failed"), (*names, *_LABELS, "cvga_zone")
    known = [name for name in (*_LABELS, *COLUMNS, *PERSON_COLUMNS) if name not in required]
    outcomes = read_table(path, required, known, text=text, others="keep")
    if periods := list(filter(PERIOD_COLUMN.fullmatch, outcomes.columns)):
        outcomes = read_table(path, required, [*known, *periods], text=text, others="keep")
    covariates = read_covariates(path, outcomes, filter(is_covariate, outcomes.columns))
    columns = ("model", *_LABELS, "controller", "patient", "repeat", *COLUMNS, *PERSON_COLUMNS)
    outcomes = outcomes[[name for name in columns if name in outcomes] + periods].join(covariates)
    return outcomes.astype({"repeat": int, "failed": int}).reset_index(drop=True)


def primary_conclusions(folder: Path) -> list[str]:
    """Return a sentence for each primary test of a finished trial, if it has any."""
    if not (folder / ANALYSIS).is_file():
        return []
    record = validate(TrialRecord, dict(read_run_record(folder)), folder / RECORD)
    plan = validate(Analysis, record.study["analysis"], folder / RECORD)
    return list(conclusions(Findings(plan, read_analysis(folder / ANALYSIS)), record.facts().unit))


def read_analysis(path: Path) -> pd.DataFrame:
    texts = ("model", "role", "outcome", "arm", "control", "covariate", "group", "test", "verdict")
    table = pd.read_csv(
        path, dtype=dict.fromkeys(texts, str), keep_default_na=False, na_values=[""]
    )
    return table.assign(**{name: restore_text(table[name].fillna("")) for name in texts})


def report_again(folder: Path, out: Path, unit: str | None = None) -> Path:
    """Write the report of a finished run as `out`/report.html, and return that path."""
    folder, out = absolute(folder), absolute(out)
    record = typed_record(read_run_record(folder), folder)
    if not isinstance(record, TrialRecord):
        raise InputError(f"{folder} holds a {record.kind}. Its report is in that folder.")
    facts = replace(record.facts(), unit=find_unit(unit)) if unit else record.facts()
    with output_files(out / REPORT) as output:
        outcomes, summary = read_outcomes(folder / OUTCOMES), record.trace_summary(folder / RECORD)
        write_report(output.staging / REPORT, outcomes, summary, facts, record.findings(outcomes))
    return out / REPORT


def _compare_with_fmu(arms: Sequence[Arm], outcomes: pd.DataFrame) -> FmuComparison | None:
    """Replay the lowest, the highest and the first run of the arm that ranges most widely.

    `arms` share one model. Returns None unless it ran in lockstep and its FMU is built.
    """
    world = arms[0].world
    if world.engine != "lockstep" or world.model.binary.existing() is None:
        return None
    runs = outcomes.loc[outcomes["model"] == world.model.name, ["controller", "repeat", *_EXTREMES]]
    by_arm = runs.fillna(dict.fromkeys(_EXTREMES, 0.0)).groupby("controller", observed=True)
    widest = (by_arm["max_mg_dl"].max() - by_arm["min_mg_dl"].min()).idxmax()
    arm, runs = next(arm for arm in arms if arm.name == widest), by_arm.get_group(widest)

    chosen = np.unique([0, runs["min_mg_dl"].argmin(), runs["max_mg_dl"].argmax()])
    patients, repeats = np.divmod(chosen, len(runs) // len(world.cohort))
    # An FMU cannot change its insulin, so the replay ends before any change.
    minutes = min([_REPLAYED_DAYS * DAY_MIN, *(each.minute - 1 for each in arm.world.changes[1:])])
    n_steps = min(arm.world.n_steps, int(minutes // arm.world.step_min))
    try:
        gap_mg_dl, problem = _gap_mg_dl(arm, patients, repeats, n_steps), None
    except GlucoFmuError as error:  # The trial's own results stand, and must still be written.
        gap_mg_dl, problem = None, str(error)
    return FmuComparison(
        gap_mg_dl=gap_mg_dl,
        controller=arm.name,
        patients=world.cohort.take(patients).names,
        days=n_steps * arm.world.step_min / DAY_MIN,
        problem=problem,
    )


def _gap_mg_dl(arm: Arm, patients: Integers, repeats: Integers, n_steps: int) -> float | None:
    seed = arm.world.setup.seed
    with (
        Master(arm.world, patients, repeats) as master,
        closing(closed_loop(arm, master, seed)) as loop,
    ):
        doses = list(map(deepcopy, islice(loop, n_steps)))
    return engine_gap_mg_dl(arm.world, patients, repeats, seed, doses)


def engine_gap_mg_dl(
    world: World, patients: Integers, repeats: Integers, seed: int, doses: Sequence[Dose]
) -> float | None:
    """Return the largest difference in glucose, or None if the FMU is not built.

    `doses` holds, for each step, what was asked for these patients.
    """
    if world.model.binary.existing() is None:
        return None
    gap_mg_dl = 0.0
    with (
        Master(replace(world, engine="lockstep"), patients, repeats) as fast,
        Master(replace(world, engine="fmpy"), patients, repeats) as real,
    ):
        fast.reset(seed)
        real.reset(seed)
        for dose in doses:
            fast.advance(dose)
            real.advance(dose)
            # A snack or correction that one side just misses would not measure the engine.
            given = slice(CARBS, REQUESTED)
            differs = (fast.samples[:, given] != real.samples[:, given]).any(axis=(0, 1))
            fast.active[:] = real.active[:] = fast.active & real.active & ~differs
            gaps = np.abs(fast.engine.glucose_mg_dl - real.engine.glucose_mg_dl)
            gap_mg_dl = gaps.max(initial=gap_mg_dl, where=fast.active)
    return float(gap_mg_dl)
