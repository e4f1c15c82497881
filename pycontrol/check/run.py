"""Runs all checks on one controller. This is `glucofmu check`."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any

from cosim.cohorts.catalog import cohort_text
from cosim.errors import InputError, suggest
from cosim.files.output import output_folder, refuse_occupied, write_text
from cosim.files.paths import absolute, restores_working_folder
from cosim.files.run_record import RunRecord, write_run_record
from cosim.master.setup import DEFAULT_MODEL
from pycontrol.check.challenges import REPEATED_LOWS, Challenges
from pycontrol.check.contract import CONTRACT, ESSENTIAL, SILENCE
from pycontrol.check.dosing import DOSING
from pycontrol.check.findings import JUNIT, LEFT_OUT, REPORT, Finding, Outcome, Verdict, skipped
from pycontrol.check.harness import QUICK_SIZE, Check, Harness, explain
from pycontrol.check.jobs import Breakdown
from pycontrol.check.marks import Chosen, Marks, load_marks
from pycontrol.check.report import junit_xml, replay_text, write_report
from pycontrol.check.sandbox import Sandbox
from pycontrol.check.search import Search
from pycontrol.check.sweeps import SWEEPS
from pycontrol.plugins.registry import controller_name
from pycontrol.trials.workers import Workers

_MOST_DEATHS = 3  # Each costs a new process. A hang costs a long wait, so one is enough.
_PARTS = ("contract", "dosing", "challenges", "search")


@restores_working_folder
def check_controller(
    controller: object,
    *,
    out: Path | str | None = None,
    quick: bool = False,
    marks: Marks | Mapping[str, Any] | Path | str | None = None,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    model: str | Path | None = None,
    ports: Path | None = None,
    cohort: str | Path | Sequence[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    fail_fast: bool = False,
    progress: Callable[[float, float], None] = lambda done, total: None,
) -> Verdict:
    """Check a controller's contract, probe its dosing, challenge it, and search for its worst day.

    `controller` and `options` are whatever `load_controller` takes. `marks` is a marks file or its
    content. If `out` is given, it gets the report, JUnit XML and the studies that replay each find.
    """
    began, marks, options = time.monotonic(), load_marks(marks), dict(options or {})
    if not 0 <= seed < 2**63:
        raise InputError(f"The seed must be from 0 to 2^63 - 1, not {seed}.")
    challenges, chosen = Challenges(marks).checks(), None
    checks = [*CONTRACT, *DOSING, *SWEEPS, *challenges, *Search().checks(), SILENCE]
    if model is not None or ports is not None or cohort is not None:
        text = None if cohort is None else cohort_text(cohort)
        chosen = Chosen(model=str(model or DEFAULT_MODEL), ports=ports, cohort=text)
    where = Workers(workers, scheduler).for_job(n_tasks=2**31, cost_s=inf) or Workers(1)
    _check_names([check.name for check in checks], marks)
    folder = None if out is None else absolute(out)
    if folder:
        refuse_occupied(folder)

    with Sandbox(controller, options, seed=seed, hang_s=marks.hang_s) as sandbox:
        harness = Harness(sandbox, marks, quick, seed, chosen, where.count or 1, scheduler)
        _run_checks(harness, checks, progress, fail_fast)
    least = max(harness.wanted_size.number, QUICK_SIZE)
    verdict = Verdict(
        controller=controller_name(controller, options),
        quick=quick,
        seed=seed,
        findings=_confirm_suspects(list(harness.findings.values()), marks),
        references=harness.references,
        size=harness.size.number if harness.speed else None,
        is_complete=harness.speed is not None and harness.size.number >= least,
        effectiveness=harness.effectiveness,
        patient_days=harness.patient_days,
        seconds=time.monotonic() - began,
        folder=folder,
    )
    if folder:
        write_folder(folder, verdict, controller, options)
    return verdict


def _check_names(names: Sequence[str], marks: Marks) -> None:
    for name in marks.skip:
        if name not in names:
            raise InputError(f"The marks skip '{name}', which is no check. {suggest(name, names)}")
        if name in (check.name for check in ESSENTIAL):
            raise InputError(f"The marks skip '{name}', which all other checks need. Take it out.")
    for name in marks.challenges:
        if names.count(name) > 1:
            raise InputError(f"'{name}' is the name of another check. Rename that challenge.")


def _run_checks(
    harness: Harness,
    checks: list[Check],
    progress: Callable[[float, float], None],
    fail_fast: bool,
) -> None:
    why_stopped = ""
    for done, check in enumerate(checks):
        progress(done, len(checks))
        began = time.monotonic()
        if check.name in harness.marks.skip:
            outcome = skipped("The marks skip it.")
        elif why_stopped and check is not SILENCE:
            outcome = skipped(why_stopped)
        elif check.part != "contract" and harness.has_failed("independent"):
            outcome = skipped("Its result would mean nothing until 'independent' passes.")
        else:
            outcome = _attempt(harness, check)
            why_stopped = _why_stop(harness, check, outcome, fail_fast)
            if check is ESSENTIAL[-1] and harness.is_slow:
                _tell_duration(harness)
                checks[done + 1 :] = sorted(checks[done + 1 :], key=_can_wait)
        seconds = time.monotonic() - began
        finding = Finding(**vars(outcome), part=check.part, name=check.name, seconds=seconds)
        harness.findings[check.name] = finding


def _can_wait(check: Check) -> bool:
    """Sweeps run in one process, so a slow controller meets the challenges first."""
    return check in (*SWEEPS, SILENCE) or check.part == "search" or check.name == REPEATED_LOWS


def _why_stop(harness: Harness, check: Check, outcome: Outcome, fail_fast: bool) -> str:
    if check is ESSENTIAL[-1] and outcome.status == "warning":
        return LEFT_OUT
    kinds = [breakdown.kind for breakdown in harness.breakdowns]
    is_hopeless = check is ESSENTIAL[-1] and harness.speed is None
    if is_hopeless or "hung" in kinds or kinds.count("died") >= _MOST_DEATHS:
        return "It cannot run until the failure above is mended."
    if outcome.status == "failed" and (fail_fast or harness.is_slow):
        return "The controller has already failed."
    return ""


def _tell_duration(harness: Harness) -> None:
    minutes, cores = harness.expected_s / 60, harness.cores
    shared = "the cluster's workers" if harness.scheduler else f"{cores} core{'s' * (cores > 1)}"
    logging.getLogger("glucofmu").warning(
        "This check needs about %.0f min of one core's time, shared among %s. It ends at the "
        "first failure.",
        minutes,
        shared,
    )


def _attempt(harness: Harness, check: Check) -> Outcome:
    try:
        return check.run(harness)
    except Breakdown as breakdown:
        if not harness.has_seen(breakdown):
            return explain(harness, breakdown)
        harness.breakdowns.append(breakdown)
        return skipped("The controller broke here too, in a way that is already reported.")


def _confirm_suspects(findings: list[Finding], marks: Marks) -> list[Finding]:
    """Fail each suspect probe whose harm showed in closed loop, and pass the others."""
    failed = [each for each in findings if each.status == "failed"]
    explained = {side for each in failed if each.part == "dosing" for side in each.sides}
    harms = [each for each in failed if each.part in ("challenges", "search")]
    harms = [each for each in harms if explained.isdisjoint(each.sides)]

    def judged(finding: Finding) -> Finding:
        is_confirmed = any(finding.explains(harm) for harm in harms)
        is_warning = finding.status == "warning" and finding.name != "speed"
        if is_confirmed or (is_warning and marks.fail_on_warning):
            return replace(finding, status="failed")
        return replace(finding, cause="", remedy="") if finding.status == "passed" else finding

    return sorted(map(judged, findings), key=lambda finding: _PARTS.index(finding.part))


def write_folder(
    out: Path, verdict: Verdict, controller: object, options: Mapping[str, Any]
) -> None:
    with output_folder(out) as folder:
        for finding in verdict.findings:
            if finding.study:
                text = replay_text(finding, controller, options, verdict.seed)
                write_text(folder.staging / finding.study, text)
        write_report(folder.staging / REPORT, verdict)
        write_text(folder.staging / JUNIT, junit_xml(verdict))
        asked = {"controller": verdict.controller, "seed": verdict.seed, "quick": verdict.quick}
        write_run_record(folder.staging, RunRecord.model_validate({"kind": "check", **asked}))
