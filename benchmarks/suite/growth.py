"""Features at a usual size, and at ten times that. Time and memory may grow as the job does."""

import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import glucofmu
from suite import inputs
from suite.days import vector_day
from suite.row import Call, Command, Row, Work
from suite.row import glucofmu as command

GROUP = "growth"
_ROOT = Path(__file__).parents[2]
_PLAIN_CLASS = f"{_ROOT}/examples/one_patient_controller.py:SuspendAndBolus"
_LIVING: dict[str, Any] = {"scenario": "free-living", "traces": False}
_DRAW = {"patient": True, "scenario": ["random-meals", "eventful"], "start_mg_dl": [90, 220]}


def rows() -> Iterator[Row]:
    for name, size, prepare in (*_trials(), *_environments(), *_files()):
        yield from _pair(name, size, lambda n, prepare=prepare: Call(partial(prepare, n)))
    for line, size, prepare in (
        ("cohort people:{} --out cohort.csv", 3000, None),
        ("report ../{}-people.csv", 7, partial(inputs.people, 14)),
        ("report ../trial-{} --patient adult#003 --day 2 --out day", 9, _stored),
        ("check pid --quick --workers 1 --cohort sample:{}", 23, None),
        ("build uva-padova --portable --cohort sample:{} --out cohort.ssp", 70, None),
    ):
        name = line.partition(" --out")[0].replace("../", "")
        yield from _pair(name, size, partial(_command, line, prepare))


def _pair(name: str, size: int, work: Callable[[int], Call | Command]) -> Iterator[Row]:
    small = Row(GROUP, name.format(f"{size:,}"), work(size), least_runs=3)
    yield small
    yield Row(GROUP, name.format(f"{10 * size:,}"), work(10 * size), tenth=small)


def _command(line: str, prepare: Callable[[int], object] | None, size: int) -> Command:
    exit_codes = (0, 1) if line.startswith("check") else (0,)
    return command(line.format(size), prepare and partial(prepare, size), exit_codes)


def _run(**study: Any) -> Work:
    return partial(glucofmu.run, out="trial", workers=1, **study)


def _trials() -> Iterator[tuple[str, int, Callable[[int], Work]]]:
    def people(n: int) -> Work:
        return _run(controllers="hybrid", cohort=f"people:{n}", days=5, **_LIVING)

    def protocol(days: int, people: int = 40) -> Work:
        return _run(
            arms=["basal-bolus", {"controller": "hybrid", "insulin": "faster-aspart"}],
            run_in=3,
            scoring={"periods": ["night", "after-meals", "weeks"]},
            analysis={"secondary": ["tbr70", "tir_night"], "subgroups": ["age", "tir_run_in"]},
            cohort=f"people:{people}",
            days=days,
            **_LIVING,
        )

    def arms(n: int) -> Work:
        scaled = [{"name": str(i), "scale": {"basal_u_h": 1 + i / 100}} for i in range(n)]
        return _run(arms=[{"controller": "pid", **arm} for arm in scaled], analysis={})

    def sweep(n: int) -> Work:
        grid = {"target_mg_dl": [110 + i / 4 for i in range(n)]}
        return partial(glucofmu.sweep, "pid", grid, cohort="sample:23", days=2, workers=1)

    def sbml(n: int) -> Work:
        model, ports = inputs.from_manual("sbml.md", "minimal.xml", "map.toml")
        return _run(model=model, ports=ports, cohort=f"sample:{n}", controllers="basal-bolus")

    yield "run, people:{}", 170, people
    yield "run, arms, run-in and analysis, {} d", 13, protocol
    yield "run, arms, run-in and analysis, people:{}", 130, partial(protocol, 7)
    yield "run, {} arms", 4, arms
    yield "sweep, {} points", 7, sweep
    for name, size, keys in (
        ("signals", 70, lambda: {"controllers": "hybrid", "signals": True}),
        ("recorded variables", 70, lambda: {"controllers": "pid", "record": "plasmaInsulin"}),
        ("firmware", 13, lambda: {"controllers": str(_firmware())}),
        ("a plain class", 13, lambda: {"controllers": _PLAIN_CLASS}),
    ):
        name = f"run, {name}, sample:{{}} × 3 d"
        yield name, size, lambda n, keys=keys: _run(cohort=f"sample:{n}", days=3, **keys())
    yield "run, SBML, sample:{}", 230, sbml


def _environments() -> Iterator[tuple[str, int, Callable[[int], Work]]]:
    living = {"cohort": "people:300", "scenario": "free-living"}
    for name, options in (
        ("free-living", living),
        ("free-living, episodes end at every step", living | {"staggered": True, "days": 1}),
        ("recorded variables", {"record": "plasmaInsulin"}),
        ("draws", {"draw": _DRAW, "true_state": True}),
    ):
        yield f"make_vec, {name}, {{}}", 300, partial(vector_day, **options)


def _files() -> Iterator[tuple[str, int, Callable[[int], Work]]]:
    def day_view(days: int, traces: bool) -> Work:
        trial = _stored(days, traces)
        return partial(glucofmu.report, trial, out="day", patient="adult#003", day=2)

    def read(kind: str, days: int) -> Work:
        return partial(glucofmu.read_record, inputs.export(kind, days))

    def fit(days: int) -> Work:
        return partial(glucofmu.fit, inputs.export("plain.csv", days), days=days, out="twin.csv")

    yield "day view from traces, {} d", 9, partial(day_view, traces=True)
    yield "day view by a rerun, {} d", 9, partial(day_view, traces=False)
    for kind in ("plain.csv", "carelink.csv", "tidepool.json", "nightscout.json"):
        yield f"read_record, {kind}, {{}} d", 37, partial(read, kind)
    yield "fit, {} d", 2, fit


def _stored(days: int, traces: bool = True) -> Path:
    folder = Path(f"trial-{days}" + "-without-traces" * (not traces)).absolute()
    if not folder.exists():
        glucofmu.run(out=folder, days=days, traces=traces, workers=1)
    return folder


def _firmware() -> Path:
    library, headers = Path("libfirmware.so").absolute(), _ROOT / "pycontrol/plugins/firmware"
    options = ("-O2", "-shared", "-fPIC", f"-I{headers}", "-o", library)
    subprocess.run(("cc", *options, _ROOT / "examples/firmware.c"), check=True)
    return library
