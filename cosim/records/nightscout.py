"""Nightscout's documents: entries, with treatments and profiles where they come along."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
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
from cosim.records.layout import LARGEST_NUMBER, drop_implausible, to_mg_dl
from cosim.records.needs import NONZERO, Need, lacking
from cosim.records.times import LATEST_S, epoch_s, find_zone, in_zone, steady_offsets

LOWEST_SGV_MG_DL = 39  # Uploaders use smaller values as status codes.
_LONG_ACTING = f"long.?acting|{LONG_ACTING_BRANDS}"
_DAY_S = DAY_MIN * 60
_COLLECTIONS = ("entries", "treatments", "profile", "profiles")
_DURATIONS = "duration|durationInMilliseconds"
# By kind and notes. OpenAPS and Trio log a note, and tconnectsync a kind of its own.
_SWITCHES = (
    r"^(suspend pump|basal suspension|note pumpsuspend)\b",
    r"^(resume pump|basal resume|note pumpresume)\b",
)
_RATES = ("absolute", "rate", "percent")
# A temporary rate of 100% is stored without its percentage, and with no numbers but these.
_NO_RATE = "duration|utcoffset|date|timestamp|(end)?mills|srv|glucose|mgdl|scaled|prebolus|.*id="
_MOST_RATELESS = 10  # Nobody sets more rates of 100%, and never another.
# What treatments need, by a pattern for their kind.
_NEEDS = {
    "": {
        "eventType": Need(
            "eventType",
            "=(temp basal|profile switch|combo bolus|suspend pump)$|^(absolute|percent|relative)=",
        ),
        "insulin": Need("insulin", "^eventtype=((?!combo).*bolus|smb|external insulin)$"),
        "type": Need("type", "=(priming|square)$"),
    },
    "temp basal": {_DURATIONS: Need("duration", f"^({'|'.join(_RATES)})=")},
    "combo bolus": {
        "relative": Need("relative", f"^splitext={NONZERO}"),
        _DURATIONS: Need("duration", f"^relative={NONZERO}"),
    },
    "profile switch": {
        "profile|profileJson": Need("profile"),
        "percentage": Need("percentage", "^circadianpercentageprofile=|^originalduration="),
        _DURATIONS: Need("duration", f"^originalduration={NONZERO}"),
    },
    "^note$": {
        "notes": Need("notes", "=pumpsuspend$"),
        "profileJson": Need("profileJson", "^originalpercentage="),
    },
}

MALFORMED = (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError)


Place = tuple[Path, int]  # A document's file, and its number there.


@dataclass(frozen=True)
class Documents:
    items: list[tuple[Place, dict[str, Any]]]
    unread: tuple[str, ...] = ()

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        parts = list(parts)
        items = [item for part in parts for item in part.items]
        return cls(items, tuple(note for part in parts for note in part.unread))

    @classmethod
    def of(cls, content: Any, path: Path) -> Self:
        """`content` is an array, or an object with arrays such as "entries" and "treatments"."""
        if isinstance(content, dict) and content.keys() & {"entries", "treatments"}:
            return cls.joined(
                cls.of(part or [], path)
                for name, part in content.items()
                if name in _COLLECTIONS or _is_collection(part)
            )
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

    def lacking(self, needs: Mapping[str, Need], where: str) -> tuple[str, ...]:
        found = set[str]().union(*(item for _, item in self.items))
        values = (
            pair for _, item in self.items for pair in item.items() if not _is_passed_over(*pair)
        )
        return lacking(needs, found, values, where) if self.items else ()

    def durations_s(self) -> Floats:
        """AndroidAPS rounds `duration` down to minutes, and adds the exact one."""
        exact_s = self.amounts("durationInMilliseconds") / 1000
        return np.nan_to_num(np.where(exact_s > 0, exact_s, self.amounts("duration") * 60)).round()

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


def _is_collection(part: Any) -> bool:
    first = part[0] if isinstance(part, list) and part else None
    return isinstance(first, dict) and bool(first.keys() & {"eventType", "store"})


def _is_passed_over(key: str, value: Any) -> bool:
    """These give no sign of another field, and most differ in every document."""
    return key in ("_id", "created_at", "date", "timestamp") or isinstance(value, dict | None)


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
    temporary = _temporary_rates(treatments, given_s, has_schedule=bool(schedules))
    first_s, last_s = times.local_s.min(), times.local_s.max()
    if len(temporary) and not schedules:
        notes.append("There is no profile, so the basal rate is known only during temporary rates.")
    if any(UNKNOWN in schedule.rate_u_h for *_, schedule in schedules):
        notes.append("A profile is missing or shifted in time, so its basal rates are unknown.")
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
        unread=[*documents.unread, *_lacking(documents.where(~documents.having("sgv")))],
    )


def _lacking(documents: Documents) -> list[str]:
    """Name each field that some kind of document calls for, and that none of them has."""
    is_temporary = documents.mentions("temp basal", "eventType") & (documents.durations_s() > 0)
    is_rateless = is_temporary & ~documents.having(*_RATES)
    are_all_rateless = is_rateless.sum() == is_temporary.sum() > _MOST_RATELESS
    sign = "" if are_all_rateless else rf"^(?!{_NO_RATE})\w*=-?[\d.]+$"
    groups = [
        *((documents.mentions(kind, "eventType"), needs) for kind, needs in _NEEDS.items()),
        (is_rateless, {"absolute": Need("absolute", sign)}),
        # AndroidAPS calls a bolus a meal's even if there is none.
        (~documents.having("isSMB"), {"carbs": Need("carbs", "^eventtype=(meal|snack|carb)")}),
        (documents.having("defaultProfile"), {"store|basal": Need("store")}),
    ]
    return [
        note
        for chosen, needs in groups
        for note in documents.where(chosen).lacking(needs, "Nightscout's documents")
    ]


def _amounts(treatments: Documents, given_s: Floats) -> pd.DataFrame:
    kind, duration_s = treatments.text("eventType"), treatments.durations_s()
    is_dose = ~treatments.mentions("temp basal|^prime | priming$", "eventType", "type")
    insulin = np.where(is_dose, treatments.amounts("insulin"), np.nan)
    is_long = treatments.mentions(_LONG_ACTING, "eventType", "insulinType", "insulinInjections")
    is_long |= treatments.text("isBasalInsulin") == "true"

    # A combo's insulin is the part given at once. Loop's and OpenAPS's includes the extended part.
    is_combo = kind == "combo bolus"
    squares = Documents([(place, _square_part(item)) for place, item in treatments.items])
    square_u = np.minimum(squares.amounts("amount"), insulin)
    insulin -= np.nan_to_num(square_u)
    # AndroidAPS 2 ends an extended bolus early with an empty one.
    stops_s = np.sort(np.append(given_s[is_combo & (duration_s == 0) & ~(insulin > 0)], np.inf))
    combo_s = np.minimum(duration_s, stops_s[np.searchsorted(stops_s, given_s, "right")] - given_s)
    combo_u = treatments.amounts("relative") * combo_s / 3600
    extended = {
        "s": given_s,
        "duration_s": np.where(is_combo, combo_s, squares.durations_s()),
        "extended_u": np.where(is_combo, combo_u, square_u),
    }

    # With a bolus, the duration is the bolus's. AndroidAPS may give carbohydrate's in ms.
    eating_s = np.where(duration_s > _DAY_S, duration_s / 60_000, duration_s)
    doses = {
        "s": given_s,
        "eating_s": eating_s * ~(is_combo | (square_u > 0)),
        "carbs_g": treatments.numbers("carbs"),
        "bolus_u": np.where(is_long, np.nan, insulin),
        "long_acting_u": np.where(is_long, insulin, np.nan),
    }
    return pd.concat([pd.DataFrame(doses), pd.DataFrame(extended).dropna()])


def _square_part(treatment: dict[str, Any]) -> dict[str, Any]:
    if treatment.get("type") == "square":
        return {"amount": treatment.get("insulin"), "duration": treatment.get("duration")}
    return square if isinstance(square := treatment.get("square"), dict) else {}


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
        if len(store) > 1 and "defaultProfile" not in document:
            raise documents.error(place, "defaultProfile", "it is missing. Name the one in use.")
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
    # AndroidAPS notes each profile that the pump really got, with its percentage and shift in it.
    is_effective = treatments.having("originalPercentage") & treatments.having("profileJson")
    is_effective &= treatments.text("eventType") == "note"
    # It also uploads profiles that were only edited.
    own_s = given_s[treatments.having("originalPercentage", "isSMB", "pumpType")]
    since_s, until_s = given_s[is_effective].min(initial=np.inf), own_s.max(initial=-np.inf)
    schedules = [
        (start_s, np.inf, profile.default)
        for start_s, profile in zip(starts_s, profiles, strict=True)
        if not since_s <= start_s <= until_s
    ]
    chosen = is_effective | (treatments.text("eventType") == "profile switch")
    switches, switched_s = treatments.where(chosen), given_s[chosen]
    durations_s = switches.durations_s()
    for i, (start_s, duration_s) in enumerate(zip(switched_s, durations_s, strict=True)):
        store = (
            profiles[int(np.searchsorted(starts_s, start_s, "right")) - 1].store if profiles else {}
        )
        schedule = _switched_schedule(Documents([switches.items[i]]), store)
        schedules.append((start_s, start_s + (duration_s or np.inf), schedule))
    return sorted(schedules, key=lambda each: each[0])


def _temporary_rates(treatments: Documents, given_s: Floats, *, has_schedule: bool) -> pd.DataFrame:
    stops, resumes = (treatments.mentions(words, "eventType", "notes") for words in _SWITCHES)
    chosen = stops | resumes | treatments.mentions("temp basal", "eventType")
    rows, duration_s = treatments.where(chosen), treatments.where(chosen).durations_s()
    rate_u_h, percent = rows.amounts("rate"), rows.numbers("percent")
    # OpenAPS copies the pump's percentage into both fields. For all others, -50 halves the rate.
    is_copied = (rate_u_h == percent) & (percent > 0)
    rate_u_h[is_copied | (has_schedule & ~np.isnan(percent))] = np.nan
    rate_u_h = np.where(np.isnan(absolute := rows.amounts("absolute")), rate_u_h, absolute)
    # Loop adds what the pump delivered, in its whole pulses.
    delivered_u_h = rows.amounts("amount") * 3600 / np.where(duration_s > 0, duration_s, np.nan)
    rate_u_h = np.where(np.isnan(delivered_u_h), rate_u_h, delivered_u_h)
    stops, resumes = stops[chosen], resumes[chosen]
    table = pd.DataFrame(
        {
            "s": given_s[chosen],
            "duration_s": np.where(stops & (duration_s == 0), np.inf, duration_s * ~resumes),
            "temporary_u_h": np.where(stops, 0, rate_u_h),
            "temporary_percent": np.nan_to_num(percent).clip(-100) + 100 * ~is_copied,
        }
    )
    # A resumption ends a suspension, but not a rate that was set since.
    follows_stop = pd.Series(stops).iloc[np.lexsort((~resumes, table["s"]))].shift(fill_value=False)
    return table[~resumes | follows_stop.sort_index()]
