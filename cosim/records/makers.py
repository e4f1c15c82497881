"""The layouts of pump makers, apps and research groups: which column holds which field."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cosim.files.columns import (
    LONG_ACTING_BRANDS,
    NOT_A_READING,
    RAPID_BRANDS,
    column_key,
    foreign_unit,
)
from cosim.files.grid import parse_numbers
from cosim.records.events import FIELDS
from cosim.records.layout import (
    CARBS,
    LONG_ACTING,
    UNIT,
    UNITS_S,
    Amount,
    Layout,
    find_column,
    treatment_columns,
)
from cosim.records.nightscout import LOWEST_SGV_MG_DL
from cosim.records.record import DateOrder
from cosim.records.sections import Section
from cosim.records.times import UNDATED_START_S, as_index

_PULSE_S = 300  # Closed loops dose every five minutes.
_LONGEST_PULSE_S = 900
_Hook = Callable[[pd.DataFrame], None] | None


@dataclass(frozen=True)
class Maker:
    """One kind of table.

    `columns` gives a pattern or a place for each field. Beside the log's `FIELDS` and `UNITS_S`,
    `date`, `time`, `end`, `unit` and `person` are understood; other names are for the two hooks.
    `prepare` may add `unread` or `note`, to say what a row loses, and `rank`: of rates that start
    together, the highest in rank counts.
    """

    source: str
    mark: str  # A pattern for the section's signature.
    columns: Mapping[str, str | int]
    prepare: _Hook = None  # Changes the cells, as text.
    finish: _Hook = None  # Changes the events.
    harmless: str = "(?!)"  # Columns of insulin or food that repeat others, or were not delivered.
    date_order: DateOrder | None = None


def _has(cells: "pd.Series[str]", pattern: str) -> "pd.Series[bool]":
    return cells.str.contains(pattern, case=False)


def _move(rows: pd.DataFrame, where: "pd.Series[bool]", old: str, new: str) -> None:
    rows[new] = rows[old].where(where, rows.get(new, ""))
    rows[old] = rows[old].mask(where, "")


def _sensor_only(rows: pd.DataFrame) -> None:
    kinds = rows["kind"].map({kind: column_key(kind) for kind in rows["kind"].unique()})
    is_other = _has(kinds, f"{NOT_A_READING}|^m?bg$|^cal$")
    if (is_sensor := kinds.isin(("egv", "cgm", "sgv"))).any():
        is_other = ~is_sensor & (kinds != "")
    is_other &= rows["glucose"] != ""
    rows["note"] = np.where(is_other, "Values that are not a sensor's, left out", "")
    rows["glucose"] = rows["glucose"].mask(is_other, "")


def _carelink(rows: pd.DataFrame) -> None:
    is_automatic = _has(rows["origin"], "auto_insulin|auto_basal|micro_bolus")
    is_daily = _has(rows["origin"], "auto_insulin") & _has(rows["time"], "^0?0:00|^12:00.* am")
    _move(rows, is_daily, "bolus_u", "daily_u")
    _move(rows, is_automatic, "bolus_u", "pulse_u")
    _move(rows, _has(rows["duration"], "[1-9]"), "bolus_u", "extended_u")
    is_programmed = _has(rows["duration"], "[1-9]") & (rows["extended_u"] == "")
    rows["extended_u"] = rows["extended_u"].mask(is_programmed, "0")
    _move(rows, _has(rows["kind"], "percent|^p(?:ro|or|our)"), "temporary_u_h", "temporary_percent")
    rows["duration"] = rows["duration"].mask(rows["lasts"] != "", rows["lasts"])
    states = [_has(rows["state"], words) for words in ("normal|resum|restart", "suspend")]
    rows["suspended"] = np.select(states, ["0", "1"], "")
    for name, word in (("bolus_u", "insulin"), ("carbs_g", "meal")):  # Guardian Connect's log.
        logged = rows["marker"].str.extract(rf"(?i)^{word}: ?([\d.,]+) ?(?:g\w*|u\w*)?$")[0]
        rows[name] = logged.fillna(rows[name])
        rows["marker"] = rows["marker"].mask(logged.notna(), "")
    is_other = _has(rows["marker"], rf"^(?:insul|meal|mahl|repas|comida|{CARBS}).*[1-9]")
    is_other |= (rows["state"] != "") & (rows["suspended"] == "")
    rows["unread"] = np.where(is_other, "Markers or suspensions in other words or units", "")
    is_unbolused = _has(rows["status"], "^not") & _has(rows["carbs_g"], "[1-9]")
    rows["note"] = np.where(is_unbolused, "Meals whose bolus was not given, counted as eaten", "")
    rows["rank"] = -rows.index  # Of two rates at one time, the upper is later.


def _old_carelink(rows: pd.DataFrame) -> None:
    """Its last columns give each event's kind and values, and are never translated."""

    def raw(kind: str, name: str) -> "pd.Series[str]":
        values = rows["raw"].where(_has(rows["kind"], kind), "")
        return values.str.extract(rf"\b{name}=(\w+(?:[.,]\d+)?)")[0].fillna("")

    rows["basal_u_h"] = raw("^BasalProfileStart", "RATE")
    rows["state"] = raw("^ChangeSuspendEnable", "ENABLE")
    rows[["origin", "status", "marker"]] = ""
    _carelink(rows)
    rows.loc[_has(rows["kind"], "(?:Meal|Insulin)Marker"), "unread"] = "Markers of meals or insulin"
    rows["rank"] = rows.index  # Here the lower is later.


def _carelink_times(events: pd.DataFrame) -> None:
    """An extended bolus is logged when it is set, and again with its amount when it ends."""
    events.loc[events["pulse_u"].notna(), "duration_s"] = _PULSE_S
    rows = events[events["extended_u"].notna()].sort_values(["s", "extended_u"])
    set_s = rows["s"].where(rows["extended_u"] == 0).shift()
    events.loc[rows.index, "s"] = set_s.where(
        rows["s"] - set_s < rows["duration_s"] + 600, rows["s"]
    )


def _without_extended(events: pd.DataFrame) -> None:
    rest_u = (events["bolus_u"] - events["extended_u"].fillna(0)).round(6)
    events["bolus_u"] = rest_u.where(rest_u >= 0, events["bolus_u"])


def _glooko_limits(rows: pd.DataFrame) -> None:
    codes = {r"^(2001([.,]0*)?|111[.,]10*)$": "High", r"^(1([.,]0*)?|0[.,]10*)$": "Low"}
    rows["glucose"] = rows["glucose"].replace(codes, regex=True)


def _pens(rows: pd.DataFrame) -> None:
    is_long = _has(rows["kind"], rf"\b(?:{LONG_ACTING})|basal|{LONG_ACTING_BRANDS}")
    rows["bolus_u"] = rows["bolus_u"].mask(_has(rows["kind"], r"\bprim(?:e|ing)"), "")
    _move(rows, is_long, "bolus_u", "long_acting_u")


def _named_insulin(rows: pd.DataFrame) -> None:
    rows["kind"] += " " + rows["brand"]
    _pens(rows)
    is_rapid = _has(rows["kind"], f"r[aá]pid|fast|short|bolus|schnell|kurz|snel|{RAPID_BRANDS}")
    rows["unread"] = np.where(~is_rapid & (rows["bolus_u"] != ""), "Doses of unknown insulins", "")
    rows["bolus_u"] = rows["bolus_u"].where(is_rapid, "")


def _suspensions(rows: pd.DataFrame) -> None:
    is_stopped = _has(rows["kind"], "suspen|sospe|unterbr|onderbr|stop|paus|arr[eê]t")
    rows["basal_u_h"] = rows["basal_u_h"].mask(is_stopped & (rows["basal_u_h"] == ""), "0")
    # Where a temporary and an automated rate start together, the temporary one ran.
    rows["rank"] = _has(rows["kind"], "^temp")


def _glooko_basal(events: pd.DataFrame) -> None:
    """A row without a rate has its units: from a pump over the duration, or else from a pen."""
    given_u = events["pulse_u"].where(events["basal_u_h"].isna())
    lasts = events["duration_s"] > 0
    events["basal_u_h"] = events["basal_u_h"].fillna(given_u[lasts] * 3600 / events["duration_s"])
    events["long_acting_u"], events["pulse_u"] = given_u[events["duration_s"].isna()], np.nan


def _tandem_start(rows: pd.DataFrame) -> None:
    rows["time"] = rows["time"].mask(rows["time"] == "", rows["start"])


def _doses_per_row(events: pd.DataFrame) -> None:
    starts_s = events["s"].drop_duplicates().sort_values()
    steps_s = (-starts_s.diff(-1)).where(lambda steps: steps <= _LONGEST_PULSE_S, _PULSE_S)
    events["duration_s"] = steps_s.reindex(events.index).fillna(_PULSE_S)


def _tidepool(rows: pd.DataFrame) -> None:
    # The download has a local time too, but marks it as UTC.
    rows["time"] = rows["time"].mask(rows["time"] == "", rows["local"])
    # It has durations in minutes, where the API has milliseconds.
    if "duration_ms" in rows and not _has(rows["duration_ms"], r"^\d{5}").any():
        _move(rows, rows["duration_ms"] != "", "duration_ms", "duration_min")
    in_utc = rows["zulu"].str.removesuffix("Z") + "Z"
    rows["time"] = in_utc.where(rows["zulu"] != "", rows["time"])
    if "basal_u_h" in rows:
        _suspensions(rows)
    if "dose" in rows:
        rows["bolus_u"] = rows["dose"].str.extract(r'(?:^|"total": ?)([\d.]+)')[0].fillna("")
        rows["kind"] = rows["kind"].str.replace('"actingType"', "")
        _named_insulin(rows)
    if "carbs_g" in rows:
        net = rows["food"].str.extract(r'"carbohydrate": ?\{[^}]*"net": ?([\d.]+)')[0]
        is_exchanges = _has(rows["food"] + rows["kind"], "exchange")
        rows["carbs_g"] = net.fillna(rows["carbs_g"]).mask(is_exchanges, "")
        rows["unsized"] = np.where((rows["food"] != "") & net.isna(), "1", "")
        rows["unread"] = np.where(is_exchanges, "Meals in exchanges", "")


def _nightscout_treatments(rows: pd.DataFrame) -> None:
    is_basal = _has(rows["kind"], "temp.* basal|combo|suspend")
    rows["unread"] = np.where(is_basal, "Temporary rates outside Nightscout's JSON", "")
    rows["bolus_u"] = rows["bolus_u"].mask(_has(rows["kind"], "temp.* basal"), "")
    _pens(rows)


def _jaeb(rows: pd.DataFrame) -> None:
    _sensor_only(rows)
    is_unusable = _has(rows["unusable"], "^(?:true|yes|1)$") & (rows["glucose"] != "")
    rows.loc[is_unusable, ["glucose", "note"]] = "", "Readings marked as unusable, left out"
    # Copies of a MiniMed's log have programmed rates, which did not run in every mode.
    rows["unread"] = np.where(rows["pump"] != "", "A MiniMed's modes and suspensions", "")
    rows["basal_u_h"] = rows["basal_u_h"].mask(_has(rows["basal"], "suspend"), "0")
    # Most uploaders wrote milliseconds, but Diasend wrote minutes.
    _move(rows, ~_has(rows["duration_ms"], r"^\d{5}|:"), "duration_ms", "duration_min")


_CARELINK: dict[str, str | int] = {
    "date": 1,
    "time": 2,
    "glucose": f"^(?!.*[ck]alib)(?=.*(sensor|capteur))(?=.*(gl[iuy]|gs)).*({UNIT})$",
    "carbs_g": f"^(?!.*(ratio|rapport|fa[ck]t)).*({CARBS}|kh|hc).*gram[a-z]*$",
    "status": "^bwzstatus",
    "bolus_u": "^(?=.*bol[uo]).*(deliver|a[bf]ge[gv]|afgiv|administr|erogat|toegediend|tillförd)",
    "duration": "^(?!.*basa).*bol[uo].*mmss$|^bolusdur",
    "origin": "^bolus(source|quelle|bron|källa|kilde)|^(source|orig|fuente|fonte).*bol",
    "basal_u_h": "^(?!.*te?mp).*basa+l.*(u|ie|ui|e)[hut]$",
    "temporary_u_h": "^tempbasal(amount|menge)",
    "kind": "^tempbasal(typ|art)",
    "lasts": "^tempbasal(duration|dauer)",
    "state": "^s[uo]spen[a-zó]{1,5}$|^unterbrech|^onderbre|^arrêt",
    "marker": "^eventmarker|^ereignismark",
}
_TANDEM = "(tandem|tslim|mobi)[^:]*"
_TANDEM_BOLUS = {
    "time": "^completiondatetime",
    "start": "^bolexstart",
    "bolus_u": "^insulindelivered",
    "extended_u": "^bolexinsulindelivered",
    "duration_min": "^duration",
    "carbs_g": "^carbsize",
}
_TIDEPOOL = {
    "time": "^time$",
    "local": "^localtime$",
    "zulu": "^zulutime",
    "offset_min": "^timezoneoffset",
}
_LASTS = {"duration_ms": "^duration$", "duration_min": "^durationmin"}
_JAEB = {
    "person": "^(ptid|deidentid)$",
    "days": "^(?!.*internal).*daysfromenroll",
    "time": "^(device|data|display|event|utc|local)?(dt)?tm$|^displaytime$",
    "glucose": "^(glucose|cgm|sensorglucose)(val|value)?$|^value$",
    "unit": "^(glucose)?units$",
    "kind": "^recordtype",
    "unusable": "^unusable$",
    "pump": "^bolussource$|^suspend$",
    "basal": "^basaltype",
    "basal_u_h": "^(commanded)?(basal)?(rate|rt)$",
    "bolus_u": "^normal$|^bolus(amount|deliv)$",
    "extended_u": "^extended$",
    "duration_ms": "^duration$",
    "carbs_g": "^carb(input|snet|amount)$",
}
_ANY = "[^,]*,"  # A column.
_IN_UNIT = f"[^,]*({UNIT}),"  # A column of glucose.


def _glooko(
    mark: str, places: Mapping[str, int], prepare: _Hook = None, finish: _Hook = None
) -> Maker:
    """Glooko translates its headers, and keeps their order. `mark` is for those after the time."""
    mark = rf"^(glooko|\w+data\d+csv)[^:]*:[^:]*:{_ANY}{mark}$"
    return Maker("Glooko", mark, {"time": 0, **places}, prepare, finish, harmless=".")


def _tidepool_table(kinds: str, fields: Mapping[str, str]) -> Maker:
    mark = f"^tidepool({kinds}):|^({kinds}):.*[:,](zulutime|timezoneoffset),"
    return Maker("Tidepool", mark, _TIDEPOOL | dict(fields), _tidepool, harmless=".")


def _ohio(tag: str, fields: Mapping[str, str]) -> Maker:
    columns = {"person": "^patient$", "time": "^ts(begin)?$", **fields}
    return Maker("OhioT1DM", f"^ohio{tag}:", columns, harmless="^bwz", date_order="day-first")


# The first that fits counts. One without columns is known to hold nothing that a record needs.
MAKERS = (
    Maker(  # The old layout translates its header, and keeps the order.
        "CareLink",
        f":({_ANY}){{5}}{_IN_UNIT}({_ANY}){{13}}({_IN_UNIT}){{2}}({_ANY}){{9}}{_IN_UNIT}({_ANY}){{4,}}$",
        {
            **{"date": 1, "time": 2, "temporary_u_h": 7, "lasts": 9, "bolus_u": 12},
            **{"duration": 13, "carbs_g": 23, "glucose": 30, "kind": 33, "raw": 34},
        },
        _old_carelink,
        harmless=".",
    ),
    Maker(
        "CareLink",
        rf":(inde?x|[ií]ndice),({_ANY}){{3,}}[^,]*(isig|bolusvolume|sensorglucose)",
        _CARELINK,
        _carelink,
        _carelink_times,
        "s[eé]le[cz]|gewählt|program|estimat|schätz|prime|preset|bwz(?!carbinput)|daily"
        "|number|step|reservoir|unabsorbed|curve|exercise",
    ),
    _glooko(
        f"(?=[^,]*(cgm|mcg|mgc|sensor|capteur)){_IN_UNIT}{_ANY}",
        {"glucose": 1},
        prepare=_glooko_limits,
    ),
    _glooko(
        f"{_ANY}{_IN_UNIT}({_ANY}){{6}}",
        {"kind": 1, "carbs_g": 3, "bolus_u": 5, "extended_u": 7},
        prepare=_pens,
        finish=_without_extended,
    ),
    _glooko(
        f"{_ANY}[^,]*min{_ANY}({_ANY}){{4}}",
        {"kind": 1, "duration_min": 2, "basal_u_h": 4, "pulse_u": 5},
        prepare=_suspensions,
        finish=_glooko_basal,
    ),
    _glooko(
        f"{_ANY}{_ANY}[^,]*insul{_ANY}",
        {"brand": 1, "bolus_u": 2, "kind": 3},
        prepare=_named_insulin,
    ),
    _glooko(f"[^,]*({CARBS}|kh){_ANY}", {"carbs_g": 1}),
    _glooko(f"(?!.*insul){_ANY}[^,]*({CARBS}|kh){_ANY}({_ANY}){{5}}", {"carbs_g": 2}),
    Maker(
        "Glooko",
        rf"^(glooko)?insulindata\d+csv[^:]*:[^:]*:({_ANY}){{3}}[^,]*basa+l{_ANY}{_ANY}$",
        {"time": 0, "daily_basal_u": 3},
        harmless=".",
    ),
    Maker("Glooko", r"^(glooko)?(bg|insulin|alarms?|exercise|notes|medication)data\d+csv", {}),
    Maker(
        "Tandem",
        "^(?=.*[:,]eventdatetime,).*[:,]readings(?!.*(basal|bolus|carb))",
        {"time": "^eventdatetime", "glucose": "^readings", "kind": "^description"},
        _sensor_only,
    ),
    # The extended part is beside the delivered insulin in t:connect, and within it in Source.
    *(
        Maker(
            "Tandem",
            f"^(?=.*[:,]completiondatetime,)(?=.*[:,]insulindelivered,).*{mark}",
            _TANDEM_BOLUS,
            _tandem_start,
            finish,
            "size|request|food|correction|complet|quick",
        )
        for mark, finish in ((",bolexsize,", None), ("", _without_extended))
    ),
    Maker(
        "Tandem",
        ":type,eventdatetime,basalrate,$",
        {"time": "^eventdatetime", "basal_u_h": "^basalrate"},
    ),
    Maker(
        "Tandem",
        f":{_TANDEM}:({_ANY}){{3}}[^,]*basa+l{_ANY}$",
        {"time": 2, "pulse_u": 3},
        finish=_doses_per_row,
    ),
    Maker("Tandem", "[:,]eventdatetime,(bg|iob)(?!.*(cgm|basal|bolus))|hourlybasal[^:]*:", {}),
    Maker("Tandem", f":{_TANDEM}:({_ANY}){{4}}{_IN_UNIT}{_ANY}$", {}),
    Maker("Tandem", f":{_TANDEM}:({_ANY}){{4}}{_IN_UNIT}$", {"time": 3, "glucose": 4}),
    Maker(
        "Tandem",
        f":bol(us|o):({_ANY}){{3}}{_IN_UNIT}({_ANY}){{16}}$",
        dict(zip(_TANDEM_BOLUS, (5, 10, 6, 12, 15, 16), strict=True)),
        _tandem_start,
        _without_extended,
        ".",
    ),
    _tidepool_table("cbg|cgm", {"glucose": "^value$", "unit": "^units$"}),
    _tidepool_table("bolus", {"bolus_u": "^normal$", "extended_u": "^extended$", **_LASTS}),
    _tidepool_table("basal", {"basal_u_h": "^rate$", "kind": "^deliverytype$", **_LASTS}),
    _tidepool_table(
        "wizard|boluscalculator|food",
        {"carbs_g": "^carbinput$", "food": "^nutrition$", "kind": "^carbunits$"},
    ),
    _tidepool_table(
        "insulin", {"dose": "^dose(total)?$", "kind": "^formulation", "brand": "^name"}
    ),
    Maker(
        "Tidepool",
        "^tidepool|^(?![^:]*(csv|tsv|txt|gz):).*[:,](zulutime|localtime,.*timezoneoffset),",
        {},
    ),
    Maker(
        "xDrip+",
        "[:,]udtcgms,",
        {
            "date": "^day",
            "time": "^time",
            "glucose": "^udt",
            "carbs_g": "^chgr",
            "bolus_u": "^bolus",
        },
    ),
    Maker(
        "Juggluco",
        "^(?=.*[:,]sensorid,)(?=.*[:,]unixtime,)",
        {"time": "^unixtime", "offset_h": "^tz$", "glucose": f"^({UNIT})$"},
    ),
    Maker(
        "Nightscout",
        f":date,time,glucose({UNIT}),type,device,",
        {"date": 0, "time": 1, "glucose": 2, "kind": 3},
        _sensor_only,
    ),
    Maker(
        "Nightscout",
        f"^((?=.*[:,]createdat,)|(?![^:]*:[^:]*:.*(sgv|cgm|bg|gl[uy,]|sugar|value|{UNIT})))"
        "(?=.*[:,]eventtype,).*[:,](insulinu?|carbsg?),",
        {
            **{"date": "^date$", "time": "^(time|createdat)$", "kind": "^eventtype"},
            **{"bolus_u": "^insulinu?$", "carbs_g": "^carbsg?$"},
        },
        _nightscout_treatments,
    ),
    Maker(  # Its carbohydrate is in servings for some people, and in grams for others.
        "HUPA-UCM",
        ":time,glucose,.*basalrate,bolusvolumedelivered,carbinput,",
        {"time": 0, "glucose": 1, "pulse_u": "^basalrate", "bolus_u": "^bolus"},
        finish=_doses_per_row,
    ),
    _ohio("glucoselevel", {"glucose": "^value$"}),
    _ohio("basal", {"basal_u_h": "^value$"}),
    _ohio("tempbasal", {"temporary_u_h": "^value$", "end": "^tsend$"}),
    _ohio("bolus", {"extended_u": "^dose$", "end": "^tsend$"}),
    _ohio("meal", {"carbs_g": "^carbs$"}),
    Maker("Jaeb", "^[^:]*(bgm|meter|ketone|hba1c)[^:]*:.*[:,](ptid|deidentid),", {}),
    Maker(
        "Jaeb",
        "^(?=.*[:,](ptid|deidentid),).*[:,]((device|data|display|event|utc|local)(dt)?tm|displaytime),",
        _JAEB,
        _jaeb,
        harmless="expected|recommend|rec(?!id)|sup+r|percent|unknown|correction|target",
    ),
)


def find_maker(section: Section) -> Maker | None:
    return next((maker for maker in MAKERS if re.search(maker.mark, section.signature)), None)


def _counted(rows: pd.DataFrame, name: str, sentence: str) -> list[str]:
    counts = rows[name].value_counts() if name in rows else pd.Series()
    return [sentence.format(what, count) for what, count in counts.items() if what]


def maker_layout(section: Section, maker: Maker) -> Layout | None:
    """Return the section's columns by field, or None if it has none that a record needs."""
    header, body = section.header, section.body
    if not maker.columns:
        return None
    places = {
        name: place if isinstance(place, int) else find_column(header, place)
        for name, place in maker.columns.items()
    }
    found = {name: place for name, place in places.items() if place is not None}
    names = {name: header[place] for name, place in found.items()}
    if "carbs_g" in found and foreign_unit(names["carbs_g"], is_insulin=False):
        del found["carbs_g"]
    rows = pd.DataFrame({n: body[found[n]] if n in found else "" for n in places}, body.index)
    unread = [
        f"The column '{name}' was not read: its unit or its part in the meals and doses is unknown."
        for i, name in treatment_columns(header, body).items()
        if i not in found.values()
        and (i == places.get("carbs_g") or not re.search(maker.harmless, column_key(name)))
    ]
    if maker.prepare:
        maker.prepare(rows)
    if "rank" in rows:
        rows = rows.sort_values("rank", kind="stable")
    unread += _counted(rows, "unread", "{} were not read: {:,}.")
    notes = _counted(rows, "note", "{}: {:,}.")
    if "days" in found:
        days = parse_numbers(section.grid, rows[["days"]].rename(columns=names)).iloc[:, 0]
        dates = as_index(days.fillna(0).clip(-1e4, 1e4).to_numpy() * 86400 + UNDATED_START_S)
        rows["date"] = pd.Series(dates.to_numpy("datetime64[D]").astype(str), rows.index)[
            days.notna()
        ]
        notes.append("The table has no dates: the day of enrolment is shown as 2000-01-01.")
    stamps = rows["time"]
    if "date" in found or "days" in found:
        stamps = rows["date"].fillna("").str.removesuffix(" 00:00:00") + " " + stamps
    glucose_name = names.get("glucose", "glucose")
    if "unit" in found:
        units = rows["unit"][(rows["unit"] != "") & (rows["glucose"] != "")].unique()
        rows["glucose"] = rows["glucose"].mask(
            (rows["glucose"] != "") & (len(units) > 1), rows["glucose"] + " " + rows["unit"]
        )
        glucose_name += f" ({units[0]})" if len(units) == 1 else ""
    numeric = [name for name in rows if name != "glucose" and name in (*FIELDS, *UNITS_S)]
    return Layout(
        source=maker.source,
        time=(names.get("time", "time"), stamps),
        end=(names["end"], rows["end"]) if "end" in found else None,
        glucose=(glucose_name, rows["glucose"]) if "glucose" in found else None,
        amounts={name: Amount(names.get(name, name), rows[name]) for name in map(str, numeric)},
        people=rows["person"] if "person" in found else None,
        is_typed=False,
        finish=maker.finish,
        date_order=maker.date_order,
        lowest_mg_dl=LOWEST_SGV_MG_DL if maker.source == "Nightscout" else Layout.lowest_mg_dl,
        notes=tuple(notes),
        unread=tuple(unread),
    )
