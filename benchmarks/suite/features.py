"""Every feature as Python calls it, small and large."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cosim.cohorts.catalog import load_cohort
from cosim.master.open_loop import simulate
from cosim.models.catalog import BUILT_IN, load_model
from cosim.outcomes.table import score
from cosim.scenarios.scenario import FAULTS
from pycontrol.catalog import catalog
from pycontrol.plugins.registry import installed_controllers
from pycontrol.trials.folder import report_again
from pycontrol.trials.run import run_study
from suite import inputs
from suite.loops import single_row, trial_row, vector_row
from suite.row import Call, Row, Work

_SIZES = (30, 1020)
_PLAIN_CLASS = f"{Path(__file__).parents[2]}/examples/one_patient_controller.py:SuspendAndBolus"
_LIFE = {
    "exercise": [{"at": "17:00"}],
    "illness": [{"minute": 0}],
    "dawn": {},
    "drift": {},
    "rescue": {},
}
_EXPORTS = ("plain.csv", "clarity.csv", "libreview.csv", "nightscout.json")


def rows() -> Iterator[Row]:
    yield from _physiology()
    yield from _closed_loops()
    yield from _results()
    yield from _real_data()
    for days in (1, 7):
        yield _row("systems", f"a loop of four FMUs, {days} d", _system, 1, days)
    for recipe, steps, minutes in (("ppo-general", 100_000, 5), ("sac-ilc", 10_000, 0)):
        work = Call(partial(_train, recipe, steps))
        name = f"{recipe}, {steps:,} steps"
        yield Row("training", name, work, steps * (minutes > 0), minutes / 1440)


def _row(group: str, name: str, prepare: Callable[..., Work], patients: int, days: int) -> Row:
    return Row(group, name, Call(partial(prepare, patients, days)), patients, days)


def _physiology() -> Iterator[Row]:
    yield single_row("gymnasium")
    for model in BUILT_IN:
        yield from (vector_row("models", slots, model) for slots in (30, 1024))
        yield vector_row("engines", 1, model, "fmpy")
        sample = Call(partial(_sample, model, 256))
        yield Row("cohorts", f"sample:256, {model}", sample)
    yield vector_row("engines", 30, engine="fmpy")
    if find_spec("pyfmi"):
        yield from (vector_row("engines", slots, engine="pyfmi") for slots in (1, 30))
    for patients, days in ((30, 1), (1000, 14)):
        yield _row("open loop", f"simulate, {patients:,} × {days} d", _simulate, patients, days)


def _closed_loops() -> Iterator[Row]:
    named = catalog()
    variants: list[tuple[str, str, dict[str, Any]]] = [
        *(("sensors", name, {"sensor": name}) for name in named["sensors"]),
        *(("pumps", name, {"pump": name}) for name in named["pumps"]),
        *(("pens", name, {"pen": name, "controller": "mdi"}) for name in named["pens"]),
        *(("scenarios", name, {"scenario": name}) for name in named["scenarios"]),
        *(("scenarios", f"with {part}", _with(**{part: _LIFE[part]})) for part in _LIFE),
        *(("faults", kind, _with(faults=[{"kind": kind, "at": "10:00"}])) for kind in FAULTS),
    ]
    for group, name, chosen in variants:
        yield from (trial_row(group, name, runs, **chosen) for runs in _SIZES)
    for name in sorted(installed_controllers().keys() - {"oref0"}):
        sizes = (1, 30, 300) if name.endswith("-paper") else (1, *_SIZES)  # Large networks.
        yield from (trial_row("controllers", name, runs, name) for runs in sizes)
    yield trial_row("controllers", "oref0", 1, "oref0", days=0.5)  # It has no batched form.
    yield from (trial_row("controllers", "a plain class", n, _PLAIN_CLASS) for n in (1, 30, 300))


def _with(**parts: object) -> dict[str, Any]:
    return {"scenario": {"base": "random-meals", **parts}}


def _results() -> Iterator[Row]:
    for runs, days in ((30, 1), (510, 14)):
        size = f"{runs:,} × {days} d"
        yield _row("outcomes", f"score, {size}", _score, runs, days)
        for traces in (False, True):
            name = f"run_study, {'with' if traces else 'no'} traces, {size}"
            yield _row("traces", name, partial(_study, traces=traces), runs, days)
    for runs in (30, 10_020):
        yield _row("reports", f"report_again, {runs:,} runs", _report, runs, 1)


def _real_data() -> Iterator[Row]:
    for days in (14, 90):
        for kind in _EXPORTS:
            yield _row("import", f"{kind}, {days} d", partial(_import, kind), 1, days)
        yield _row("reports", f"glucose profile, {days} d", _profile, 1, days)
    yield _row("fit", "fit_record, 3 d", _fit, 1, 3)


def _sample(model: str, patients: int) -> Work:
    return partial(load_cohort, load_model(model), f"sample:{patients}")


def _simulate(patients: int, days: int) -> Work:
    return partial(simulate, inputs.doses(days), cohort=f"sample:{patients}")


def _score(runs: int, days: int) -> Work:
    return partial(score, inputs.traces(days, "all", runs // 30))


def _study(runs: int, days: int, traces: bool, out: str = "trial") -> Callable[[], Any]:
    settings: dict[str, Any] = {"days": days, "repeats": runs // 30, "traces": traces}
    return partial(run_study, out=out, workers=1, controllers=["pid"], **settings)


def _report(runs: int, days: int) -> Work:
    trial = _study(runs, days, traces=False, out=f"trial-{runs}")()
    return partial(report_again, trial.folder.absolute(), Path("again"))


# What follows imports late, so that other rows' processes do not hold these modules.
def _import(kind: str, _: int, days: int) -> Work:
    from cosim.records.load import read_record

    return partial(read_record, inputs.export(kind, days))


def _profile(_: int, days: int) -> Work:
    from cosim.reports.agp import report_record

    record: Any = _import("plain.csv", 1, days)()
    return partial(report_record, record, "profile")


def _fit(_: int, days: int) -> Work:
    from cosim.fitting.fit import fit_record

    record: Any = _import("plain.csv", 1, days)()
    return partial(fit_record, record, load_model("uva-padova"))


def _system(_: int, days: int) -> Work:
    from cosim.actions.system_run import run_system

    return partial(run_system, inputs.system(), out="system", days=days)


def _train(recipe: str, steps: int) -> Work:
    from pycontrol.learning.recipe import load_recipe
    from pycontrol.learning.training import train

    chosen = load_recipe(recipe, {"steps": steps}, {"cohort": "sample:500"})
    return partial(train, chosen, "policy.safetensors")
