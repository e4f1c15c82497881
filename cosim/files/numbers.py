"""Numbers in a table's cells, with a decimal point or a decimal comma."""

import numpy as np
import pandas as pd

from cosim.files.grid import Grid

_MISSING = ("", "na", "n/a", "nan", "null", "none", "-", "#n/a")
_EITHER_WAY = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234 is a thousand and more, or one and a bit.
_SPELLED = r"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
_WITH_POINT = _SPELLED.format(mark=".", group=",") + r"(?:[eE][+-]?\d+)?"
_WITH_COMMA = _SPELLED.format(mark=",", group=".") + r"(?:[eE][+-]?\d+)?"


def parse_numbers(grid: Grid, columns: pd.DataFrame) -> pd.DataFrame:
    """Return `columns` of `grid` as finite floats, with NaN for empty cells.

    Pass all the numeric columns at once: any of them may show which decimal mark the file uses.
    """
    # Files repeat their values, so each spelling is read once.
    factored = [pd.factorize(cells) for _, cells in columns.items()]
    typed = pd.Series([text for _, unique in factored for text in unique.tolist()], dtype=str)
    values, unclear = _read(typed, grid.separator)
    wrong = ~np.isfinite(values) & ~typed.str.lower().isin(_MISSING).to_numpy()

    numbers, start = np.empty(columns.shape, order="F"), 0
    for i, (codes, unique) in enumerate(factored):
        if wrong[start : start + len(unique)].any():
            row = int(np.argmax(wrong[start + codes]))
            cell = f"{columns.iloc[row, i]!r:.60}"
            problem = (
                f"the mark in {cell} could set off decimals or thousands. "
                "Remove thousands marks, or add a zero after the decimals."
                if unclear[start + codes[row]]
                else f"{cell} is not a finite number. Write digits only, without a unit."
            )
            raise grid.error(columns.index[row], columns.columns[i], problem)
        numbers[:, i] = values[start + codes]
        start += len(unique)
    return pd.DataFrame(numbers, columns.index, columns.columns)


def _read(typed: "pd.Series[str]", separator: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the values, NaN where there is none, and which cells could be read in two ways."""
    if typed.str.contains(r"[^ -~]").any():
        typed = typed.str.normalize("NFKC").str.replace("−", "-").str.replace("’", "'")
    point = typed.str.fullmatch(_WITH_POINT).to_numpy(dtype=bool)
    comma = typed.str.fullmatch(_WITH_COMMA).to_numpy(dtype=bool)
    either = typed.str.fullmatch(_EITHER_WAY).to_numpy(dtype=bool)
    uses_point, uses_comma = (point & ~comma).any(), (comma & ~point).any()

    unclear = np.zeros_like(either)
    if uses_point == uses_comma:
        # Without evidence a point is taken at its word, unless semicolons hint otherwise.
        doubted = uses_comma or separator == ";"
        unclear = either & (doubted | typed.str.contains(",").to_numpy(dtype=bool))
    as_comma = comma & (~point | (either & uses_comma)) & ~unclear
    as_point = point & ~as_comma & ~unclear

    values = np.full(len(typed), np.nan)
    values[as_point] = _floats(typed[as_point].str.replace("[, ']", "", regex=True))
    values[as_comma] = _floats(
        typed[as_comma].str.replace("[. ']", "", regex=True).str.replace(",", ".")
    )
    return values, unclear


def _floats(digits: "pd.Series[str]") -> np.ndarray:
    return digits.to_numpy(dtype=object).astype(np.float64)  # Correctly rounded, as float() is.
