"""Which columns of a plain table hold meals and insulin, and in which form."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from cosim.files.columns import (
    LONG_ACTING_BRANDS,
    NOT_A_BOLUS,
    NOT_TAKEN,
    RAPID_BRANDS,
    column_key,
    find_label,
    foreign_unit,
)
from cosim.records.events import Form
from cosim.records.layout import (
    CARBS,
    LONG_ACTING,
    Amount,
    has_numbers,
)


class _Name(NamedTuple):
    pattern: str
    form: Form | None = None
    unless: str = "(?!)"


INSULIN = (
    f"insul|bolus|basal|longacting|^(dose|units)(u|units)?$|{LONG_ACTING_BRANDS}|{RAPID_BRANDS}"
)
_FOOD = f"{CARBS}|^(meal|food|kh|be|ke|khe)(g|grams|be|ke|portions?|servings?)?$"
_NOT_AN_AMOUNT = (
    "ratio|onboard|active|sensitiv|type|label|plasma|announced|cholest|time$|duration|id$"
)
_UNPLACED = f"temp|^(dose|units|lantus|tresiba|levemir|toujeo|basaglar|{RAPID_BRANDS})(u|units)?$"
_NOT_A_DOSE = (
    f"{LONG_ACTING}|basal|onboard|active|ratio|sensitiv|type|label|total(?!bolus)|plasma"
    "|(min|hr|hour|uh|perh|rate)$"
)
_A_RATE = "(min|minute|hr|hour|[gu]h|perh)$"
_PER_MIN = "(rate)?(u|units|ie|g|grams)(per)?min(ute)?$"
_PER_HOUR = "(rate)?(u|units|ie)(per)?(h|hr|hour)$"
_BASAL = "^basal(insulin)?"
# For each field of a record, the names that its column may have, the surest first.
_NAMES = {
    "carbs_g": [
        _Name(
            f"{CARBS}|^meal(g|grams)?$",
            unless=f"ratio|onboard|announced|label|serving|exchange|{_A_RATE}",
        ),
        _Name(f"^(carbs?|carbohydrates?|cho|meal){_PER_MIN}", "per minute"),
    ],
    "bolus_u": [
        _Name("bolus", unless=_NOT_A_DOSE + "|minute$"),
        _Name(f"^bolus(insulin)?{_PER_MIN}", "per minute"),
        _Name("insul", unless=_NOT_A_DOSE + "|minute$"),
    ],
    "long_acting_u": [
        _Name("longacting|glargin|degludec|detemir", unless=_A_RATE),
        _Name(f"^longacting(insulin)?{_PER_MIN}", "per minute"),
    ],
    "basal_u_h": [
        _Name(f"{_BASAL}{_PER_HOUR}"),
        _Name(f"{_BASAL}{_PER_MIN}", "per minute"),
        _Name(f"{_BASAL}(u|units|ie)$", "per row"),
        _Name(f"{_BASAL}(rate)?$", "unstated"),
    ],
}
# All of a pump's insulin in one column, and the field that it goes into.
_TOTALS = [
    ("bolus_u", _Name("^(totalinsulin|insulintotal)(u|units)?$")),
    ("basal_u_h", _Name(f"^(total)?insulin{_PER_MIN}", "per minute")),
    ("basal_u_h", _Name(f"^(total)?insulin{_PER_HOUR}")),
]
# A column like these, where its field has no other, must not be dropped without a word.
_STRAYS = {
    "carbs_g": (_Name(_FOOD, unless="ratio|onboard|label"), "carbs_g, and give grams"),
    "bolus_u": (_Name("bolus|^insulinrate", unless="label|type"), "bolus_u"),
    "long_acting_u": (_Name("longacting", unless="label|type"), "long_acting_u"),
    "basal_u_h": (_Name("basal", unless="label|type"), "basal_u_h or long_acting_u"),
}
_SURE = "(carbs?|bolus|longacting|basal)(g|u|units)?"
_A_PART = "[ck]orre|snack|extended|square|dual|micro|auto|manual|rescue|hypo|treat"
_TOTAL_ROWS_SHARE = 0.5  # A column "insulin" with doses in more of the rows is a total too.
# simglucose and py-replay-bg write rates per minute under bare names. These columns tell them.
_PER_MINUTE_MARKS = ({"cho", "insulin", "lbgi", "hbgi", "risk"}, {"cho", "cholabel", "boluslabel"})


def amount_columns(
    header: list[str], body: pd.DataFrame, labels: pd.DataFrame
) -> tuple[dict[str, Amount], list[str]]:
    """Return the column for each field of a record, and a note on each that cannot be read."""
    keys = [column_key(name) for name in header]
    if any(marks <= set(keys) for marks in _PER_MINUTE_MARKS):
        units = {"cho": "gmin", "insulin": "umin", "bolus": "umin", "basal": "umin"}
        keys = [key + units.get(key, "") for key in keys]

    unread = []
    for i, name in enumerate(header):
        if problem := _why_unreadable(name, body[i], header, labels):
            unread.append(f"The column '{name}' was not read: {problem}")
            keys[i] = ""

    def matches(name: _Name) -> list[int]:
        places = (i for i, key in enumerate(keys) if re.search(name.pattern, key))
        places = (i for i in places if not re.search(name.unless, keys[i]))
        # Words under a sure name are a mistake to point out, and under any other a remark.
        return [
            i
            for i in places
            if has_numbers(body[i]) or (re.fullmatch(_SURE, keys[i]) and (body[i] != "").any())
        ]

    found = {}
    for field, names in _NAMES.items():
        candidates = ((matches(name), name.form) for name in names)
        places, form = next((each for each in candidates if each[0]), ([], None))
        exact = [i for i in places if re.fullmatch(_SURE, keys[i])]
        if exact and not any(re.search(_A_PART, keys[i]) for i in places):
            places = exact
        if len(places) == 1:
            found[field] = Amount(header[places[0]], body[places[0]], form)
        elif places:
            listed = ", ".join(f"'{header[i]}'" for i in places)
            unread.append(
                f"The columns {listed} were not read. Keep one, with their sum if all were taken."
            )

    totals = [
        (field, Amount(header[i], body[i], name.form))
        for field, name in _TOTALS
        for i in matches(name)
    ]
    totals += [
        ("bolus_u", Amount(header[i], body[i]))
        for i in matches(_Name("^insulin(u|units)?$"))
        if np.mean(body[i].str.contains("[1-9]")) > _TOTAL_ROWS_SHARE
    ]
    # Beside both of its parts a total would count twice. Beside one, it holds the other too.
    has_bolus = "bolus_u" in found and all(found["bolus_u"].name != t.name for _, t in totals)
    if totals and not (has_bolus and "basal_u_h" in found):
        found = {field: a for field, a in found.items() if field not in ("bolus_u", "basal_u_h")}
        return found | dict(totals[:1]), unread
    for field, (stray, column) in _STRAYS.items():
        others = matches(stray)
        taken = " ".join([*unread, *(amount.name for amount in found.values())])
        if field not in found and (others := [i for i in others if header[i] not in taken]):
            unread.append(f"The column '{header[others[0]]}' was not read. Name it {column}.")
    return found, unread


def _why_unreadable(
    name: str, cells: "pd.Series[str]", header: list[str], labels: pd.DataFrame
) -> str | None:
    """Tell why a column of meals or insulin does not hold the plain grams or units it seems to."""
    key = column_key(name)
    is_insulin = bool(re.search(INSULIN, key))
    if not (is_insulin or re.search(_FOOD, key)) or re.search(_NOT_AN_AMOUNT, key):
        return None
    given = [cell for cell in cells.unique() if re.match(r"[0.,]*[1-9]", cell)]
    if not given:
        is_worded = is_insulin and cells.str.contains(r"(?i)[1-9][\d.,]* ?(?:i?u|ie|ui)\b").any()
        return "it has doses among words. Give the units alone." if is_worded else None
    if unit := foreign_unit(name, is_insulin=is_insulin):
        wanted = "insulin in U, or a rate in U/h" if is_insulin else "grams"
        ask = "" if is_insulin else " How many grams are in one differs by country."
        return f"it is in '{unit}'.{ask} Convert it to {wanted}, and name it so."
    if re.search(_UNPLACED, key):
        return "its part in the doses is unclear. Add it to bolus_u, basal_u_h or long_acting_u."
    is_bolus = is_insulin and not re.search(f"basal|{LONG_ACTING}|total", key)
    for i, other in ((int(i), header[int(i)]) for i in labels.columns):
        pattern = NOT_A_BOLUS if is_bolus else NOT_TAKEN
        if find_label(other, labels[i], pattern) and (
            label := find_label(other, labels[i][cells.isin(given)], pattern)
        ):
            return (
                f"'{other}' marks some of it as '{label}'. Remove those amounts, or move them to "
                "a column of their own, such as long_acting_u."
            )
    return None
