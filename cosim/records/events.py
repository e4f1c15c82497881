"""The log that every reader fills, with a row for each event, and the record that it adds up to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from cosim.arrays import Floats
from cosim.records.record import Record, Timed, nothing
from cosim.records.sampling import repeated_spans_s, tidy_readings
from cosim.records.times import Times, as_index, in_zone, steady_offsets

# The columns of a log. A row leaves NaN in those that it does not use.
FIELDS = (
    "s",  # Seconds from 1970: in UTC if `is_utc` is 1, and otherwise by the clock on the wall.
    *("is_utc", "offset_s", "duration_s"),
    "eating_s",  # The time over which carbohydrate is spread.
    "glucose",  # In mg/dL.
    "carbs_g",  # A negative amount takes back an earlier one.
    *("bolus_u", "long_acting_u"),
    "extended_u",  # A bolus, spread over the duration.
    "basal_u_h",  # For the duration, or until the next. UNKNOWN ends the one before.
    *("temporary_u_h", "temporary_percent"),  # These override it, and each cancels the last.
    "suspended",  # 1 stops all basal insulin, until a 0.
    "pulse_u",  # Basal insulin in place of the rate, over the duration.
    "daily_u",  # A closed loop's basal insulin of the whole day.
    "daily_basal_u",  # The same, with all other basal insulin of the day in it.
    "unsized",  # 1 for a meal or dose without its size.
)
UNKNOWN = np.inf
# Other than an amount, or a basal rate in U/h. "unstated" is for a basal column without a unit.
Form: TypeAlias = Literal["per minute", "per row", "unstated"]

_DAY_S = 86400
_PIECE_S = 300  # What is spread over time comes in pieces this far apart.
_REPEAT_S = 59  # The same amount again within this time is a second upload of it.
# These copy a pump's own log, in which two equal boluses can be under a minute apart.
_PUMP_REPEAT_S = dict.fromkeys(("CareLink", "Tandem", "Tidepool", "OhioT1DM"), 5)
_SEAM_S = 120  # Durations are rounded, so a rate that ends this near the next one lasts until it.
_LONGEST_ROW_MIN = 120  # A rate of eating or injecting does not last through a gap in the table.
_INJECTIONS_APART_MIN = 360
_SMALLEST_INJECTION_U = 4  # A pump rarely runs at so many U/h.
_LEAST_BASAL_SHARE = 0.12  # Of all insulin. Less is a basal rate in some other unit.
_SAME_TOTAL = 0.25  # Logged rates within this share of a daily total account for it.
_ODD_DAYS = 0.25  # On a share of days, such as the first and last, they may not.
_LOOP_TO_PROGRAM = (0.5, 3)  # With less than half of the programmed insulin, a loop was mostly off.
_CUT_SHORT_S = 7200  # A last day that ends earlier than this before midnight has no whole total.
_LOOP_PAUSE_S = 7200  # After so long without a pulse, a loop is taken to be off.
_HIGHEST_U_H = 50  # Above what pumps can be set to.


@dataclass(frozen=True, kw_only=True)
class Log:
    source: str
    events: pd.DataFrame  # Some of `FIELDS`, and `person` if the file tells people apart.
    unit: str | None = None  # Of glucose in the file, if it has any.
    forms: Mapping[str, Form] = field(default_factory=dict)
    notes: Sequence[str] = ()
    unread: Sequence[str] = ()


def record_of(log: Log, timezone: str | None) -> Record:
    """Return the record of a log that holds one person, and some readings."""
    events, notes = log.events.reindex(columns=FIELDS).reset_index(drop=True), list(log.notes)
    times = local_times(events, timezone)
    readings, reading_notes = tidy_readings(times, events["glucose"].to_numpy())
    offsets_s = events["offset_s"].fillna(0).mask(events["is_utc"] > 0, times.offset_s)
    events = events.assign(s=times.local_s, offset_s=offsets_s)
    events = events[events.loc[:, "carbs_g":].notna().any(axis=1)].sort_values("s", kind="stable")
    unread = [*log.unread, *_resolve_forms(events, log.forms, np.unique(times.local_s))]

    # Without a column of boluses, the rate may hold them too.
    if events["bolus_u"].notna().any():
        is_impossible = events["basal_u_h"].between(_HIGHEST_U_H, UNKNOWN, "neither")
        events.loc[is_impossible, "basal_u_h"] = UNKNOWN
        if n_high := is_impossible.sum():
            unread.append(f"Basal rates above {_HIGHEST_U_H} U/h were not read: {n_high:,}.")

    window_s = 0 if log.source == "Table" else _REPEAT_S
    carbs = _once(events, "carbs_g", window_s, notes)
    boluses, extended, long_acting = (
        _once(events, name, _PUMP_REPEAT_S.get(log.source, window_s), notes)
        for name in ("bolus_u", "extended_u", "long_acting_u")
    )
    if n_timeless := extended["duration_s"].isna().sum():
        notes.append(f"Extended boluses without a duration, counted at once: {n_timeless:,}.")
    if len(unsized := events["s"][events["unsized"] > 0].to_numpy()):
        notes.append(f"Meals and doses logged without grams or units: {len(unsized):,}.")
    events = _for_one_pass(events, repeated_spans_s(readings))
    basal_u_h = _with_daily_totals(_basal_rates(events), events, times.local_s.max(), notes, unread)
    doses = pd.concat([boluses.assign(duration_s=0.0), extended])
    bolus_u = _spread(doses)
    return Record(
        source=log.source,
        unit=log.unit or "mg/dL",
        glucose_mg_dl=readings,
        carbs_g=_spread(_taken_back(carbs.assign(duration_s=events["eating_s"].loc[carbs.index]))),
        bolus_u=bolus_u,
        later_pieces=pd.DatetimeIndex(bolus_u.index).difference(as_index(doses["s"].to_numpy())),
        long_acting_u=_spread(long_acting.assign(duration_s=0.0)),
        basal_u_h=basal_u_h,
        unsized=as_index(unsized),
        notes=tuple(dict.fromkeys([*unread, *notes, *reading_notes])),
        unread=tuple(dict.fromkeys(unread)),
    )


def local_times(events: pd.DataFrame, timezone: str | None) -> Times:
    seconds, is_utc = events["s"].to_numpy(), (events["is_utc"] > 0).to_numpy()
    if not is_utc.any():
        return Times(seconds, np.zeros(len(events)))
    offsets_s = steady_offsets(seconds[is_utc], events["offset_s"].to_numpy()[is_utc])
    zoned = in_zone(seconds[is_utc], offsets_s, timezone)
    local_s, offset_s = seconds.copy(), np.zeros(len(events))
    local_s[is_utc], offset_s[is_utc] = zoned.local_s, zoned.offset_s
    return zoned._replace(local_s=local_s, offset_s=offset_s)


def _once(events: pd.DataFrame, name: str, window_s: float, notes: list[str]) -> pd.DataFrame:
    """Return the times, amounts and durations of one field, without repeated entries."""
    rows = events.loc[events[name].abs() > 0, ["s", name, "duration_s"]]
    rows = rows.rename(columns={name: "amount"})
    instants_s = rows["s"] - events["offset_s"].loc[rows.index]
    is_spread = (rows["duration_s"] > 0) & (name == "extended_u")  # A dual bolus has both kinds.
    is_repeat = instants_s.groupby([rows["amount"], is_spread]).diff().abs() <= window_s
    if is_repeat.any():
        kind = name.rpartition("_")[0].replace("_", "-")
        notes.append(f"Repeated entries of {kind}, counted once: {is_repeat.sum():,}.")
    return rows[~is_repeat]


def _taken_back(meals: pd.DataFrame) -> pd.DataFrame:
    """Take each negative entry off the latest meals of the day before it."""
    seconds, grams = meals["s"].to_numpy(), meals["amount"].to_numpy(copy=True)
    for i in np.flatnonzero(grams < 0):
        first, end = np.searchsorted(seconds, (seconds[i] - _DAY_S, seconds[i]), "right")
        latest = grams[first:end][::-1]
        eaten = latest.clip(0)
        latest -= np.clip(-grams[i] - (np.cumsum(eaten) - eaten), 0, eaten)
    return meals.assign(amount=grams)[grams > 0]


def _spread(rows: pd.DataFrame) -> Timed:
    durations_s = rows["duration_s"].fillna(0).clip(0, _DAY_S).to_numpy()
    pieces = np.round(durations_s / _PIECE_S).astype(np.int64).clip(1)
    row = np.repeat(np.arange(len(rows)), pieces)
    since_s = (np.arange(len(row)) - (np.cumsum(pieces) - pieces)[row]) * _PIECE_S
    times = as_index(rows["s"].to_numpy()[row] + since_s)
    return pd.Series((rows["amount"].to_numpy() / pieces)[row], times).groupby(level=0).sum()


def _for_one_pass(events: pd.DataFrame, spans_s: Floats) -> pd.DataFrame:
    """A rate runs in both passes of a repeated hour, so each pass gets its share of an amount."""
    events, passes = events.copy(), pd.Series(1, events.index)
    for start_s, end_s in spans_s:
        passes += events["s"].between(start_s, end_s, "left")
        on_day = events["s"] // _DAY_S == start_s // _DAY_S
        events.loc[on_day, ["daily_u", "daily_basal_u"]] /= 1 + (end_s - start_s) / _DAY_S
    # A pulse that is listed more often than the clock passed it was uploaded again.
    is_repeat = events.groupby(["s", "pulse_u"]).cumcount() >= passes
    return events.assign(pulse_u=events["pulse_u"].mask(is_repeat) / passes)


def _basal_rates(events: pd.DataFrame) -> Timed:
    """Return the rate that was delivered, from each change on."""
    timed = events.assign(end=events["s"] + events["duration_s"].round())
    rates, switches = (timed.dropna(subset=name) for name in ("basal_u_h", "suspended"))
    temporary = timed.dropna(subset=["temporary_u_h", "temporary_percent"], how="all")
    temporary = temporary.assign(end=temporary["end"].fillna(temporary["s"]))
    pulses = timed.dropna(subset="pulse_u")
    if rates.empty and temporary.empty and pulses.empty:
        return nothing()
    following = rates["s"].shift(-1, fill_value=np.inf)
    rates = rates.assign(
        end=rates["end"].where((following - rates["end"]).abs() > _SEAM_S, following)
    )
    edges = [rows[edge] for rows in (rates, temporary, pulses) for edge in ("s", "end")]
    at = np.unique(np.concatenate([*edges, switches["s"]]))
    at = at[np.isfinite(at)]

    def spans(rows: pd.DataFrame) -> list[slice]:
        return list(map(slice, np.searchsorted(at, rows["s"]), np.searchsorted(at, rows["end"])))

    def latest(rows: pd.DataFrame, name: str) -> Floats:
        return np.append(np.nan, rows[name])[np.searchsorted(rows["s"], at, "right")]

    u_h = np.full(len(at), np.nan)
    for span, rate in zip(spans(rates), rates["basal_u_h"].replace(UNKNOWN, np.nan), strict=True):
        u_h[span] = rate
    temporary = temporary.sort_values(["s", "end"])
    absolute, percent = latest(temporary, "temporary_u_h"), latest(temporary, "temporary_percent")
    scaled = np.where(percent == 0, 0, u_h * percent / 100)
    u_h = np.where(at < latest(temporary, "end"), np.where(absolute >= 0, absolute, scaled), u_h)
    u_h[latest(switches, "suspended") > 0] = 0
    # A loop logs no pulse when it gives none, and the programmed rate does not run then either.
    next_s = pulses["s"].shift(-1)
    looped = pulses.assign(end=next_s.where(next_s - pulses["s"] <= _LOOP_PAUSE_S, pulses["end"]))
    u_h[(at < latest(looped, "end")) & (u_h > 0)] = 0
    for span, rate in zip(
        spans(pulses), pulses["pulse_u"] * 3600 / pulses["duration_s"], strict=True
    ):
        u_h[span] = np.nan_to_num(u_h[span]) + rate
    is_change = (np.diff(np.nan_to_num(u_h, nan=-1), prepend=-2) != 0) | np.isin(at, rates["s"])
    return pd.Series(u_h[is_change], as_index(at[is_change]))


def _with_daily_totals(
    rates_u_h: Timed, events: pd.DataFrame, end_s: float, notes: list[str], unread: list[str]
) -> Timed:
    """Make each day's basal insulin agree with its total, where a closed loop logs no more."""
    is_all = bool(events["daily_basal_u"].notna().any())
    day_of = events["s"] // _DAY_S
    totals_u = events["daily_basal_u" if is_all else "daily_u"].groupby(day_of).max()
    is_listed = (events["pulse_u"] > 0) | ((events["long_acting_u"] > 0) & is_all)
    totals_u = totals_u[(totals_u > 0) & ~totals_u.index.isin(day_of[is_listed])]
    if totals_u.empty:
        return rates_u_h
    midnights = as_index(np.union1d(totals_u.index, totals_u.index + 1) * _DAY_S)
    u_h = rates_u_h.reindex(rates_u_h.index.union(midnights), method="ffill")
    seconds = u_h.index.to_numpy("datetime64[s]").astype(float)
    hours = pd.Series(np.diff(seconds, append=seconds[-1]) / 3600, u_h.index)
    day, is_free = seconds // _DAY_S, u_h.isna() if is_all else ~(u_h > 0)
    total_u = pd.Series(totals_u.reindex(day).to_numpy(), u_h.index)
    # An export ends within its last day, whose total is then that of an unknown part.
    is_cut = total_u.notna() & ((day + 1) * _DAY_S - end_s > _CUT_SHORT_S)
    u_h, total_u = u_h.mask(is_cut & is_free), total_u.mask(is_cut)
    free_h, unknown_h, logged_u = (
        (hours * each).groupby(day).transform("sum") for each in (is_free, u_h.isna(), u_h)
    )
    rest_u = total_u - logged_u if is_all else total_u
    is_missing = rest_u > _SAME_TOTAL * total_u
    # No pump delivers a day's insulin in the few hours of a suspension.
    fills = is_missing & ((free_h >= 12) | (rest_u * (24 - free_h) < 2 * logged_u * free_h))
    # A 780G goes on logging its programmed rates while the loop runs in their place.
    factor = total_u / logged_u * (24 - unknown_h) / 24
    scales = ~fills & factor.between(*_LOOP_TO_PROGRAM) & (not is_all)
    if (fills | scales).any():
        notes.append(
            "Automatic basal insulin is given only as daily totals, so its course within a day "
            "is assumed."
        )
    if n_apart := len(set(day[is_missing & ~fills & ~scales])):
        (unread if n_apart > _ODD_DAYS * len(totals_u) else notes).append(
            "Daily totals of automatic insulin that contradict the logged basal rates were not "
            f"read: {n_apart:,}."
        )
    return u_h.mask(fills & is_free, rest_u / free_h).mask(scales, u_h * factor)


def _resolve_forms(events: pd.DataFrame, forms: Mapping[str, Form], rows_s: Floats) -> list[str]:
    """Turn columns into amounts and U/h in place. Return a note if the basal one cannot be read."""
    seconds = events["s"].to_numpy()
    for name in (name for name, form in forms.items() if form == "per minute"):
        events[name] *= 60 if name == "basal_u_h" else _row_min(rows_s, seconds)
    form, basal = forms.get("basal_u_h"), events["basal_u_h"].to_numpy()
    has_injections = events["long_acting_u"].notna().any()
    if form not in ("per row", "unstated") or not (given := basal > 0).any():
        return []
    given_s = np.unique(seconds[given])
    is_large = form == "per row" or np.median(basal[given]) >= _SMALLEST_INJECTION_U
    is_rare = len(given_s) == 1 or _usual_min(given_s) >= _INJECTIONS_APART_MIN
    if is_large and is_rare and not has_injections:  # People on pens call these "basal" too.
        events["long_acting_u"], events["basal_u_h"] = basal, np.nan
    elif form == "per row":
        events["basal_u_h"] *= 60 / _usual_min(np.unique(seconds[~np.isnan(basal)]))
    elif np.ptp(rows_s) > _DAY_S and not has_injections:
        basal_u, bolus_u = np.nanmean(basal) * np.ptp(rows_s) / 3600, events["bolus_u"].sum()
        if basal_u < _LEAST_BASAL_SHARE * (basal_u + bolus_u):
            events["basal_u_h"] = np.nan
            return [
                f"The basal column was not read: in U/h it gives {basal_u:,.1f} U beside "
                f"{bolus_u:,.0f} U of boluses. Name it basal_u_h, basal_u_min or, for "
                "units per row, basal_u."
            ]
    return []


def _row_min(rows_s: Floats, seconds: Floats) -> Floats:
    """Return the time from each of `seconds` to the next row."""
    spans_min, usual_min = np.diff(rows_s) / 60, _usual_min(rows_s)
    spans_min = np.append(np.where(spans_min > _LONGEST_ROW_MIN, usual_min, spans_min), usual_min)
    return spans_min[np.searchsorted(rows_s, seconds)]


def _usual_min(sorted_s: Floats) -> float:
    return float(np.median(np.diff(sorted_s)) / 60) if len(sorted_s) > 1 else 5.0
