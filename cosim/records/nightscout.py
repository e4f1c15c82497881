"""Nightscout's documents: entries, with treatments and profiles where they come along."""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cosim.arrays import Floats, Mask
from cosim.clock import DAY_MIN
from cosim.errors import InputError
from cosim.files.columns import LONG_ACTING_BRANDS, column_key
from cosim.files.settings import minute_of_day
from cosim.records.events import UNKNOWN, Log
from cosim.records.layout import LARGEST_NUMBER, drop_implausible, not_found, to_mg_dl
from cosim.records.times import LATEST_S, epoch_s, find_zone, in_zone, steady_offsets

LOWEST_SGV_MG_DL = 39  # Uploaders use smaller values as status codes.
_LONG_ACTING = f"long.?acting|{LONG_ACTING_BRANDS}"
_DAY_S = DAY_MIN * 60
_COLLECTIONS = ("entries", "treatments", "profile", "profiles")

MALFORMED = (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError)


Place = tuple[Path, int]  # A document's file, and its number there.


@dataclass(frozen=True)
class Documents:
    items: list[tuple[Place, dict[str, Any]]]

    @classmethod
    def of(cls, content: Any, path: Path) -> Self:
        """`content` is an array, or an object with arrays such as "entries" and "treatments"."""
        if isinstance(content, dict) and content.keys() & {"entries", "treatments"}:
            parts = (cls.of(content.get(name) or [], path) for name in _COLLECTIONS)
            return cls([item for part in parts for item in part.items])
        if isinstance(content, dict):
            content = content.get("result", [content])  # Version 3 of the API wraps the array.
        if not isinstance(content, list) or not all(isinstance(item, dict) for item in content):
            raise InputError(f"{path} is not an array of Nightscout documents. Export it again.")
        numbered = enumerate(content, 1)
        return cls([((path, i), item) for i, item in numbered if item.get("isValid") is not False])

    def where(self, keep: Mask) -> Self:
        return type(self)([self.items[i] for i in np.flatnonzero(keep)])

    def having(self, *keys: str) -> Mask:
        return np.array([not item.keys().isdisjoint(keys) for _, item in self.items], dtype=bool)

    def treatments(self) -> Self:
        return self.where(self.having("eventType", "carbs", "insulin"))

    def has_readings(self) -> bool:
        return any(
            "sgv" in item or ("glucose" in item and "eventType" not in item)
            for _, item in self.items
        )

    def text(self, key: str) -> NDArray[np.object_]:
        """Return the field in lower case, or "" where there is none."""
        return np.array(
            [str(item.get(key) or "").strip().lower() for _, item in self.items], object
        )

    def mentions(self, pattern: str, *keys: str) -> Mask:
        texts = zip(*map(self.text, keys), strict=True)
        return np.array([bool(re.search(pattern, " ".join(each))) for each in texts], dtype=bool)

    def numbers(self, *keys: str) -> Floats:
        """Return the first of `keys` that each document has, or NaN."""
        values = np.full(len(self.items), np.nan)
        for i, (place, item) in enumerate(self.items):
            key, value = _first(item, keys)
            if key:
                try:
                    values[i] = float(value.replace(",", ".") if isinstance(value, str) else value)
                except (TypeError, ValueError, OverflowError):
                    values[i] = math.inf
                if abs(values[i]) > LARGEST_NUMBER or isinstance(value, bool):
                    problem = f"{value!r:.40} is not a number, or far too large. Correct it."
                    raise self.error(place, key, problem)
        return values

    def amounts(self, *keys: str) -> Floats:
        values = self.numbers(*keys)
        if (negative := values < 0).any():
            raise self.error(
                self.items[negative.argmax()][0], keys[0], "it is negative. Correct it."
            )
        return values

    def instants_s(self, *keys: str) -> Floats:
        """Return Unix times from the first of `keys` that each has: a number, or ISO 8601."""
        values = np.empty(len(self.items))
        for i, (_, item) in enumerate(self.items):
            value = _first(item, keys)[1]
            try:
                values[i] = np.nan if isinstance(value, bool) else float(value)
            except (TypeError, ValueError, OverflowError):
                stamp = _stamp(value)
                values[i] = (
                    stamp.replace(tzinfo=stamp.tzinfo or UTC).timestamp() if stamp else np.nan
                )
        values = epoch_s(values).round()
        if not (usable := np.abs(values) < LATEST_S).all():
            place, item = self.items[usable.argmin()]
            problem = (
                "the time is missing or unreadable. Give milliseconds since 1970, or ISO 8601."
            )
            raise self.error(place, _first(item, keys)[0] or keys[0], problem)
        return values

    def offsets_s(self, key: str) -> Floats:
        """Return offsets from UTC: the one in the timestamp `key`, or else `utcOffset`."""
        offsets = np.nan_to_num(self.numbers("utcOffset")).clip(-DAY_MIN, DAY_MIN) * 60
        for i, (_, item) in enumerate(self.items):
            if (stamp := _stamp(item.get(key))) and (offset := stamp.utcoffset()):
                offsets[i] = offset.total_seconds()
        # An uploader that never states one, as Loop and the Share bridge do not, is not in UTC.
        is_stated = pd.Series(offsets != 0).groupby(self.text("device")).transform("any")
        return np.where(is_stated, offsets, np.nan)

    def error(self, place: Place, key: str, problem: str) -> InputError:
        return InputError(f"{place[0]}, document {place[1]}, field '{key}': {problem}")


def _first(item: dict[str, Any], keys: tuple[str, ...]) -> tuple[str, Any]:
    for key in keys:
        if (value := item.get(key)) is not None and value != "":
            return key, value
    return "", None


def _stamp(value: Any) -> datetime | None:
    try:
        return datetime.fromisoformat(value.strip())
    except (AttributeError, ValueError):
        return None


def nightscout_log(documents: Documents, path: Path, timezone: str | None) -> Log:
    """Return the events of entries, treatments and profiles, which may come in any order."""
    profiles = _read_profiles(documents.where(documents.having("store", "basal")))
    is_entry = documents.having("sgv") | ~documents.having("eventType", "carbs", "insulin")
    kinds = documents.text("type")
    is_sensors = np.isin(kinds, [kind for kind in set(kinds) if column_key(kind) in ("sgv", "")])
    entries = documents.where(is_entry & is_sensors)
    values = entries.numbers("sgv", "glucose")
    if np.isnan(values).all():
        raise InputError(f"{path} has no entry with 'sgv'. Give Nightscout's entries file.")
    # Nightscout keeps mg/dL whatever it shows, but only whole numbers can be its status codes.
    in_mmol_l = (values % 1 > 0).any()
    unit, values = to_mg_dl(values, None, path) if in_mmol_l else ("mg/dL", values)
    glucose, notes = drop_implausible(values, LOWEST_SGV_MG_DL)
    entries, glucose = entries.where(~np.isnan(glucose)), glucose[~np.isnan(glucose)]
    if not entries.items:
        return Log(source="Nightscout", events=pd.DataFrame())

    utc_s = entries.instants_s("date", "mills", "dateString", "sysTime")
    timezone = timezone or next((p.timezone for p in reversed(profiles) if p.timezone), None)
    times = in_zone(utc_s, steady_offsets(utc_s, entries.offsets_s("dateString")), timezone)
    order = np.argsort(utc_s)

    def local_s(instants_s: Floats) -> Floats:
        nearest = np.searchsorted(utc_s[order], instants_s, "right").clip(1) - 1
        return in_zone(instants_s, times.offset_s[order[nearest]], timezone).local_s

    treatments = documents.treatments()
    given_utc_s = treatments.instants_s("created_at", "timestamp", "date", "mills")
    given_s = local_s(given_utc_s)
    schedules = _schedules(treatments, given_s, profiles, local_s)
    temporary = _temporary_rates(treatments, given_s)
    first_s, last_s = times.local_s.min(), times.local_s.max()
    if len(temporary) and not schedules:
        notes.append("There is no profile, so the basal rate is known only during temporary rates.")
    scheduled = (
        _scheduled_rates(schedules, first_s, last_s) if schedules or len(temporary) else None
    )
    if scheduled is not None and len(temporary) and given_s.min() > first_s + _DAY_S:
        # Before the treatments begin, the profile does not tell what a loop delivered.
        before = scheduled["s"] <= given_s.min()
        scheduled = pd.concat(
            [scheduled[before].tail(1).assign(s=given_s.min()), scheduled[~before]]
        )
    readings = {"s": utc_s, "is_utc": 1.0, "offset_s": times.offset_s, "glucose": glucose}
    amounts = _amounts(treatments, given_s).assign(offset_s=pd.Series(given_s - given_utc_s))
    parts = [pd.DataFrame(readings), amounts, temporary, scheduled]
    return Log(
        source="Nightscout",
        events=pd.concat(parts, ignore_index=True),
        unit=profiles[-1].unit if profiles else unit,
        notes=notes,
        unread=_lacking(treatments),
    )


def _lacking(treatments: Documents) -> list[str]:
    """Name each field that some kind of treatment calls for, and that none has."""
    lasts = treatments.amounts("duration") > 0
    is_rate = treatments.text("eventType") == "temp basal"
    has_rate = treatments.having("absolute", "rate", "percent")
    is_wanted_and_given = {
        "carbs": (treatments.mentions("meal|snack|carb", "eventType"), treatments.having("carbs")),
        "insulin": (
            treatments.mentions("bolus$", "eventType"),
            treatments.having("insulin", "relative"),
        ),
        "absolute": (is_rate & lasts, is_rate & has_rate),
        "duration": (is_rate & has_rate, is_rate & treatments.having("duration")),
    }
    return [
        not_found(name, "the treatments")
        for name, (is_wanted, is_given) in is_wanted_and_given.items()
        if is_wanted.any() and not is_given.any()
    ]


def _amounts(treatments: Documents, given_s: Floats) -> pd.DataFrame:
    kind, duration = treatments.text("eventType"), np.nan_to_num(treatments.amounts("duration"))
    is_dose = (kind != "temp basal") & (treatments.text("type") != "priming") & (kind != "prime")
    insulin = np.where(is_dose, treatments.amounts("insulin"), np.nan)
    is_long = treatments.mentions(_LONG_ACTING, "eventType", "insulinType", "insulinInjections")
    is_long |= treatments.text("isBasalInsulin") == "true"
    is_combo = kind == "combo bolus"
    # AndroidAPS gives the duration of carbohydrate in ms, and the care portal in minutes.
    eating_s = np.where(duration > DAY_MIN, duration / 1000, duration * 60) * ~is_combo
    doses = {
        "s": given_s,
        "eating_s": eating_s,
        "carbs_g": treatments.numbers("carbs"),
        "bolus_u": np.where(is_long, np.nan, insulin),
        "long_acting_u": np.where(is_long, insulin, np.nan),
    }
    extended = {
        "s": given_s[is_combo],
        "duration_s": duration[is_combo] * 60,
        "extended_u": treatments.where(is_combo).amounts("relative") * duration[is_combo] / 60,
    }
    return pd.concat([pd.DataFrame(doses), pd.DataFrame(extended, np.flatnonzero(is_combo))])


class Schedule(NamedTuple):
    from_s: Floats  # Times of day, rising.
    rate_u_h: Floats


@dataclass(frozen=True, kw_only=True)
class _Profile:
    start_utc_s: float
    timezone: str | None
    unit: str
    default: Schedule
    store: dict[str, Any]  # Every named profile of the document, as it was written.


def _read_profiles(documents: Documents) -> list[_Profile]:
    """Return each document's profile, oldest first."""
    profiles = []
    for place, document in documents.items:
        try:
            store = document.get("store") or {"": document}
            chosen = store.get(document.get("defaultProfile")) or next(iter(store.values()))
            default = _schedule(chosen)
        except MALFORMED:
            problem = 'it must list steps like {"time": "00:00", "value": 0.8}.'
            raise documents.error(place, "basal", problem) from None
        timezone = None
        with suppress(InputError):  # The entries' own offsets then serve. Loop writes "ETC/GMT+5".
            timezone = find_zone(str(chosen.get("timezone")).replace("ETC/", "Etc/")).key
        dated = Documents([(place, {"mills": 0, **document})])
        units = str(chosen.get("units") or document.get("units")).lower()
        profiles.append(
            _Profile(
                start_utc_s=dated.instants_s("startDate", "mills")[0],
                timezone=timezone,
                unit="mmol/L" if "mmol" in units else "mg/dL",
                default=default,
                store=store,
            )
        )
    return sorted(profiles, key=lambda profile: profile.start_utc_s)


def _switched_schedule(switch: Documents, store: dict[str, Any]) -> Schedule:
    """Return what one "Profile Switch" turns on. The rate may be UNKNOWN."""
    ((_, document),) = switch.items
    percent, shift = switch.amounts("percentage")[0], switch.numbers("timeshift")[0]
    with suppress(*MALFORMED):
        own = document.get("profileJson")
        from_s, rate_u_h = _schedule(json.loads(own) if own else store[document["profile"]])
        if not np.nan_to_num(shift):  # Uploaders differ in its unit.
            return Schedule(from_s, rate_u_h * np.nan_to_num(percent, nan=100) / 100)
    return Schedule(np.zeros(1), np.full(1, UNKNOWN))


def _schedule(profile: Any) -> Schedule:
    steps = ((60.0 * minute_of_day(s["time"]), float(s["value"])) for s in profile["basal"])
    from_s, rate_u_h = np.array(sorted(steps)).T
    if not ((rate_u_h >= 0) & (rate_u_h <= LARGEST_NUMBER)).all():
        raise ValueError(rate_u_h)
    return Schedule(from_s, rate_u_h)


def _scheduled_rates(
    schedules: list[tuple[float, float, Schedule]], first_s: float, last_s: float
) -> pd.DataFrame:
    """Return each change of the scheduled rate on the days from `first_s` to `last_s`."""
    days = np.arange(first_s // _DAY_S, last_s // _DAY_S + 1) * _DAY_S
    times_of_day = np.unique(np.concatenate([[0], *(each.from_s for *_, each in schedules)]))
    edges_s = [edge_s for *span_s, _ in schedules for edge_s in span_s]
    at = np.union1d(np.add.outer(days, times_of_day), edges_s)
    at = at[(at >= days[0]) & (at < days[-1] + _DAY_S)]
    rates = np.full(len(at), UNKNOWN)
    for start_s, end_s, schedule in schedules:
        own = slice(*np.searchsorted(at, (start_s, end_s)))
        step = np.searchsorted(schedule.from_s, at[own] % _DAY_S, "right") - 1
        rates[own] = schedule.rate_u_h[step]
    is_change = np.append(True, rates[1:] != rates[:-1])
    return pd.DataFrame({"s": at, "basal_u_h": rates})[is_change]


def _schedules(
    treatments: Documents,
    given_s: Floats,
    profiles: list[_Profile],
    local_s: Callable[[Floats], Floats],
) -> list[tuple[float, float, Schedule]]:
    """Return each schedule with its start and end. As in Nightscout, later ones override."""
    starts_s = local_s(np.array([profile.start_utc_s for profile in profiles]))
    starts_s[:1] = -np.inf
    schedules = [(s, np.inf, p.default) for s, p in zip(starts_s, profiles, strict=True)]
    chosen = treatments.text("eventType") == "profile switch"
    switches, switched_s = treatments.where(chosen), given_s[chosen]
    durations_s = np.nan_to_num(switches.amounts("duration") * 60).round()
    for i, (start_s, duration_s) in enumerate(zip(switched_s, durations_s, strict=True)):
        store = (
            profiles[int(np.searchsorted(starts_s, start_s, "right")) - 1].store if profiles else {}
        )
        schedule = _switched_schedule(Documents([switches.items[i]]), store)
        schedules.append((start_s, start_s + (duration_s or np.inf), schedule))
    return sorted(schedules, key=lambda each: each[0])


def _temporary_rates(treatments: Documents, given_s: Floats) -> pd.DataFrame:
    kind = treatments.text("eventType")
    chosen = np.isin(kind, ("temp basal", "suspend pump", "resume pump"))
    rows, kind, start = treatments.where(chosen), kind[chosen], given_s[chosen]
    duration_s = np.nan_to_num(rows.amounts("duration") * 60).round()
    suspended = kind == "suspend pump"
    change = np.nan_to_num(rows.numbers("percent")).clip(-100)  # -50 halves the rate.
    table = {
        "s": start,
        "duration_s": np.where(suspended & (duration_s == 0), np.inf, duration_s),
        "temporary_u_h": np.where(suspended, 0, rows.amounts("absolute", "rate")),
        "temporary_percent": 100 + change,
    }
    return pd.DataFrame(table)
