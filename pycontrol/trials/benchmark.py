"""The free-living benchmark: fixed people, on whom any controller is scored in the same way."""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from cosim.errors import InputError, suggest
from pycontrol.learning.evaluation import BENCHMARK_SEEDS
from pycontrol.trials.run import run_study

DAYS = 14
SIZES = {"validation": 200, "test": 500}  # Of each group.
GROUPS = {"adults": "", "children": ":children"}
_COLUMNS = ("tir", "tbr70", "tbr54", "mean_mg_dl", "treatments_day")


def run_benchmark(
    controllers: Sequence[object],
    people: str = "validation",
    out: Path | None = None,
    workers: int | None = None,
    progress: Callable[[float, float], None] | None = None,
) -> pd.DataFrame:
    """Return a row for each group and controller. `out` gets a run folder for each group."""
    if people not in SIZES:
        raise InputError(f"The benchmark scores no '{people}' people. {suggest(people, SIZES)}")
    if out is None:
        with TemporaryDirectory() as folder:
            return run_benchmark(controllers, people, Path(folder), workers, progress)
    tables = []
    for group, suffix in GROUPS.items():
        result = run_study(
            out=out / group,
            workers=workers,
            progress=progress or (lambda done, total: None),
            title=f"The free-living benchmark: {people} {group}",
            controllers=list(controllers),
            cohort=f"people:{SIZES[people]}{suffix}",
            scenario="free-living",
            days=DAYS,
            seed=BENCHMARK_SEEDS[people],
            traces=False,
        )
        runs = result.outcomes.assign(group=group).groupby(["group", "controller"], sort=False)
        table = runs[list(_COLUMNS)].mean()
        table.insert(1, "tir_se", runs["tir"].sem())
        tables.append(table.assign(failed=runs["failed"].sum().astype(int)))
    return pd.concat(tables).reset_index()
