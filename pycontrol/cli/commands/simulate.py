"""`glucofmu simulate`: the open loop."""

from pathlib import Path
from typing import Annotated

import typer


def simulate(
    inputs: Annotated[
        Path, typer.Option(help="A table of minute, insulin_u_min, carbs_g_min and maybe patient.")
    ],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")] = Path("glucose.csv"),
    model: Annotated[str, typer.Option(help="A built-in name, a .mo or a .fmu.")] = "uva-padova",
    cohort: Annotated[
        str | None, typer.Option(help="A cohort, a patient, sample:N or a CSV file.")
    ] = None,
    engine: Annotated[str, typer.Option(help="auto, lockstep, fmpy or pyfmi.")] = "auto",
    ports: Annotated[Path | None, typer.Option(help="The port map of a foreign FMU.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of a sampled cohort.")] = 0,
) -> None:
    """Feed given insulin and carbohydrate to patients, and write their true glucose."""
    from cosim.files.atomic import refuse_existing
    from cosim.files.tables import write_table
    from cosim.master import open_loop

    refuse_existing(out)
    glucose = open_loop.simulate(inputs, model, cohort, engine=engine, ports=ports, seed=seed)
    write_table(glucose, out)
    typer.echo(f"Wrote {len(glucose):,} rows to {out}")


def register(app: typer.Typer) -> None:
    app.command()(simulate)
