"""The tables that AndroidAPS uploads to Open Humans, turned into Nightscout's documents."""

import json
from collections.abc import Callable
from typing import Any

from cosim.records.nightscout import MALFORMED, Documents

Document = dict[str, Any]

_TIMES = {"timestamp", "date"}


def _temporary_rate(row: Document) -> Document:
    minutes = row["durationInMinutes"] if "durationInMinutes" in row else row["duration"] / 60_000
    if row["isAbsolute"]:
        rate = {"absolute": row.get("rate", row.get("absoluteRate"))}
    else:
        rate = {"percent": row["rate" if "rate" in row else "percentRate"] - 100}
    # This kind only shows an extended bolus, which has a table of its own.
    kind = "Note" if row.get("type") == "FAKE_EXTENDED" else "Temp Basal"
    return {"eventType": kind, "duration": minutes, **rate}


def _extended_bolus(row: Document) -> Document:
    if not (minutes := row["duration"] / 60_000) > 0:
        return {"insulin": row["amount"]}
    rate_u_h = row["amount"] * 60 / minutes
    return {"eventType": "Combo Bolus", "duration": minutes, "relative": rate_u_h}


def _profile_switch(row: Document) -> Document:
    steps, start_min = [], 0
    for block in row.get("basalBlocks", ()):
        steps.append({"time": f"{start_min // 60}:{start_min % 60:02}", "value": block["amount"]})
        start_min += int(block["duration"]) // 60_000
    profile = {"basal": steps} if steps else row.get("profile")
    return {
        "eventType": "Profile Switch",
        "profileJson": profile if isinstance(profile, str) else json.dumps(profile),
        "duration": row.get("durationInMinutes", row.get("duration", 0) / 60_000),
        **{key: row.get(key) for key in ("percentage", "timeshift")},
    }


def _reading(row: Document) -> Document:
    return {"sgv": row["value"], "utcOffset": float(row.get("utcOffset") or 0) / 60_000}


# Version 2 wrote "Treatments", and later ones the first three.
TABLES: dict[str, Callable[[Document], Document]] = {
    "Boluses": lambda row: {**row, "insulin": row["amount"]},
    "Carbs": lambda row: {**row, "carbs": row["amount"]},
    "ExtendedBoluses": _extended_bolus,
    "Treatments": dict,
    "TemporaryBasals": _temporary_rate,
    "ProfileSwitches": _profile_switch,
    "EffectiveProfileSwitches": _profile_switch,
}


def as_nightscout(documents: Documents, file_name: str) -> Documents | None:
    """Return the documents converted, or None if they are not a table of AndroidAPS."""
    first = documents.items[0][1] if documents.items else {}
    tables = {name.lower(): convert for name, convert in TABLES.items()}
    convert = tables.get(file_name.lower().partition(".")[0])
    if "value" in first and first.keys() & {"trendArrow", "sourceSensor", "utcOffset", "direction"}:
        convert = _reading
    is_nightscouts = "eventType" in first or "created_at" in first
    if not convert or is_nightscouts or (convert is dict and not first.keys() & _TIMES):
        # Its other tables repeat amounts, as the calculator's and the daily totals do.
        is_other = "timestamp" in first and first.keys() & {"totalInsulin", "totalAmount"}
        return Documents([]) if is_other else None
    items = []
    for place, row in documents.items:
        if (
            row.get("referenceId")
            or row.get("isDeletion")
            or "isValid=false" in str(row.get("isValid"))
        ):
            continue  # An earlier version of a row, or one that was removed.
        try:
            items.append((place, {"date": row.get("timestamp", row.get("date")), **convert(row)}))
        except MALFORMED as error:
            field = error.args[0] if isinstance(error, KeyError) else "duration"
            raise documents.error(place, field, "it is missing or no number. Correct it.") from None
    return Documents(items)
