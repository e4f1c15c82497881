"""The basal rate that a pump gave: the profile's schedule, overridden by temporary rates."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cosim.arrays import Floats
from cosim.errors import InputError
from cosim.files.settings import minute_of_day
from cosim.records.documents import Documents
from cosim.records.record import Timed, nothing
from cosim.records.times import as_index, find_zone, seconds_of


@dataclass(frozen=True, kw_only=True)
class Profile:
    start_utc_s: float
    timezone: str | None
    unit: str
    from_s: Floats  # Times of day, rising.
    rate_u_h: Floats


def read_profiles(documents: Documents) -> list[Profile]:
    """Return each document's default profile, oldest first."""
    profiles = []
    for place, document in documents.items:
        try:
            store = document.get("store") or {"": document}
            chosen = store.get(document.get("defaultProfile")) or next(iter(store.values()))
            steps = sorted(
                (60.0 * minute_of_day(step["time"]), float(step["value"]))
                for step in chosen["basal"]
            )
            from_s, rate_u_h = np.array(steps).T
            if not (np.isfinite(rate_u_h) & (rate_u_h >= 0)).all():
                raise ValueError(rate_u_h)
        except (AttributeError, KeyError, TypeError, ValueError):
            problem = 'it must list steps like {"time": "00:00", "value": 0.8}.'
            raise documents.error(place, "basal", problem) from None
        timezone = None
        with suppress(InputError):  # The entries' own offsets then serve. Loop writes "ETC/GMT+5".
            timezone = find_zone(str(chosen.get("timezone")).replace("ETC/", "Etc/")).key
        dated = Documents(documents.path, [(place, {"mills": 0, **document})])
        units = str(chosen.get("units") or document.get("units")).lower()
        profiles.append(
            Profile(
                start_utc_s=dated.instants_s("startDate", "mills")[0],
                timezone=timezone,
                unit="mmol/L" if "mmol" in units else "mg/dL",
                from_s=from_s,
                rate_u_h=rate_u_h,
            )
        )
    return sorted(profiles, key=lambda profile: profile.start_utc_s)


def basal_rates(
    readings: Timed,
    treatments: Documents,
    given_s: Floats,
    profiles: list[Profile],
    local_s: Callable[[Floats], Floats],
) -> Timed:
    """Return each change of rate while there are `readings`. `given_s` is by the local clock."""
    temporary = _temporary_rates(treatments, given_s)
    if temporary.empty and not profiles:
        return nothing()
    first_s, last_s = np.sort(seconds_of(readings.index))[[0, -1]]
    days = np.arange(first_s // 86400, last_s // 86400 + 1) * 86400
    profile_starts = local_s(np.array([profile.start_utc_s for profile in profiles]))
    times_of_day = np.unique(np.concatenate([[0], *(profile.from_s for profile in profiles)]))
    scheduled_s = np.add.outer(days, times_of_day).ravel()
    at = np.unique([*scheduled_s, *profile_starts, *temporary["start"], *temporary["end"]])
    at = at[(at >= days[0]) & (at < days[-1] + 86400)]

    rates = np.full(len(at), np.nan)
    in_force = np.searchsorted(profile_starts, at, "right").clip(1) - 1
    for i, profile in enumerate(profiles):
        own = in_force == i
        rates[own] = profile.rate_u_h[np.searchsorted(profile.from_s, at[own] % 86400, "right") - 1]

    if not temporary.empty:  # Each temporary rate cancels the one before it.
        latest = temporary.iloc[np.searchsorted(temporary["start"], at, "right").clip(1) - 1]
        start, end, absolute, percent = latest.to_numpy().T
        replaced = np.where(np.isnan(absolute), rates * (1 + percent / 100), absolute)
        rates = np.where((start <= at) & (at < end), replaced, rates)
    changes = np.diff(np.nan_to_num(rates, nan=-1), prepend=-2) != 0
    return pd.Series(rates[changes], as_index(at[changes]))


def _temporary_rates(treatments: Documents, given_s: Floats) -> pd.DataFrame:
    kind = treatments.text("eventType")
    chosen = np.isin(kind, ("temp basal", "suspend pump", "resume pump"))
    rows, kind, start = treatments.where(chosen), kind[chosen], given_s[chosen]
    duration_s = np.nan_to_num(rows.amounts("duration") * 60).round()
    suspended = kind == "suspend pump"
    table = {
        "start": start,
        "end": np.where(suspended & (duration_s == 0), np.inf, start + duration_s),
        "absolute": np.where(suspended, 0, rows.amounts("absolute", "rate")),
        "percent": np.nan_to_num(rows.numbers("percent")).clip(-100),  # The change: -50 halves it.
    }
    return pd.DataFrame(table).sort_values(["start", "end"])
