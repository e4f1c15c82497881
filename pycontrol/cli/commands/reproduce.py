"""`glucofmu reproduce`: a published study, run again."""

from pathlib import Path
from typing import Annotated

import typer


def reproduce(
    name: Annotated[str, typer.Argument(help="mdi-sac, unannounced-ppo or g2p2c-benchmark.")],
    out: Annotated[
        Path | None, typer.Option(help="A new or empty folder. By default, the study's name.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Sets meals, noise and sampled patients.")] = 0,
    retrain: Annotated[
        bool, typer.Option("--retrain", help="Train the policies from nothing first.")
    ] = False,
) -> None:
    """Run a published study again, and report our figures beside the paper's."""
    from rich.console import Console

    from pycontrol.reproduce import run
    from pycontrol.trials.claim import REPORT

    with Console(stderr=True).status("Preparing") as spinner:
        result = run.reproduce(
            name, out or Path(name), seed=seed, retrain=retrain, status=spinner.update
        )
    typer.echo(f"{result.headline()}\n\nReport: {result.folder / REPORT}")


def register(app: typer.Typer) -> None:
    app.command()(reproduce)
