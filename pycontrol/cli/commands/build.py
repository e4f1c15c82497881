"""`glucofmu build`: compile Modelica to an FMU."""

from pathlib import Path
from typing import Annotated

import typer


def build(
    model: Annotated[
        str, typer.Argument(help="A built-in model, a .mo file or a package's folder.")
    ] = "uva-padova",
    class_name: Annotated[
        str | None, typer.Option("--class", help="The class, if the file holds several.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The .fmu to write. Without it, the FMU stays in the cache.")
    ] = None,
    patient: Annotated[
        str | None, typer.Option(help="Start from this patient's values, such as adult#003.")
    ] = None,
    cohort: Annotated[
        str | None, typer.Option(help="The CSV file or sample:N that holds that patient.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of that sample.")] = 0,
) -> None:
    """Compile a Modelica model to an FMI 2 FMU, and print its path."""
    from cosim.actions.standalone import export_fmu

    typer.echo(
        export_fmu(model, class_name=class_name, out=out, patient=patient, cohort=cohort, seed=seed)
    )


def register(app: typer.Typer) -> None:
    app.command()(build)
