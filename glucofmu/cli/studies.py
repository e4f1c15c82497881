"""The commands that simulate patients and report on them."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from glucofmu.cli.options import DateOrder, Library, Person, one_or_all
from glucofmu.cli.progress import progress_bar

_COHORT_HELP = (
    "A cohort's or patient's name, which may be repeated, people:N, sample:N or a CSV file."
)
_Insulin = Annotated[
    str | None, Option(help="aspart, lispro, faster-aspart or regular.  [default: aspart]")
]
_Record = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A model's variable to keep, as plasmaInsulin; may be repeated."),
]
_LongActingInsulin = Annotated[
    str | None,
    Option(help="glargine-u100, glargine-u300, degludec or icodec.  [default: glargine-u100]"),
]


@contextmanager
def _uncollected() -> Iterator[None]:
    """Imports leave hardly any garbage, and looking for it takes a tenth of their time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # With the next call, this makes every object old without visiting it.
        gc.unfreeze()
        gc.enable()


def run(
    study: Annotated[
        str | None, Argument(help="A study file, or free-living. Options override what it says.")
    ] = None,
    out: Annotated[
        Path, Option(help="A new or empty folder, or this study's unfinished one.")
    ] = Path("trial"),
    model: Annotated[
        list[str] | None,
        Option(help="A built-in model, .mo or .fmu; may be repeated.  [default: uva-padova]"),
    ] = None,
    ports: Annotated[Path | None, Option(help="The port map of a .mo or .fmu file.")] = None,
    library: Library = None,
    cohort: Annotated[list[str] | None, Option(help=_COHORT_HELP)] = None,
    controller: Annotated[
        list[str] | None,
        Option(
            help="A name, file.py:Class, module:Class or file, with any options after it, as in "
            "pid:target_mg_dl=110; may be repeated.  [default: basal-bolus and pid]"
        ),
    ] = None,
    scenario: Annotated[
        str | None, Option(help="A name, or a TOML or CSV file.  [default: random-meals]")
    ] = None,
    sensor: Annotated[str | None, Option(help="A sensor's name.  [default: dexcom-g6]")] = None,
    pump: Annotated[str | None, Option(help="A pump's name.  [default: omnipod]")] = None,
    insulin: _Insulin = None,
    long_acting_insulin: _LongActingInsulin = None,
    days: Annotated[
        float | None, Option(help="The length of a run.  [default: the scenario's]")
    ] = None,
    repeats: Annotated[
        int | None, Option(help="Runs of each patient, with other meals and noise.  [default: 1]")
    ] = None,
    seed: Annotated[int | None, Option(help="Sets samples, meals and noise.  [default: 0]")] = None,
    engine: Annotated[
        str | None, Option(help="auto, lockstep, fmpy or pyfmi.  [default: auto]")
    ] = None,
    traces: Annotated[
        bool | None, Option("--traces/--no-traces", help="Write traces.parquet.  [default: yes]")
    ] = None,
    record: _Record = None,
    unit: Annotated[str | None, Option(help="mmol/L, for the report.  [default: mg/dL]")] = None,
    workers: Annotated[int | None, Option(help="Processes to use.  [default: all cores]")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
) -> None:
    """Try controllers on a cohort. Writes a report, outcomes and traces."""
    with _uncollected():
        from cosim.files.output import REPORT, UNFINISHED
        from pycontrol.trials.folder import primary_conclusions
        from pycontrol.trials.run import run_study
        from pycontrol.trials.summary import summary_text

    try:
        with progress_bar("patient-days") as progress:
            trial = run_study(
                study,
                out=out,
                workers=workers,
                scheduler=scheduler,
                progress=progress,
                models=model or None,
                ports=ports,
                library=library or None,
                cohort=one_or_all(cohort),
                controllers=controller or None,
                scenario=scenario,
                sensor=sensor,
                pump=pump,
                insulin=insulin,
                long_acting_insulin=long_acting_insulin,
                days=days,
                repeats=repeats,
                seed=seed,
                engine=engine,
                traces=traces,
                record=record or None,
                unit=unit,
            )
    except KeyboardInterrupt:
        if (out / UNFINISHED).exists():
            typer.echo("Interrupted. The same command carries on from here.", err=True)
        raise

    if trial.resumed_runs:
        typer.echo(f"Resumed with {trial.resumed_runs:,} runs already finished.")
    typer.echo(summary_text(trial.summary) + "\n")
    for sentence in primary_conclusions(trial.folder):
        typer.echo(sentence)
    for each in trial.record.models:
        if each.why_not_lockstep:
            typer.echo(f"{each.name} ran on {each.engine}, not lockstep: {each.why_not_lockstep}")
        if each.replay and each.replay.problem:
            typer.echo(f"{each.name}: the replay on the FMU failed. {each.replay.problem}")
        elif each.replay:
            gap = f"{each.replay.gap_mg_dl:.2g} mg/dL"
            typer.echo(f"{each.name}: on replay, lockstep and the FMU differ by at most {gap}.")
    typer.echo(f"Report: {out / REPORT}")


def simulate(
    inputs: Annotated[
        Path, Option(help="A table of minute, insulin_u_min, carbs_g_min and maybe patient.")
    ],
    out: Annotated[Path, Option(help="The CSV file to write.")] = Path("glucose.csv"),
    model: Annotated[str, Option(help="A built-in name, a .mo or a .fmu.")] = "uva-padova",
    cohort: Annotated[list[str] | None, Option(help=_COHORT_HELP)] = None,
    engine: Annotated[str, Option(help="auto, lockstep, fmpy or pyfmi.")] = "auto",
    ports: Annotated[Path | None, Option(help="The port map of a .mo or .fmu file.")] = None,
    seed: Annotated[int, Option(min=0, help="The seed of a sampled cohort.")] = 0,
    insulin: _Insulin = None,
    long_acting_insulin: _LongActingInsulin = None,
    record: _Record = None,
) -> None:
    """Give patients set doses and meals. Writes their true glucose."""
    from cosim.master.open_loop import simulate_to_csv

    rows, units = simulate_to_csv(
        out,
        inputs,
        model,
        one_or_all(cohort),
        engine=engine,
        ports=ports,
        seed=seed,
        record=record or (),
        insulin=insulin,
        long_acting_insulin=long_acting_insulin,
    )
    typer.echo(f"Wrote {rows:,} rows to {out}")
    for name, unit in units.items():
        typer.echo(f"{name} is in {unit}." if unit else f"{name} has no declared unit.")


def report(
    file: Annotated[
        Path,
        Argument(
            help="A sensor's, pump's or app's export, a table of time and glucose, or a run folder."
        ),
    ],
    out: Annotated[Path, Option(help="Folder for report.html and outcomes.csv.")] = Path("report"),
    patient: Annotated[str | None, Option(help="Show one day of this patient of the run.")] = None,
    day: Annotated[int | None, Option(help="That day, from 1.  [default: the worst]")] = None,
    repeat: Annotated[int | None, Option(help="That patient's repeat.  [default: 0]")] = None,
    controller: Annotated[
        list[str] | None, Option(help="Only this arm in the day view. It may be repeated.")
    ] = None,
    unit: Annotated[
        str | None, Option(help="mg/dL or mmol/L on the page. By default the source's own.")
    ] = None,
    days: Annotated[int | None, Option(min=1, max=36500, help="Only the last days.")] = None,
    person: Person = None,
    date_order: DateOrder = None,
    timezone: Annotated[
        str | None, Option(help="Show UTC times in this zone, such as Europe/Berlin.")
    ] = None,
) -> None:
    """Report on a CGM export, a run, or one patient's day in it."""
    from pycontrol.actions import write_report

    done = write_report(
        file,
        out,
        patient=patient,
        day=day,
        repeat=repeat,
        controller=controller or None,
        unit=unit,
        days=days,
        person=person,
        date_order=date_order,
        timezone=timezone,
    )
    typer.echo("\n".join([*done.notes, f"Report: {done.page}"]))


def reproduce(
    name: Annotated[str, Argument(help="mdi-sac, unannounced-ppo or g2p2c-benchmark.")],
    out: Annotated[
        Path | None, Option(help="A new or empty folder. By default, the study's name.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Sets meals, noise and sampled patients.")] = 0,
    retrain: Annotated[
        bool, Option("--retrain", help="Train the policies from nothing first.")
    ] = False,
) -> None:
    """Run a published study again. The report has our figures beside the paper's."""
    from rich.console import Console

    from cosim.files.output import REPORT
    from pycontrol.reproduce import run

    with Console(stderr=True).status("Preparing") as spinner:
        result = run.reproduce(
            name, out or Path(name).absolute(), seed=seed, retrain=retrain, status=spinner.update
        )
    typer.echo(f"{result.headline()}\n\nReport: {result.folder / REPORT}")


def validate(
    out: Annotated[Path, Option(help="A new or empty folder.")] = Path("validation"),
    seed: Annotated[int, Option(min=0, help="Sets the people and their days.")] = 0,
    records: Annotated[
        Path | None, Option(help="A folder of the real records, to judge single days against.")
    ] = None,
    oref0: Annotated[
        bool, Option("--oref0", help="Add the CREATE trial. It takes minutes.")
    ] = False,
    challenges_only: Annotated[
        bool, Option("--challenges-only", help="Leave out everyday life and the trials.")
    ] = False,
) -> None:
    """Compare the simulation with real challenges, days and trials."""
    from rich.console import Console

    from cosim.files.output import REPORT
    from pycontrol.validation import run

    with Console(stderr=True).status("Preparing") as spinner:
        table = run.validate(
            out,
            seed=seed,
            records=records,
            oref0=oref0,
            challenges_only=challenges_only,
            status=spinner.update,
        )
    for row in table[~table["holds"]].itertuples():
        typer.echo(f"Misses: {row.check}: {row.simulated:.3g}, not {row.low:g} to {row.high:g}")
    typer.echo(f"{table['holds'].sum()} of {len(table)} checks hold.\n\nReport: {out / REPORT}")


def list_names(
    kind: Annotated[str | None, Argument(help="Only these, such as controllers.")] = None,
    model: Annotated[str, Option(help="Whose cohorts to show.")] = "uva-padova",
) -> None:
    """List the names of models, cohorts, controllers and the rest."""
    from cosim.errors import InputError, suggest
    from pycontrol.catalog import catalog

    kinds = catalog(model)
    groups = {name: [name] for name in kinds} | {"devices": ["sensors", "pumps", "pens"]}
    wanted = list(kinds) if kind is None else groups.get(kind.lower().removesuffix("s") + "s")
    if wanted is None:
        raise InputError(f"There is no list of '{kind}'. {suggest(str(kind), groups)}")
    width = max(len(name) for each in wanted for name in kinds[each])
    sections = []
    for each in wanted:
        heading = f"Cohorts of {model}" if each == "cohorts" else each.capitalize()
        lines = (f"  {name:{width}}  {about}" for name, about in kinds[each].items())
        sections.append("\n".join([heading, *lines]))
    typer.echo("\n\n".join(sections))
