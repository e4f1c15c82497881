"""Finds in a cohort the patients that an option, a diary or a table names."""

from collections.abc import Collection, Sequence

from cosim.cohorts.populations import roster_of, whole_tables
from cosim.errors import InputError, suggest
from cosim.models.model import Model


def row_named(name: str, cohort: Sequence[str]) -> int:
    """Case counts only between names that differ in nothing else."""
    rows = [row for row, other in enumerate(cohort) if other.lower() == name.strip().lower()]
    if len(rows) > 1:
        rows = [row for row in rows if cohort[row] == name.strip()]
    if not rows:
        raise InputError(f"'{name}' does not name one patient. {suggest(name, cohort)}")
    return rows[0]


def check_named(
    named: Collection[str], model: Model, cohort: Sequence[str], source: str, *, whole: bool = True
) -> None:
    """Refuse a name that is nobody's and, if `whole`, a member of `cohort` who is not `named`.

    Case does not count. Rows for the model's other patients are no mistake, since the cohort
    chooses among them.
    """
    if not named:
        return
    members = {name.lower() for name in cohort}
    if len(members) < len(set(cohort)):
        raise InputError(f"{source} names patients, but some differ only in case. Rename them.")
    if strangers := [name for name in named if name.lower() not in members]:
        tables = whole_tables(model) if len(strangers) < len(named) else ()
        known = {name for table in tables for name in roster_of(model, table).names}
        if unknown := [name for name in strangers if name.lower() not in known]:
            raise InputError(
                f"{source}, column 'patient': the cohort has no patient '{unknown[0]}'. "
                f"{suggest(unknown[0], cohort)} Without that column, everyone gets every row."
            )
    have_rows = {name.lower() for name in named}
    if whole and (left_out := [name for name in cohort if name.lower() not in have_rows]):
        raise InputError(
            f"{source}, column 'patient': there is no row for '{left_out[0]}'. Add some, choose a "
            "cohort of the patients that it names, or remove the column to give everyone every row."
        )
