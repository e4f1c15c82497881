"""The tables that AndroidAPS uploads to Open Humans, turned into Nightscout's documents."""

import json
import re
from collections.abc import Callable
from typing import Any

from cosim.records.needs import Need
from cosim.records.nightscout import MALFORMED, Documents, Place

Document = dict[str, Any]

# These repeat amounts, or hold finger sticks and settings.
OTHER_TABLES = (
    "BolusCalculatorResults|TotalDailyDoses|TherapyEvents|CareportalEvents|Preferences?Changes"
)

_TIMES = {"timestamp", "date"}
_VERSION_3 = "^structureversion=2"  # It writes every field in every row.
_NEEDS = {
    "Boluses": {
        "type": Need("type", f"{_VERSION_3}|=priming$"),
        "isBasalInsulin": Need("isBasalInsulin", _VERSION_3),
    },
    "Carbs": {"duration": Need("duration", _VERSION_3)},
    "Treatments": {"carbs": Need("carbs"), "insulin": Need("insulin")},
    "TemporaryBasals": {"type": Need("type", "=fake_extended$")},
    "ProfileSwitches": {
        "basalBlocks|profile": Need("basalBlocks"),
        **{name: Need(name, "^structureversion=") for name in ("percentage", "timeshift")},
        "duration|durationInMinutes": Need("duration", "^structureversion="),
    },
    "EffectiveProfileSwitches": {"basalBlocks": Need("basalBlocks")},
}
_VALIDITY = {"isValid": Need("isValid", "^structureversion=")}


def _minutes(row: Document) -> Any:
    return row["durationInMinutes"] if "durationInMinutes" in row else row["duration"] / 60_000


def _temporary_rate(row: Document) -> Document:
    if row["isAbsolute"]:
        rate = {"absolute": row["absoluteRate" if "absoluteRate" in row else "rate"]}
    else:
        rate = {"percent": row["percentRate" if "percentRate" in row else "rate"] - 100}
    # This kind only shows an extended bolus, which has a table of its own.
    kind = "Note" if row.get("type") == "FAKE_EXTENDED" else "Temp Basal"
    return {"eventType": kind, "duration": _minutes(row), **rate}


def _extended_bolus(row: Document) -> Document:
    amount_u = row["insulin" if "insulin" in row else "amount"]
    if not (minutes := _minutes(row)) > 0:
        return {"eventType": "Combo Bolus", "insulin": amount_u}
    return {"eventType": "Combo Bolus", "duration": minutes, "relative": amount_u * 60 / minutes}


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


def _effective_switch(row: Document) -> Document:
    profile = _profile_switch(row)["profileJson"]
    return {"eventType": "Note", "profileJson": profile, "originalPercentage": 100}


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
    "EffectiveProfileSwitches": _effective_switch,
}


def as_nightscout(documents: Documents, file_name: str) -> Documents | None:
    """Return the documents converted, or None if they are not a table of AndroidAPS."""
    first = documents.items[0][1] if documents.items else {}
    name = {name.lower(): name for name in TABLES}.get(file_name.lower().partition(".")[0], "")
    convert = TABLES.get(name)
    if "value" in first and first.keys() & {"trendArrow", "sourceSensor", "utcOffset", "direction"}:
        convert = _reading
    is_nightscouts = "eventType" in first or "created_at" in first
    if not convert or is_nightscouts or (convert is dict and not first.keys() & _TIMES):
        return None
    items = []
    for place, row in _current(documents):
        try:
            items.append((place, {"date": row.get("timestamp", row.get("date")), **convert(row)}))
        except MALFORMED as error:
            field = error.args[0] if isinstance(error, KeyError) else "duration"
            raise documents.error(place, field, "it is missing or no number. Correct it.") from None
    needs = _NEEDS.get(name, {}) | _VALIDITY
    return Documents(items, documents.lacking(needs, f"AndroidAPS's {name or 'readings'}"))


def _current(documents: Documents) -> list[tuple[Place, Document]]:
    """Return the rows without their earlier versions, and without those that were removed."""
    # Version 2 lists a row again whenever it changes, and tells rows apart by their dates.
    latest = {
        str(row.get("date")) if "isDeletion" in row else place: (place, row)
        for place, row in documents.items
    }
    return [
        (place, row)
        for place, row in latest.values()
        if not (row.get("referenceId") or row.get("isDeletion"))
        # Version 3 writes the whole row as text in this field.
        and not re.search(r"isValid=false|referenceId=\d", str(row.get("isValid")))
    ]
