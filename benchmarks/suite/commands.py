"""The command line, with start-up included."""

from collections.abc import Iterator
from functools import partial

from suite import inputs
from suite.row import Row, Work, glucofmu


def rows() -> Iterator[Row]:
    yield Row("start-up", "--help", glucofmu("--help"), least_runs=3)
    name = "run, 30 patients, 2 controllers"
    yield Row("start-up", name, glucofmu("run --out trial"), 60, least_runs=5)
    yield _row("list")
    yield _row("inspect uva-padova")
    yield _row("cohort sample:10000 --out cohort.csv")
    yield _row("simulate --inputs ../1-doses.csv", partial(inputs.doses, 1), 30)
    yield _row("run --controller pid --engine fmpy --out trial", patients=30)
    yield _row("run --controller pid --cohort sample:2560 --days 14 --out trial", None, 2560, 14)
    yield _row("report ../14-clarity.csv", partial(inputs.export, "clarity.csv", 14), 1, 14)
    yield _row("fit ../14-plain.csv", partial(inputs.export, "plain.csv", 14), 1, 14)
    yield _row("export pid")
    yield _row("validate --challenges-only --out validation")
    yield _row("validate --out validation")
    yield _row("system ../loop.ssp --days 1", inputs.system, 1)
    yield _row("train ppo-general --steps 20000 --cohort adults")
    yield Row("commands", "check pid --quick", glucofmu("check pid --quick", exit_codes=(0, 1)))


def _row(line: str, prepare: Work | None = None, patients: int = 0, days: int = 1) -> Row:
    name = line.partition(" --out")[0].replace("../", "")
    return Row("commands", name, glucofmu(line, prepare), patients, days)
