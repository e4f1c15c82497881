"""`glucofmu cohort`: describe a cohort, or write it to CSV files."""

from pathlib import Path
from typing import Annotated

import typer


def cohort(
    name: Annotated[
        str | None, typer.Argument(help="A cohort's or patient's name, sample:N or a CSV file.")
    ] = None,
    model: Annotated[str, typer.Option(help="A built-in model, .mo or .fmu.")] = "uva-padova",
    ports: Annotated[Path | None, typer.Option(help="The port map of an FMU.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of a sample and of a split.")] = 0,
    out: Annotated[
        Path | None, typer.Option(help="The CSV file to write; the training set, if split.")
    ] = None,
    test_out: Annotated[
        Path | None, typer.Option(help="Split the cohort, and write the test set here.")
    ] = None,
    test_share: Annotated[float, typer.Option(help="The test set's share of patients.")] = 0.25,
) -> None:
    """Show a cohort's values, units and source, or write it to CSV."""
    from cosim.cohorts.catalog import load_cohort
    from cosim.cohorts.csv_format import check_new_file, write_cohort
    from cosim.cohorts.split import split_cohort
    from cosim.cohorts.summary import describe_cohort
    from cosim.errors import InputError
    from cosim.models.catalog import load_model

    if test_out and (out is None or out.resolve() == test_out.resolve()):
        raise InputError("A split writes two files. Give different paths to --out and --test-out.")
    paths = [path for path in (out, test_out) if path]
    for path in paths:
        check_new_file(path)
    physiology = load_model(model, ports)
    whole = load_cohort(physiology, name, seed)
    if not paths:
        typer.echo(describe_cohort(physiology, whole))
        return
    parts = split_cohort(whole, test_share, seed) if test_out else (whole,)
    for path, part in zip(paths, parts, strict=True):
        write_cohort(physiology, part, path)
        typer.echo(f"Wrote {len(part):,} patient{'s' * (len(part) > 1)} to {path}")


def register(app: typer.Typer) -> None:
    app.command()(cohort)
