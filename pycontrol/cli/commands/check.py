"""`glucofmu check`: find how a controller breaks, or hurts a patient."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option


def check(
    controller: Annotated[
        str,
        typer.Argument(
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
) -> None:
    """Find how a controller breaks or hurts a patient. Exits 0 if it passes, and 1 if not."""
    from pycontrol.check.run import check_controller
    from pycontrol.check.text import verdict_text
    from pycontrol.cli.progress import progress_bar

    with progress_bar("checks") as progress:
        verdict = check_controller(
            controller, out=out, quick=quick, marks=marks, seed=seed, progress=progress
        )
    typer.echo(verdict_text(verdict))
    if not verdict.passed:
        raise typer.Exit(1)


def register(app: typer.Typer) -> None:
    app.command()(check)
