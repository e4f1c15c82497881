"""`glucofmu report`: the glucose profile of a CGM export, or a run folder's report again."""

from pathlib import Path
from typing import Annotated

import typer


def register(app: typer.Typer) -> None:
    app.command()(report)


def report(
    file: Annotated[
        Path,
        typer.Argument(
            help="An export from Dexcom Clarity, LibreView or Nightscout, a table of time and "
            "glucose, or a run folder."
        ),
    ],
    out: Annotated[Path, typer.Option(help="Folder for report.html and outcomes.csv.")] = Path(
        "report"
    ),
    unit: Annotated[
        str | None, typer.Option(help="mg/dL or mmol/L on the page. By default the export's own.")
    ] = None,
    days: Annotated[int | None, typer.Option(min=1, max=36500, help="Only the last days.")] = None,
    date_order: Annotated[
        str | None,
        typer.Option(help="day-first, month-first or year-first, if the file does not show it."),
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(help="Show UTC times in this zone, such as Europe/Berlin.")
    ] = None,
) -> None:
    """Report on a CGM export, or on a finished run."""
    from cosim.errors import InputError

    if file.is_dir():
        from pycontrol.trials.folder import report_again

        if unit or days or date_order or timezone:
            raise InputError(
                f"{file} is a folder, but --unit, --days, --date-order and --timezone are for CGM "
                "exports. Leave them out, or name the export."
            )
        report_again(file, out)
    else:
        from cosim.records.load import read_record
        from cosim.reports.agp import report_record

        record = read_record(file, date_order=date_order, timezone=timezone)
        record = record.last_days(days) if days else record
        row = report_record(record, out, unit).iloc[0]
        typer.echo(
            f"{record.source}: {row['readings']:,} readings over {row['days']:.1f} days, "
            f"mean {row['mean_mg_dl']:.2f} mg/dL, {row['tir']:.2f}% in range."
        )
        for note in record.notes:
            typer.echo(note)
    typer.echo(f"Report: {out / 'report.html'}")
