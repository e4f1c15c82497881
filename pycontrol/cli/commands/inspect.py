"""`glucofmu inspect`: show a model's ports and parameters, and draft an FMU's port map."""

from pathlib import Path
from typing import Annotated

import typer


def inspect(
    model: Annotated[
        str, typer.Argument(help="A built-in model, a .mo file or an .fmu file.")
    ] = "uva-padova",
    ports: Annotated[Path | None, typer.Option(help="A port map to check against the FMU.")] = None,
    out: Annotated[Path | None, typer.Option(help="Save the FMU's draft port map here.")] = None,
) -> None:
    """Show a model's ports and parameters, and draft the port map of an FMU."""
    from cosim.actions.inspection import inspect_model
    from cosim.errors import InputError
    from cosim.files.atomic import refuse_existing, write_text

    inspection = inspect_model(model, ports)
    if out is not None:
        if inspection.draft_port_map is None:
            raise InputError(
                f"Only an .fmu file has a port map, and '{model}' is none. Drop --out."
            )
        refuse_existing(out)
        write_text(out, inspection.draft_port_map)
    typer.echo(str(inspection))


def register(app: typer.Typer) -> None:
    app.command()(inspect)
