"""The actions that take several kinds of source, for Python and the command line alike."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from cosim.errors import InputError
from cosim.files.paths import SETTINGS

if TYPE_CHECKING:
    from cosim.fitting.fit import Fit
    from cosim.fitting.outputs import FitFiles
    from cosim.records.record import Record
    from pycontrol.export.controller import Export


class Report(NamedTuple):
    page: Path
    notes: tuple[str, ...] = ()


def write_report(
    source: Path | str | Record,
    out: Path | str,
    *,
    unit: str | None = None,
    days: int | None = None,
    person: str | None = None,
    date_order: str | None = None,
    timezone: str | None = None,
    **day_view: Any,
) -> Report:
    """Report on a run folder or on people's data. `day_view` goes to `report_run`."""
    out = Path(out).expanduser()
    if isinstance(source, str | Path) and (folder := Path(source).expanduser()).is_dir():
        from pycontrol.trials.viewing import report_run

        if days or person or date_order or timezone:
            raise InputError(
                f"{source} is a folder, but --days, --person, --date-order and --timezone are for "
                "CGM exports. Leave them out, or name the export."
            )
        return Report(*report_run(folder, out, unit=unit, **day_view))
    if any(value is not None for value in day_view.values()):
        raise InputError(
            "--patient, --day, --repeat and --controller are for a run folder. Name one, or leave "
            "them out. To pick from a table of many people, give --person."
        )

    from cosim.records.load import read_records
    from cosim.reports.agp import report_cohort, report_record

    if days is not None and days < 1:
        raise InputError(f"days must be 1 or more, not {days}.")
    how_to_read = {"person": person, "date_order": date_order, "timezone": timezone}
    if isinstance(source, str | Path):
        records = read_records(Path(source).expanduser(), **how_to_read)
    else:
        records = {"record": _as_record(source, **how_to_read)}
    records = {label: each.last_days(days) if days else each for label, each in records.items()}
    record = next(iter(records.values()))
    if len(records) > 1:
        table = report_cohort(records, out, unit)
        headline = (
            f"{record.source}: {len(table):,} people, {table['readings'].sum():,} readings, "
            f"median {table['tir'].median():.2f}% in range."
        )
        unread = dict.fromkeys(note for each in records.values() for note in each.unread)
        return Report(out / "report.html", (headline, *unread))
    row = report_record(record, out, unit).iloc[0]
    headline = (
        f"{record.source}: {row['readings']:,} readings over {row['days']:.1f} days, "
        f"mean {row['mean_mg_dl']:.2f} mg/dL, {row['tir']:.2f}% in range."
    )
    return Report(out / "report.html", (headline, *record.notes))


def fit_person(
    record: Path | str | Record,
    model: Path | str,
    *,
    ports: Path | str | None = None,
    out: Path | str | None = None,
    person: str | None = None,
    date_order: str | None = None,
    timezone: str | None = None,
    **settings: Any,
) -> tuple[Fit, FitFiles | None]:
    """Fit a person's data with the `settings` of `fit_record`, and write it if there is `out`."""
    from cosim.fitting.fit import fit_record
    from cosim.fitting.outputs import new_files, write_fit
    from cosim.models.catalog import load_model

    if out is not None:
        out = Path(out).expanduser().absolute()
        new_files(out)
    record = _as_record(record, person=person, date_order=date_order, timezone=timezone)
    found = fit_record(
        record, load_model(model, Path(ports).expanduser() if ports else None), **settings
    )
    return found, None if out is None else write_fit(found, out)


def export_source(
    source: Any,
    out: Path | str | None = None,
    *,
    files: Iterable[Path | str] = (),
    patient: str | None = None,
    controller: object = None,
    model: Path | str | None = None,
    cohort: Path | str | None = None,
    portable: bool = False,
) -> Export:
    """Export a controller alone, or with the study that its file or the keywords describe."""
    from pycontrol.export.controller import export_controller

    text = str(source) if isinstance(source, str | Path) else ""
    is_study = text.strip().lower().endswith(SETTINGS) and "=" not in text
    out = Path(out or ("study.ssp" if is_study else "controller.fmu")).expanduser().absolute()
    paths = [Path(file).expanduser().absolute() for file in files]
    if not is_study and controller:
        raise InputError(f"'{source}' is the controller already. Leave out --controller.")
    if not (is_study or out.suffix.lower() == ".ssp" or patient or model or cohort or portable):
        return export_controller(source, out, files=paths)

    from pycontrol.export.study import export_study

    return export_study(
        source if is_study else None,
        out,
        patient=patient,
        files=paths,
        portable=portable,
        controller=controller if is_study else source,
        model=model,
        cohort=cohort,
    )


def _as_record(source: Path | str | Record, **how_to_read: str | None) -> Record:
    from cosim.records.load import read_record

    if isinstance(source, str | Path):
        return read_record(Path(source).expanduser(), **how_to_read)
    if any(how_to_read.values()):
        raise InputError(
            "This record is read already. Give person, date_order or timezone to read_record."
        )
    return source
