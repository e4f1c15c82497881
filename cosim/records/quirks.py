"""What a maker's table needs beyond its columns' names. These are the hooks of a `Maker`.

Each changes in place either the `rows`, which are text, or the `events` that were read from them.
"""

import numpy as np
import pandas as pd

from cosim.files.columns import LONG_ACTING_BRANDS, NOT_A_READING, RAPID_BRANDS, column_key
from cosim.records.layout import CARBS, LONG_ACTING

_PULSE_S = 300  # Closed loops dose every five minutes.
_LONGEST_PULSE_S = 900
_MOST_BOLUSES_A_DAY = 48  # By hand. A closed loop gives up to 288 doses.
_RATE_STEP_U_H = 0.05  # A MiniMed rounds its rates down to this, or half of it.
_WEEK_MIN = 10_080  # Tidepool's longest duration.


def _has(cells: "pd.Series[str]", pattern: str) -> "pd.Series[bool]":
    return cells.str.contains(pattern, case=False)


def _numbers(cells: "pd.Series[str]") -> "pd.Series[float]":
    return pd.to_numeric(cells, errors="coerce")


def _move(rows: pd.DataFrame, where: "pd.Series[bool]", old: str, new: str) -> None:
    rows[new] = rows[old].where(where, rows.get(new, ""))
    rows[old] = rows[old].mask(where, "")


def sensor_only(rows: pd.DataFrame) -> None:
    kinds = rows["kind"].map({kind: column_key(kind) for kind in rows["kind"].unique()})
    is_other = _has(kinds, f"{NOT_A_READING}|^m?bg$|^cal$")
    if (is_sensor := kinds.isin(("egv", "cgm", "sgv"))).any():
        is_other = ~is_sensor & (kinds != "")
    is_other &= rows["glucose"] != ""
    rows["note"] = np.where(is_other, "Values that are not a sensor's, left out", "")
    rows["glucose"] = rows["glucose"].mask(is_other, "")


def carelink(rows: pd.DataFrame) -> None:
    """Without a Bolus Source, a loop's doses would pass for boluses."""
    is_unsourced = (rows["bolus_u"] != "") & bool((rows["origin"] == "").all())
    is_loops = is_unsourced.groupby(rows["date"]).transform("sum") > _MOST_BOLUSES_A_DAY
    is_loops |= _has(rows["time"], r"^(?:0?0:00(?::00)?|12:00(?::00)? am)$")  # A day's total.
    is_loops &= is_unsourced
    rows["bolus_u"] = rows["bolus_u"].mask(is_loops, "")
    _any_carelink(rows)
    rows.loc[is_loops, "unread"] = "Doses that may be automatic, and have no 'Bolus Source',"


def _any_carelink(rows: pd.DataFrame) -> None:
    is_automatic = _has(rows["origin"], "auto_insulin|auto_basal|micro_bolus")
    is_daily = _has(rows["origin"], "auto_insulin") & _has(rows["time"], "^0?0:00|^12:00.* am")
    _move(rows, is_daily, "bolus_u", "daily_u")
    _move(rows, is_automatic, "bolus_u", "pulse_u")
    _move(rows, _has(rows["duration"], "[1-9]"), "bolus_u", "extended_u")
    is_temporary = (rows["temporary_u_h"] != "") | (rows["lasts"] != "")
    lacks_part = (rows[["temporary_u_h", "kind", "lasts"]] == "").all().any()
    _move(rows, _has(rows["kind"], "percent|^p(?:ro|or|our)"), "temporary_u_h", "temporary_percent")
    rows["duration"] = rows["duration"].mask(rows["lasts"] != "", rows["lasts"])
    states = [_has(rows["state"], words) for words in ("normal|resum|restart", "suspend|predict")]
    rows["suspended"] = np.select(states, ["0", "1"], "")
    for name, word in (("bolus_u", "insulin"), ("carbs_g", "meal")):  # Guardian Connect's log.
        logged = rows["marker"].str.extract(rf"(?i)^{word}: ?([\d.,]+) ?(?:g\w*|u\w*)?$")[0]
        rows[name] = logged.fillna(rows[name])
        rows["marker"] = rows["marker"].mask(logged.notna(), "")
    is_other = _has(rows["marker"], rf"^(?:insul|meal|mahl|repas|comida|{CARBS}).*[1-9]")
    is_other |= (rows["state"] != "") & (rows["suspended"] == "")
    rows["unread"] = np.where(is_other, "Markers or suspensions in other words or units", "")
    if lacks_part:
        rows.loc[is_temporary, ["temporary_u_h", "temporary_percent"]] = ""
        rows.loc[is_temporary, "unread"] = "Temporary rates without an amount, type or duration"
    is_unbolused = _has(rows["status"], "^not") & _has(rows["carbs_g"], "[1-9]")
    rows["note"] = np.where(is_unbolused, "Meals whose bolus was not given, counted as eaten", "")
    rows["rank"] = -rows.index  # Of two rates at one time, the upper is later.


def old_carelink(rows: pd.DataFrame) -> None:
    """Its last columns give each event's kind and values, and are never translated."""

    def raw(kind: str, name: str) -> "pd.Series[str]":
        values = rows["raw"].where(_has(rows["kind"], kind), "")
        return values.str.extract(rf"\b{name}=(\w+(?:[.,]\d+)?)")[0].fillna("")

    rows["basal_u_h"] = raw("^BasalProfileStart", "RATE")
    rows["state"] = raw("^ChangeSuspend(?:Enable|State)", "(?:ENABLE|STATE)")
    rows[["origin", "status", "marker"]] = ""
    _any_carelink(rows)
    rows.loc[_has(rows["kind"], "(?:Meal|Insulin)Marker"), "unread"] = "Markers of meals or insulin"
    rows["rank"] = rows.index  # Here the lower is later.


def carelink_times(events: pd.DataFrame) -> None:
    events.loc[events["pulse_u"].notna(), "duration_s"] = _PULSE_S
    # Unlike in the old layout, an extended bolus gets its amount when it ends.
    events["s"] -= events["duration_s"].where(events["extended_u"].notna(), 0)
    # The logged rate is the scheduled one. If it is the last one times the percentage, just as
    # a temporary rate starts or resumes, the percentage must not count twice.
    rates = events[events["basal_u_h"] > 0].sort_values("s", kind="stable")
    at_s, u_h = rates["s"].to_numpy(), rates["basal_u_h"].to_numpy(copy=True)
    is_resumed = np.isin(at_s, events["s"][events["suspended"] == 0])
    scaling = events[events["temporary_percent"] > 0].sort_values("s")
    for start_s, duration_s, percent in scaling[["s", "duration_s", "temporary_percent"]].values:
        for i in range(*np.searchsorted(at_s, (start_s, start_s + duration_s)).clip(1)):
            is_scaled = abs(u_h[i] - u_h[i - 1] * percent / 100) < _RATE_STEP_U_H
            if is_scaled and (at_s[i] == start_s or is_resumed[i]):
                u_h[i] = u_h[i - 1]
    events.loc[rates.index, "basal_u_h"] = u_h


def without_extended(events: pd.DataFrame) -> None:
    rest_u = (events["bolus_u"] - events["extended_u"].fillna(0)).round(6)
    events["bolus_u"] = rest_u.where(rest_u >= 0, events["bolus_u"])


def glooko_limits(rows: pd.DataFrame) -> None:
    codes = {r"^(2001([.,]0*)?|111[.,]10*)$": "High", r"^(1([.,]0*)?|0[.,]10*)$": "Low"}
    rows["glucose"] = rows["glucose"].replace(codes, regex=True)


def pens(rows: pd.DataFrame) -> None:
    is_long = _has(rows["kind"], rf"\b(?:{LONG_ACTING})|basal|{LONG_ACTING_BRANDS}")
    rows["bolus_u"] = rows["bolus_u"].mask(_has(rows["kind"], r"\bprim(?:e|ing)"), "")
    _move(rows, is_long, "bolus_u", "long_acting_u")


def named_insulin(rows: pd.DataFrame) -> None:
    rows["kind"] += " " + rows["brand"]
    pens(rows)
    is_rapid = _has(rows["kind"], f"r[aá]pid|fast|short|bolus|schnell|kurz|snel|{RAPID_BRANDS}")
    rows["unread"] = np.where(~is_rapid & (rows["bolus_u"] != ""), "Doses of unknown insulins", "")
    rows["bolus_u"] = rows["bolus_u"].where(is_rapid, "")


def suspensions(rows: pd.DataFrame) -> None:
    is_stopped = _has(rows["kind"], "suspen|sospe|unterbr|onderbr|stop|paus|arr[eê]t")
    rows["basal_u_h"] = rows["basal_u_h"].mask(is_stopped & (rows["basal_u_h"] == ""), "0")
    # Where a temporary and an automated rate start together, the temporary one ran.
    rows["rank"] = _has(rows["kind"], "^temp")


def glooko_basal(events: pd.DataFrame) -> None:
    """A row without a rate has its units: from a pump over the duration, or else from a pen."""
    given_u = events["pulse_u"].where(events["basal_u_h"].isna())
    lasts = events["duration_s"] > 0
    events["basal_u_h"] = events["basal_u_h"].fillna(given_u[lasts] * 3600 / events["duration_s"])
    events["long_acting_u"], events["pulse_u"] = given_u[events["duration_s"].isna()], np.nan


def tandem_start(rows: pd.DataFrame) -> None:
    rows["time"] = rows["time"].mask(rows["time"] == "", rows["start"])


def doses_per_row(events: pd.DataFrame) -> None:
    starts_s = events["s"].drop_duplicates().sort_values()
    steps_s = (-starts_s.diff(-1)).where(lambda steps: steps <= _LONGEST_PULSE_S, _PULSE_S)
    events["duration_s"] = steps_s.reindex(events.index).fillna(_PULSE_S)


def tidepool(rows: pd.DataFrame) -> None:
    # The download has a local time too, but marks it as UTC.
    rows["time"] = rows["time"].mask(rows["time"] == "", rows["local"])
    # It has durations in minutes, where the API has milliseconds.
    if "duration_ms" in rows and not (_numbers(rows["duration_ms"]) > _WEEK_MIN).any():
        _move(rows, rows["duration_ms"] != "", "duration_ms", "duration_min")
    in_utc = rows["zulu"].str.removesuffix("Z") + "Z"
    rows["time"] = in_utc.where(rows["zulu"] != "", rows["time"])
    if "basal_u_h" in rows:
        suspensions(rows)
    if "extended_u" in rows:
        is_empty = (rows["bolus_u"] == "") & (rows["extended_u"] == "")
        rows["unread"] = np.where(is_empty, "Boluses with neither 'normal' nor 'extended'", "")
    if "dose" in rows:
        rows["bolus_u"] = rows["dose"].str.extract(r'(?:^|"total": ?)([\d.]+)')[0].fillna("")
        is_empty = rows["bolus_u"] == ""
        rows["kind"] = rows["kind"].str.replace('"actingType"', "")
        named_insulin(rows)
        rows.loc[is_empty, "unread"] = "Injections with no 'total'"
    if "food" in rows:
        net = rows["food"].str.extract(r'"carbohydrate": ?\{[^}]*"net": ?([\d.]+)')[0]
        rows["carbs_g"], rows["kind"] = net.fillna(""), rows["food"]
        rows["unsized"] = np.where(net.isna(), "1", "")
    if "carbs_g" in rows:
        is_exchanges = _has(rows["kind"], "exchange")
        rows["carbs_g"] = rows["carbs_g"].mask(is_exchanges, "")
        rows["unread"] = np.where(is_exchanges, "Meals in exchanges", "")


def nightscout_treatments(rows: pd.DataFrame) -> None:
    is_basal = _has(rows["kind"], "temp.* basal|combo|suspend")
    rows["unread"] = np.where(is_basal, "Temporary rates outside Nightscout's JSON", "")
    rows["bolus_u"] = rows["bolus_u"].mask(_has(rows["kind"], "temp.* basal"), "")
    pens(rows)


def jaeb(rows: pd.DataFrame) -> None:
    sensor_only(rows)
    rows["time"] = rows["time"].mask(rows["adjusted"] != "", rows["adjusted"])
    for code, word in (("1", "High"), ("2", "Low")):  # Tandem's pumps log both as 0.
        rows.loc[(rows["limit"] == code) & (rows["glucose"] == "0"), "glucose"] = word
    is_unusable = _has(rows["unusable"], "^(?:true|yes|1)$") & (rows["glucose"] != "")
    rows.loc[is_unusable, ["glucose", "note"]] = "", "Readings marked as unusable, left out"
    # Copies of a MiniMed's log have programmed rates, which did not run in every mode.
    rows["unread"] = np.where(rows["pump"] != "", "A MiniMed's modes and suspensions", "")
    rows.loc[rows["injected"] != "", "unread"] = "Injections"
    # The rate of 0 is left out.
    is_off = _has(rows["basal"], "suspend") | (
        _has(rows["basal"], "temp") & (rows["basal_u_h"] == "")
    )
    rows["basal_u_h"] = rows["basal_u_h"].mask(is_off, "0")
    _move(rows, rows["bolus"] == "Extended", "bolus_u", "extended_u")
    # Some durations are negative, so the rate lasts until the next.
    rows["duration_ms"] = rows["duration_ms"].mask(_has(rows["duration_ms"], "^-"), "")
    # Most uploaders wrote milliseconds, but Diasend wrote its boluses' minutes.
    in_minutes = (rows["extended_u"] != "") & ~_has(rows["duration_ms"], r"^\d{5}|:")
    _move(rows, in_minutes, "duration_ms", "duration_min")
