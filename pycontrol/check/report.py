"""The verdict as files: a page, JUnit XML for CI services, and what replays a finding."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
import tomli_w
from markupsafe import Markup

from cosim.arrays import Floats
from cosim.clock import DAY_MIN
from cosim.errors import InputError
from cosim.reports import page
from cosim.reports.day import Day
from cosim.reports.day_page import day_charts
from cosim.reports.glucose_charts import (
    DOSE_COLORS,
    dose_chart,
    dose_colors,
    glucose_chart,
    glucose_top_mg_dl,
    time_axis,
)
from cosim.reports.page import Cell
from cosim.reports.svg import Axis, series_color
from pycontrol.check.challenges import JUDGED, words_for
from pycontrol.check.findings import (
    Finding,
    Plot,
    SavedRun,
    Status,
    Verdict,
    headline,
    printable,
    summary,
)
from pycontrol.check.jobs import GLUCOSE, Course
from pycontrol.check.references import label
from pycontrol.check.scripts import scripts_document
from pycontrol.plugins.registry import controller_name, spell_out

_OWN_COLOR, _MOMENT_COLOR = series_color(0), "#b3261e"
_PAIR = re.compile(r"\[\n +([-\d.]+),\n +([-\d.]+),\n *\]")  # Which tomli_w puts on four lines.
_AFTER_MIN = 240  # Of a longer run, the day that ends this long after the worst moment is shown.


def write_report(path: Path, verdict: Verdict) -> None:
    def of(*parts: str) -> list[Finding]:
        return [finding for finding in verdict.findings if finding.part in parts]

    def wrong(*parts: str) -> list[Finding]:
        return [finding for finding in of(*parts) if finding.status in ("failed", "warning")]

    blocks = [
        _summary(verdict),
        *(_finding(finding) for finding in wrong("contract", "dosing")),
        *(_finding(finding) for finding in of("search") if finding.status != "skipped"),
        _challenges(of("challenges"), wrong("challenges")),
        page.section(
            "The other checks",
            "The contract and the dosing probes feed it scripted readings, except for endurance.",
            _statuses(
                [f for f in verdict.findings if not (f.scores or (f.part == "search" and f.replay))]
            ),
        ),
    ]
    kind = "Quick check" if verdict.quick else "Full check"
    page.write_page(
        path, f"{verdict.controller}: {verdict.status}", f"{kind} of a controller", blocks
    )


def _summary(verdict: Verdict) -> Markup:
    statuses: tuple[Status, ...] = ("failed", "warning", "passed", "skipped")
    counts = ", ".join(f"{n} {s}" for s in statuses if (n := len(verdict.having(s))))
    facts = summary(verdict) | {
        "Checks": counts,
        "Patient-days": f"{verdict.patient_days:,.0f}",
        "Size": f"{verdict.size} of 7 (quick is 5)" if verdict.size else "–",
        "References": "; ".join(map(label, verdict.references)) or "none",
        "Seed": str(verdict.seed),
    }
    told = [headline(verdict)] if verdict.status == "incomplete" else verdict.causes
    notices = map(page.notice, told)
    note = "It did no more harm than the marks allow. That is no proof of safety."
    return page.section("Verdict", note if verdict.passed else "", *notices, page.facts(facts))


def _finding(finding: Finding) -> Markup:
    return page.section(_title(finding), "", _evidence(finding))


def _title(finding: Finding) -> str:
    aside = " (a warning)" * (finding.status == "warning")
    return f"{finding.name}: {finding.cause or finding.status}{aside}"


def _evidence(finding: Finding) -> Markup:
    replay = f"Replay it with: {finding.command()}" if finding.study else ""
    words = page.bullets(filter(None, (finding.detail, finding.remedy, replay)))
    plots = [_plot(plot) for plot in finding.plots]
    return page.columns(2, *plots, words) if len(plots) == 1 else words + page.columns(2, *plots)


def _plot(plot: Plot) -> Markup:
    course = plot.course
    minutes = course.interval_min * np.arange(len(course.signals["cgm_mg_dl"]), dtype=np.float64)
    last_min = minutes[-1] + course.interval_min
    end_min = min(max((plot.minute or last_min) + _AFTER_MIN, DAY_MIN), last_min)
    if GLUCOSE not in course.signals:
        shown = (minutes < end_min) & (minutes >= end_min - DAY_MIN) | (plot.minute is None)
        return _scripted(plot, minutes[shown], {k: v[shown] for k, v in course.signals.items()})
    day = Day.of(
        plot.title,
        {key: each for key, each in course.signals.items() if key != "asleep" or not each.all()},
        course.interval_min,
        course.start_minute_of_day,
        failed=course.failed,
        references={name: _aligned(other, minutes) for name, other in plot.others.items()},
    )
    return Markup("<div>{}</div>").format(
        day_charts([day.between(end_min - DAY_MIN, end_min)], width=520)
    )


def _aligned(course: Course, minutes: Floats) -> Floats:
    glucose = course.signals[GLUCOSE]
    return np.interp(minutes, course.interval_min * np.arange(len(glucose)), glucose)


def _scripted(plot: Plot, minutes: Floats, signals: Mapping[str, Floats]) -> Markup:
    """A script has readings and doses, but no patient for a day view."""
    course, readings = plot.course, signals["cgm_mg_dl"]
    clock = time_axis(minutes[0], minutes[-1] + course.interval_min, course.start_minute_of_day)
    x = Axis(clock.low, clock.high, clock.ticks, clock.title * (clock.title == "Days"))
    top = glucose_top_mg_dl(np.nan_to_num(readings).max())
    chart = glucose_chart(x, plot.title, top, size=(520, 230))
    chart.line(minutes, readings, _OWN_COLOR, 2.2)
    colors = {"scripted readings": _OWN_COLOR}
    if plot.minute is not None:
        chart.line(plot.minute, (0, top), _MOMENT_COLOR, 1.5)
        colors[f"minute {plot.minute}"] = _MOMENT_COLOR
    bolus_u = signals["bolus_u"] + signals["by_hand_u"]
    signals = {**signals, "carbs_g": signals["announced_carbs_g"], "bolus_u": bolus_u}
    amounts = {name: signals[name].tolist() for name in DOSE_COLORS}
    lanes = dose_chart(x, minutes, amounts, course.interval_min)
    colors |= dose_colors([name for name, given in amounts.items() if any(given)])
    return page.figure(plot.title, chart, lanes, page.legend(colors))


def _challenges(findings: Sequence[Finding], failed: Sequence[Finding]) -> Markup:
    rows = [
        [
            Cell(finding.name if place == 0 else ""),
            Cell(score.model, f"{score.runs} runs"),
            Cell(page.number(score.values["tir"])),
            *(
                Cell(
                    page.number(score.values[key]),
                    f"mark {page.number(score.marks[key])}" if score.marks else "",
                    "bad" if key in score.missed else None,
                )
                for key in JUDGED
            ),
        ]
        for finding in findings
        for place, score in enumerate(finding.scores)
    ]
    if not rows and not failed:
        return Markup()
    header = [
        "Challenge",
        "Model",
        "In range",
        *(words_for(key).capitalize() for key in JUDGED),
    ]
    return page.section(
        "Challenges",
        "Percent of the time, by plasma glucose in mg/dL, each with its pass mark.",
        *(
            page.folded(_title(each), _evidence(each), is_open=place < 2)
            for place, each in enumerate(failed)
        ),
        page.table(header, rows, n_labels=2),
    )


def _statuses(findings: Sequence[Finding]) -> Markup:
    marks: dict[Status, Literal["good", "bad"]] = {"passed": "good", "failed": "bad"}
    rows: list[list[str | Cell]] = [
        [each.name, Cell(each.status, verdict=marks.get(each.status)), each.cause or each.detail]
        for each in findings
    ]
    return page.table(["Check", "Result", "What was seen"], rows, n_labels=3)


def junit_xml(verdict: Verdict) -> str:
    findings = list(verdict.findings)
    if verdict.status == "incomplete":  # Or a CI service would show it as a pass.
        findings.append(
            Finding("failed", "Incomplete", headline(verdict), part="contract", name="complete")
        )
    root = Element("testsuites", _counts(findings), name="glucofmu check")
    suite = SubElement(root, "testsuite", _counts(findings), name=printable(verdict.controller))
    for finding in findings:
        names = {"classname": f"glucofmu.{finding.part}", "name": finding.name}
        case = SubElement(suite, "testcase", names, time=f"{finding.seconds:.3f}")
        message = printable(finding.message)
        if finding.status == "failed":
            failure = SubElement(case, "failure", message=message, type=finding.cause)
            failure.text = message + (f"\nReplay: {finding.command()}" if finding.study else "")
        elif finding.status == "skipped":
            SubElement(case, "skipped", message=message)
        elif finding.status == "warning" or finding.replay:
            SubElement(case, "system-out").text = message
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _counts(findings: Sequence[Finding]) -> dict[str, str]:
    statuses = [finding.status for finding in findings]
    return {
        "tests": str(len(findings)),
        "failures": str(statuses.count("failed")),
        "errors": "0",
        "skipped": str(statuses.count("skipped")),
        "time": f"{sum(finding.seconds for finding in findings):.3f}",
    }


def replay_text(finding: Finding, controller: object, options: Mapping[str, Any], seed: int) -> str:
    """Return the study of a finding in closed loop, or else its scripts."""
    title, notes = f"{finding.name} of {controller_name(controller, options)}", [finding.message]
    try:
        use, options, folder = spell_out(controller, options, Path.cwd())
    except InputError as error:
        use, options, folder = controller_name(controller), {}, Path.cwd()
        notes.append(f"{error} Then set `use` and `options` here.")
    choice: dict[str, Any] = {"use": use, "folder": str(folder)}
    if given := {key: value for key, value in options.items() if value is not None}:
        choice["options"] = given
    if saved := finding.replay:
        document = {"version": 1, "title": title, **_study(finding.name, saved, choice, seed)}
        notes += [
            f"In outcomes.csv, {saved.patient} has {column} = {value:.1f} in repeat "
            f"{saved.run.repeats[0]}."
            for column, value in saved.expected.items()
        ]
    else:
        assert finding.scripted is not None
        document = scripts_document(finding.scripted, choice)
    comments = [f"# {line}\n" for note in notes for line in textwrap.wrap(printable(note), 98)]
    return "".join(comments) + "\n" + _PAIR.sub(r"[\1, \2]", tomli_w.dumps(document))


def _study(name: str, saved: SavedRun, choice: Mapping[str, Any], seed: int) -> dict[str, Any]:
    run, cohort = saved.run, saved.run.physiology.cohort
    # Only a built-in patient can be named alone.
    is_built_in = cohort and ":" not in cohort and not Path(cohort).is_file()
    ports = getattr(run.physiology, "ports", None)
    return {
        "model": _absolute(run.physiology.model),
        **({"ports": str(ports.absolute())} if ports else {}),
        **({"cohort": saved.patient if is_built_in else _absolute(cohort)} if cohort else {}),
        "days": run.minutes / DAY_MIN,
        "repeats": int(run.repeats[0]) + 1,
        "seed": seed,
        "controllers": [choice],
        "scenario": {"name": name, **run.scenarios[0]},
    }


def _absolute(name: str) -> str:
    return str(Path(name).absolute()) if Path(name).is_file() else name
