"""The commands that check, train and export controllers."""

import sys
from collections.abc import Mapping
from pathlib import Path
from shlex import quote
from typing import Annotated

import typer
from typer import Argument, Option

import glucofmu
from glucofmu.cli.options import one_or_all
from glucofmu.cli.progress import progress_bar


def check(
    controller: Annotated[
        str,
        Argument(
            help="A name, file.py:Class, module:Class or file, with any options after it, as in "
            "pid:target_mg_dl=110."
        ),
    ],
    out: Annotated[
        Path | None, Option(help="A new or empty folder for the report, JUnit XML and studies.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Run every check on fewer patients.")] = False,
    marks: Annotated[Path | None, Option(help="A TOML file of pass marks and bounds.")] = None,
    seed: Annotated[int, Option(help="Sets meals, noise and the search.")] = 0,
    model: Annotated[str | None, Option(help="Check on this model alone.")] = None,
    ports: Annotated[Path | None, Option(help="The port map of an FMU.")] = None,
    cohort: Annotated[
        list[str] | None, Option(help="Check on this cohort alone; may be repeated.")
    ] = None,
    workers: Annotated[
        int | None, Option(help="Processes for a slow controller.  [default: all cores]")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Use this Dask scheduler's workers instead.")
    ] = None,
    fail_fast: Annotated[bool, Option("--fail-fast", help="End at the first failure.")] = False,
) -> None:
    """Find how a controller breaks or hurts a patient. Exits 0 passed, 1 failed, 3 incomplete."""
    from pycontrol.check.findings import verdict_text
    from pycontrol.check.run import check_controller

    with progress_bar("checks") as progress:
        verdict = check_controller(
            controller,
            out=out,
            quick=quick,
            marks=marks,
            seed=seed,
            model=model,
            ports=ports,
            cohort=one_or_all(cohort),
            workers=workers,
            scheduler=scheduler,
            fail_fast=fail_fast,
            progress=progress,
        )
    typer.echo(verdict_text(verdict))
    if not verdict.passed:
        raise typer.Exit(1 if verdict.failures else 3)


def replay(
    file: Annotated[Path, Argument(help="The scripts that a finding of `check` came with.")],
    controller: Annotated[
        str | None, Option(help="Try this one in place of the one that the file names.")
    ] = None,
) -> None:
    """Feed scripted readings to a controller. Prints its doses as CSV."""
    from cosim.files.tables import table_text

    typer.echo(table_text(glucofmu.replay(file, controller)), nl=False)


def train(
    recipe: Annotated[
        str | None, Argument(help="A built-in recipe or a TOML file. Leave out to list them.")
    ] = None,
    out: Annotated[Path, Option(help="The policy to write.")] = Path("policy.safetensors"),
    seed: Annotated[int | None, Option(help="In place of the recipe's seed.")] = None,
    steps: Annotated[int | None, Option(help="In place of the recipe's steps.")] = None,
    start_from: Annotated[
        str | None, Option(help="Fine-tune this policy: a file or a shipped one's name.")
    ] = None,
    model: Annotated[str | None, Option(help="Train on this model alone.")] = None,
    ports: Annotated[Path | None, Option(help="The port map of a .mo or .fmu file.")] = None,
    cohort: Annotated[
        list[str] | None, Option(help="Train on this cohort alone; may be repeated.")
    ] = None,
    scenario: Annotated[str | None, Option(help="Train on this scenario alone.")] = None,
    threads: Annotated[int, Option(min=1, max=256, help="Threads for torch.")] = 1,
) -> None:
    """Train a policy. After Ctrl-C or a kill, the same command resumes."""
    from pycontrol.learning.recipe import built_in_recipes

    if recipe is None:
        for name, description in built_in_recipes().items():
            typer.echo(f"{name:24}{description}")
        return
    shown = set()
    with progress_bar("steps") as move_bar:

        def show(done: int, total: int, latest: Mapping[str, float]) -> None:
            if latest and latest["steps"] not in shown:
                shown.add(latest["steps"])
                over_the_bar = "\r\x1b[K"
                typer.echo(over_the_bar * sys.stderr.isatty() + _outcomes(latest), err=True)
            move_bar(min(done, total), total)

        try:
            result = glucofmu.train(
                recipe,
                out,
                seed=seed,
                steps=steps,
                start_from=start_from,
                model=model,
                ports=ports,
                cohort=one_or_all(cohort),
                scenario=scenario,
                threads=threads,
                progress=show,
            )
        except KeyboardInterrupt:
            typer.echo("Stopped. Run the same command to resume.", err=True)
            raise
    resumed = f" (resumed at step {result.resumed_at:,})" if result.resumed_at else ""
    named = quote(str(result.path))
    typer.echo(f"Wrote {result.path}{resumed}. Try it: glucofmu run --controller {named}")


def benchmark(
    controllers: Annotated[list[str], Argument(help="Whatever `run --controller` takes.")],
    people: Annotated[
        str, Option(help="validation, to choose by; or test, for one final score.")
    ] = "validation",
    out: Annotated[Path | None, Option(help="A folder for the two trials.")] = None,
    workers: Annotated[int | None, Option(help="Processes to use.  [default: all cores]")] = None,
) -> None:
    """Score controllers on fixed people. They live 14 days of everyday life."""
    from pycontrol.trials.benchmark import run_benchmark

    with progress_bar("patient-days") as progress:
        table = run_benchmark(controllers, people, out, workers, progress)
    typer.echo(table.to_string(index=False, float_format="{:.2f}".format))


def _outcomes(figures: Mapping[str, float]) -> str:
    return (
        "{steps:>13,.0f} steps {cpu_s:5.0f} CPU-s   in range {tir:5.1f}%   below 70 {tbr70:5.2f}%"
        "   failed {failed:.1f}%"
    ).format_map(figures)


def export(
    source: Annotated[
        str, Argument(help="A controller, as --controller takes it, or a study file.")
    ],
    out: Annotated[
        Path | None,
        Option(help="An .fmu for the controller alone, or an .ssp for a whole closed loop."),
    ] = None,
    files: Annotated[
        list[Path] | None,
        Option("--with", help="A file or folder that the controller reads from beside itself."),
    ] = None,
    patient: Annotated[
        str | None, Option(help="The one patient of an .ssp. By default, the whole cohort.")
    ] = None,
    controller: Annotated[
        str | None, Option(help="The controller of a study. By default its first.")
    ] = None,
    model: Annotated[
        str | None, Option(help="The model to export with, or to set the controller up for.")
    ] = None,
    cohort: Annotated[str | None, Option(help="The cohort, likewise.")] = None,
    portable: Annotated[
        bool, Option("--portable", help="Make the Modelica parts of an .ssp portable FMUs.")
    ] = False,
) -> None:
    """Export a controller or a study for other tools. Says what they will need."""
    done = glucofmu.export(
        source,
        out,
        files=files or (),
        patient=patient,
        controller=controller,
        model=model,
        cohort=cohort,
        portable=portable,
    )
    typer.echo("\n".join([f"Wrote {done.path}", *done.notes]))


def header() -> None:
    """Print glucofmu.h, the header for a controller in C."""
    from importlib.resources import files

    typer.echo((files("pycontrol.plugins.firmware") / "glucofmu.h").read_text(), nl=False)
