"""The exports of Dexcom Clarity and LibreView, in any language."""

import re

import pandas as pd

from cosim.errors import InputError
from cosim.files.columns import column_key
from cosim.files.grid import Grid, parse_numbers
from cosim.files.tables import rows_below
from cosim.records.layout import (
    CARBS,
    LONG_ACTING,
    UNIT,
    Amount,
    Column,
    Layout,
    find_column,
)
from cosim.records.needs import Need
from cosim.records.record import AMOUNTS

# LibreView's columns by English name, and by place, which is the same in every language.
_LIBREVIEW = {
    "time": ("timestamp|^time$", 2),
    "kind": ("recordtype", 3),
    "glucose": ("historicglucose", 4),  # Scans have their own, and would weight the waking hours.
    "some_bolus": ("^nonnumericrapid", 6),
    "bolus_u": ("^rapidactinginsulin", 7),
    "some_food": ("^nonnumericfood", 8),
    "carbs_g": ("^carbohydratesgrams", 9),
    "servings": ("^carbohydratesservings", 10),
    "long_acting_u": ("^longactinginsulin", 12),
    "meal": ("^mealinsulin", 16),
    "correction": ("^correctioninsulin", 17),
    "change": ("^userchangeinsulin", 18),
}
_LIBREVIEW_NEEDS = {
    "bolus_u": Need("Rapid-Acting Insulin (units)", "=4"),
    "long_acting_u": Need("Long-Acting Insulin (units)", "=4"),
    "carbs_g": Need("Carbohydrates (grams)", "=5"),
}
_DOSE_PARTS = {
    "meal": Need("Meal Insulin (units)", "=4"),
    "correction": Need("Correction Insulin (units)", "=4"),
    "change": Need("User Change Insulin (units)", "=4"),
}
_LIBREVIEW_COLUMNS = 19
_CLARITY_NEEDS = {
    "bolus_u": Need("Insulin Value (u)", "insul"),
    "subtype": Need("Event Subtype", "insul"),  # It tells long-acting doses from boluses.
    "carbs_g": Need("Carb Value (grams)", CARBS.replace("^", "=")),
}


def sensor_layout(grid: Grid) -> Layout | None:
    return _find_clarity(grid) or _find_libreview(grid)


def _find_clarity(grid: Grid) -> Layout | None:
    """Dexcom Clarity's export has a row per event, with undated settings on top."""
    for line, header in grid.head():
        glucose = find_column(header, UNIT, unless="min$")
        kind = find_column(header, "^eventtype|^ereignis(art|typ)")
        # Each language keeps the T of the pattern "YYYY-MM-DDThh:mm:ss" in the column's name.
        time = find_column(header, "thh?mmss")
        if time is None and kind is not None:
            time = find_column(header, "timestamp|zeitstempel")
        if kind is None and time == 1 and len(header) > 9:
            kind = 2
            if column_key(header[kind]) == "eventsubtype":
                raise InputError(
                    f"{grid.path} has no 'Event Type', which tells Clarity's readings from its "
                    "calibrations and alerts. Export it again, and keep that column."
                )
        if glucose is not None and time is not None and kind is not None:
            return _clarity(grid, line, header, time, kind, glucose)
    return None


def _clarity(
    grid: Grid, line: int, header: list[str], time: int, kind: int, glucose: int
) -> Layout:
    body = rows_below(grid, line, header)
    kinds = body[kind].map({text: column_key(text) for text in body[kind].unique()})
    # Alerts and calibrations fill the glucose column too. Where EGV is translated, it is the
    # commonest kind of dated row.
    measured = kinds[(body[time] != "") & (body[glucose] != "")]
    measured = measured[~measured.str.contains("[ck]alibr|talonn")]
    reading = "egv" if measured.empty or (kinds == "egv").any() else measured.mode()[0]

    amounts: dict[str, Amount] = {}
    has_subtype = True
    if (insulin := find_column(header, "insul")) is not None:
        named = find_column(header, "subt|unter|sous|sotto")
        subtype = named or min(kind + 1, len(header) - 1)
        has_subtype = bool(named or body[subtype][body[insulin] != ""].str.match(r"\D").any())
        is_long = body[subtype].str.lower().str.contains(f"{LONG_ACTING}|basal")
        amounts["bolus_u"] = Amount(header[insulin], body[insulin].where(~is_long, ""))
        amounts["long_acting_u"] = Amount(header[insulin], body[insulin].where(is_long, ""))
    if (carbs := find_column(header, f"{CARBS}|gram")) is not None:
        amounts["carbs_g"] = Amount(header[carbs], body[carbs])
    return Layout(
        source="Dexcom Clarity",
        time=(header[time], body[time]),
        glucose=(header[glucose], body[glucose].where(kinds == reading, "")),
        amounts=amounts,
    ).needing(_CLARITY_NEEDS, [*amounts, "subtype" * has_subtype], [("kind", kinds)])


def _find_libreview(grid: Grid) -> Layout | None:
    """LibreView's export has title rows, then blocks of records by type."""
    titles = ""
    for line, header in grid.head():
        places = {key: find_column(header, name) for key, (name, _) in _LIBREVIEW.items()}
        found = {key: place for key, place in places.items() if place is not None}
        has_scans = "kind" in found and find_column(header, "^scanglucose") is not None
        if has_scans and find_column(header, "historicglucose|^cgm|^sensor") is None:
            raise InputError(
                f"{grid.path} has LibreView's scans, but no 'Historic Glucose', which holds its "
                "readings. If that column has another name, rename it."
            )
        if not {"time", "kind", "glucose"} <= found.keys():
            translated = find_column(header, UNIT) == 4 and find_column(header[5:6], UNIT) == 0
            found = {k: i for k, (_, i) in _LIBREVIEW.items() if translated and i < len(header)}
            if found and not grid.cells.loc[line + 1 :, 3].head(9).str.fullmatch(r"\d(.0)?").any():
                found = {}
        if found and len(header) == _LIBREVIEW_COLUMNS:
            found = {k: i for k, (_, i) in _LIBREVIEW.items() if i not in found.values()} | found
        if found:
            return _libreview(grid, line, header, found, titles)
        titles += " ".join(header)
    return None


def _libreview(
    grid: Grid, line: int, header: list[str], found: dict[str, int], titles: str
) -> Layout:
    body = rows_below(grid, line, header)
    columns: dict[str, Column] = {key: (header[i], body[i]) for key, i in found.items()}
    amounts = {key: Amount(*column) for key, column in columns.items() if key in AMOUNTS}

    # The reader's bolus calculator records the parts of a dose in place of its total.
    parts = [columns[key] for key in _DOSE_PARTS if key in found]
    if parts and "bolus_u" in amounts:
        name, cells, _ = amounts["bolus_u"]
        total = parse_numbers(grid, pd.DataFrame(dict(parts))).sum(axis=1)
        total = total[(cells == "") & (total > 0)]
        amounts["bolus_u"] = Amount(
            name,
            cells.mask(cells.index.isin(total.index), total.map("{:.4f}".format)),
        )

    # A serving is 10 to 15 g, by a setting that the export lacks.
    unsized = pd.Series(False, body.index)
    for mark, key in (("some_bolus", "bolus_u"), ("some_food", "carbs_g"), ("servings", "carbs_g")):
        if mark in found and key in found:
            unsized |= (columns[mark][1] != "") & (amounts[key].cells == "")
    # Only the export's date has a time after it; a birth date may be spelt another way.
    exported = re.search(r"(\d+[-/.]\d+[-/.]\d+),? \d+:\d\d", titles)
    # Only an entry with no amount at all shows that a column is missing.
    kinds = columns["kind"][1]
    is_bare = pd.Series(True, index=kinds.index)
    for key in ("bolus_u", "long_acting_u", "carbs_g"):
        if key in found:
            is_bare &= columns[key][1] == ""
    layout = Layout(
        source="LibreView",
        time=columns["time"],
        glucose=columns["glucose"],
        amounts=amounts | {"unsized": Amount("", unsized.map({True: "1", False: ""}))},
        date_hint=exported[1] if exported else "",
    ).needing(_LIBREVIEW_NEEDS, found, [("kind", kinds[is_bare])])
    if layout.unread:  # The missing total already explains those entries.
        return layout
    return layout.needing(_DOSE_PARTS, found, [("kind", kinds[is_bare & ~unsized])])
