"""The layouts of pump makers, apps and research groups: which column holds which field."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pandas as pd

from cosim.files.columns import (
    column_key,
    foreign_unit,
)
from cosim.files.grid import parse_numbers
from cosim.records import quirks
from cosim.records.events import FIELDS
from cosim.records.layout import (
    CARBS,
    UNIT,
    UNITS_S,
    Amount,
    Layout,
    find_column,
    treatment_columns,
)
from cosim.records.needs import NONZERO, Need
from cosim.records.nightscout import LOWEST_SGV_MG_DL
from cosim.records.record import DateOrder
from cosim.records.sections import DATED_COLUMNS, Section
from cosim.records.times import UNDATED_START_S, as_index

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
    needs: Mapping[str, Need] = field(default_factory=dict)  # By field.
    # Patterns for cells that give a field's column away, whatever it is called.
    codes: Mapping[str, str] = field(default_factory=dict)


_CARELINK = {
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
_TANDEM_NEEDS = {
    "carbs_g": Need("CarbSize"),
    "extended_u": Need("BolexInsulinDelivered", r"^bolexcompletiondatetime=\d"),
    "duration_min": Need("Duration", f"^bolexinsulindelivered={NONZERO}"),
}
_BASAL_TYPES = "(?i)^(?:scheduled|automated|temp|suspend)$"
_EXTENDED_NEEDS = {  # Jaeb's tables of boluses come from Tidepool.
    "extended_u": Need("extended", "^(sub|bolus)type=(dual/)?square$"),
    "duration_ms|duration_min": Need("duration", f"^extended={NONZERO}"),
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
    "adjusted": "dttmadjusted$",
    "glucose": "^(glucose|cgm|sensorglucose)(val|value)?$|^value$",
    "limit": "^highlowindicator$",
    "unit": "^(glucose)?units$",
    "kind": "^recordtype",
    "unusable": "^unusu?able$",
    "pump": "^bolussource$|^suspend$",
    "basal": "^basaltype",
    "basal_u_h": "^(commanded)?(basal)?(rate|rt)$",
    "bolus_u": "^normal$|^bolus(amount|deliv)$",
    "bolus": "^bolustype$",
    "injected": "^injvalue$",
    "extended_u": "^extended$",
    "duration_ms": "^duration$",
    "carbs_g": "^carb(input|snet|amount)$",
}
_ANY = "[^,]*,"  # A column.
_IN_UNIT = f"[^,]*({UNIT}),"  # A column of glucose.


def _carelink(mark: str, clock: Mapping[str, str | int]) -> Maker:
    return Maker(
        "CareLink",
        mark,
        {**clock, **_CARELINK},
        quirks.carelink,
        quirks.carelink_times,
        "s[eé]le[cz]|gewählt|program|estimat|schätz|prime|preset|bwz(?!carbinput)|daily"
        "|number|step|reservoir|unabsorbed|curve|exercise",
        needs={
            "bolus_u": Need("Bolus Volume Delivered (U)"),
            "carbs_g": Need("BWZ Carb Input (grams)"),
            "basal_u_h": Need("Basal Rate (U/h)"),
            "duration": Need("Bolus Duration (h:mm:ss)", r"=(square$|dual\b)"),
            # In other languages it may have a name that is not known, and be empty.
            "state": Need("Suspend", r"^basalrateuh=\d"),
        },
        codes={
            "state": "^NORMAL_PUMPING$|^[A-Z]+_SUSPEND$|_PREDICTED_LOW_SG$",
            "origin": "^CLOSED_LOOP_",
            "marker": r"^(?:Insulin|Meal): ?\d",
        },
    )


def _glooko(
    mark: str, places: Mapping[str, int], prepare: _Hook = None, finish: _Hook = None
) -> Maker:
    """Glooko translates its headers, and keeps their order. `mark` is for those after the time."""
    mark = rf"^(glooko|\w+data\d+csv)[^:]*:[^:]*:{_ANY}{mark}$"
    return Maker("Glooko", mark, {"time": 0, **places}, prepare, finish, harmless=".")


def _tidepool_table(kinds: str, fields: Mapping[str, str], needs: Mapping[str, Need]) -> Maker:
    mark = f"^tidepool({kinds}):|^({kinds}):.*[:,](zulutime|timezoneoffset),"
    columns = _TIDEPOOL | dict(fields)
    codes = {"kind": f"{_BASAL_TYPES}|^exchanges$"}
    return Maker("Tidepool", mark, columns, quirks.tidepool, harmless=".", needs=needs, codes=codes)


def _ohio(tag: str, amount: str, name: str, **more: str) -> Maker:
    columns = {"person": "^patient$", "time": "^ts(begin)?$", amount: f"^{name}$", **more}
    mark, needs = f"^ohio{tag}:", {amount: Need(name), **dict.fromkeys(more, Need("ts_end"))}
    return Maker("OhioT1DM", mark, columns, harmless="^bwz", date_order="day-first", needs=needs)


def _jaeb(title: str, needs: Mapping[str, Need]) -> Maker:
    return Maker(
        "Jaeb",
        f"^(?=[^:]*{title})(?=.*[:,](ptid|deidentid),)"
        ".*[:,]((device|data|display|event|utc|local)(dt)?tm|displaytime),",
        _JAEB,
        quirks.jaeb,
        harmless="expected|recommend|rec(?!id)|sup+r|percent|unknown|correction|target",
        needs=needs,
        codes={"kind": "^Calibration$", "basal": _BASAL_TYPES, "bolus": "^Extended$"},
    )


# The first that fits counts. One without columns is known to hold nothing that a record needs.
MAKERS = (
    Maker(  # The old layout translates its header, and keeps the order.
        "CareLink",
        f":({_ANY}){{5}}{_IN_UNIT}({_ANY}){{13}}({_IN_UNIT}){{2}}({_ANY}){{9}}{_IN_UNIT}({_ANY}){{4,}}$",
        {
            **{"date": 1, "time": 2, "temporary_u_h": 7, "lasts": 9, "bolus_u": 12},
            **{"duration": 13, "carbs_g": 23, "glucose": 30, "kind": 33, "raw": 34},
        },
        quirks.old_carelink,
        harmless=".",
    ),
    _carelink(  # In any order, if an early column is always filled: rows are told by those.
        f"^(?=.*:({_ANY}){{,{DATED_COLUMNS - 1}}}(index|date|time),)(?!.*,rawtype,)"
        "(?=.*[:,]date,)(?=.*[:,]time,)(?=.*[:,]bolusvolumedelivered).*[:,]isig",
        {"date": "^date$", "time": "^time$"},
    ),
    _carelink(
        rf":(inde?x|[ií]ndice),({_ANY}){{3,}}[^,]*(isig|bolusvolume|sensorglucose)",
        {"date": 1, "time": 2},
    ),
    _glooko(
        f"(?=[^,]*(cgm|mcg|mgc|sensor|capteur)){_IN_UNIT}{_ANY}",
        {"glucose": 1},
        prepare=quirks.glooko_limits,
    ),
    _glooko(
        f"{_ANY}{_IN_UNIT}({_ANY}){{6}}",
        {"kind": 1, "carbs_g": 3, "bolus_u": 5, "extended_u": 7},
        prepare=quirks.pens,
        finish=quirks.without_extended,
    ),
    _glooko(
        f"{_ANY}[^,]*min{_ANY}({_ANY}){{4}}",
        {"kind": 1, "duration_min": 2, "basal_u_h": 4, "pulse_u": 5},
        prepare=quirks.suspensions,
        finish=quirks.glooko_basal,
    ),
    _glooko(
        f"{_ANY}{_ANY}[^,]*insul{_ANY}",
        {"brand": 1, "bolus_u": 2, "kind": 3},
        prepare=quirks.named_insulin,
    ),
    _glooko(f"[^,]*({CARBS}|kh){_ANY}", {"carbs_g": 1}),
    _glooko(f"(?!.*insul){_ANY}[^,]*({CARBS}|kh){_ANY}({_ANY}){{5}}", {"carbs_g": 2}),
    Maker(
        "Glooko",
        rf"^(glooko)?insulindata\d+csv[^:]*:[^:]*:({_ANY}){{5}}$",
        {"time": 0, "daily_basal_u": 3},
        harmless=".",
    ),
    Maker("Glooko", r"^(glooko)?(bg|alarms?|exercise|notes|medication)data\d+csv", {}),
    Maker(
        "Tandem",
        "^(?=.*[:,]eventdatetime,).*[:,]readings(?!.*(basal|bolus|carb))",
        {"time": "^eventdatetime", "glucose": "^readings", "kind": "^description"},
        quirks.sensor_only,
        codes={"kind": "^EGV$"},
    ),
    # The extended part is beside the delivered insulin in t:connect, and within it in Source.
    *(
        Maker(
            "Tandem",
            f"^(?=.*[:,]completiondatetime,)(?=.*[:,]insulindelivered,).*{mark}",
            _TANDEM_BOLUS,
            quirks.tandem_start,
            finish,
            "size|request|food|correction|complet|quick",
            needs=_TANDEM_NEEDS,
        )
        for mark, finish in ((",(bolexsize|bolusrequestid),", None), ("", quirks.without_extended))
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
        finish=quirks.doses_per_row,
    ),
    Maker("Tandem", "[:,]eventdatetime,(bg|iob)(?!.*(cgm|basal|bolus))|hourlybasal[^:]*:", {}),
    Maker("Tandem", f":{_TANDEM}:({_ANY}){{4}}{_IN_UNIT}{_ANY}$", {}),
    Maker("Tandem", f":{_TANDEM}:({_ANY}){{4}}{_IN_UNIT}$", {"time": 3, "glucose": 4}),
    Maker(
        "Tandem",
        f":bol(us|o):({_ANY}){{3}}{_IN_UNIT}({_ANY}){{16}}$",
        dict(zip(_TANDEM_BOLUS, (5, 10, 6, 12, 15, 16), strict=True)),
        quirks.tandem_start,
        quirks.without_extended,
        ".",
    ),
    _tidepool_table("cbg|cgm", {"glucose": "^value$", "unit": "^units$"}, {}),
    _tidepool_table(
        "bolus",
        {"bolus_u": "^normal$", "extended_u": "^extended$", **_LASTS},
        {"bolus_u": Need("normal", "^subtype=(?!square|$)"), **_EXTENDED_NEEDS},
    ),
    _tidepool_table(
        "basal",
        {"basal_u_h": "^rate$", "kind": "^deliverytype$", **_LASTS},
        {
            "basal_u_h": Need("rate", "^deliverytype=(?!suspend)"),
            "duration_ms|duration_min": Need("duration"),
        },
    ),
    _tidepool_table(  # The calculator is also used for corrections alone.
        "wizard|boluscalculator",
        {"carbs_g": "^carbinput$", "kind": "^carbunits$"},
        {"carbs_g": Need("carbInput", f'^recommended(carb=|=.*"carb": ){NONZERO}')},
    ),
    _tidepool_table(
        "food", {"food": "^nutrition$"}, {"food": Need("nutrition", '"carbohydrate":')}
    ),
    _tidepool_table(
        "insulin",
        {"dose": "^dose(total)?$", "kind": "^formulation", "brand": "^name"},
        {"dose": Need("dose")},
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
        needs={"carbs_g": Need("CH_GR"), "bolus_u": Need("BOLUS")},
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
        quirks.sensor_only,
    ),
    Maker(
        "Nightscout",
        f"^((?=.*[:,]createdat,)|(?![^:]*:[^:]*:.*(sgv|cgm|bg|gl[uy,]|sugar|value|{UNIT})))"
        "(?=.*[:,]eventtype,).*[:,](insulinu?|carbsg?),",
        {
            **{"date": "^date$", "time": "^(time|createdat)$", "kind": "^eventtype"},
            **{"bolus_u": "^insulinu?$", "carbs_g": "^carbsg?$"},
        },
        quirks.nightscout_treatments,
        needs={"carbs_g": Need("Carbs (g)"), "bolus_u": Need("Insulin (U)")},
    ),
    Maker(  # Its carbohydrate is in servings for some people, and in grams for others.
        "HUPA-UCM",
        ":time,glucose,.*basalrate,bolusvolumedelivered,carbinput,",
        {"time": 0, "glucose": 1, "pulse_u": "^basalrate", "bolus_u": "^bolus"},
        finish=quirks.doses_per_row,
    ),
    _ohio("glucoselevel", "glucose", "value"),
    _ohio("basal", "basal_u_h", "value"),
    _ohio("tempbasal", "temporary_u_h", "value", end="^tsend$"),
    _ohio("bolus", "extended_u", "dose", end="^tsend$"),
    _ohio("meal", "carbs_g", "carbs"),
    Maker("OhioT1DM", "^ohio(finger|sleep|work|stress|hypo|illness|exercise|basis|acceler)", {}),
    Maker("Jaeb", "^[^:]*(bgm|meter|ketone|hba1c)[^:]*:.*[:,](ptid|deidentid),", {}),
    _jaeb("wizard", {"carbs_g": Need("CarbInput")}),
    _jaeb("bolus", {"bolus_u": Need("Normal"), **_EXTENDED_NEEDS}),
    _jaeb("basal", {"basal_u_h": Need("Rate"), "duration_ms": Need("Duration", "=suspend$")}),
    _jaeb("", {}),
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
    for name in (name for name in maker.codes if name in places and name not in found):
        others = (i for i in range(len(header)) if i not in found.values())
        for place in (i for i in others if body[i].str.contains(maker.codes[name]).any()):
            found[name] = place
            break
    names = {name: header[place] for name, place in found.items()}
    treatments = treatment_columns(header, body)
    if "carbs_g" in found and foreign_unit(names["carbs_g"], is_insulin=False):
        place = found.pop("carbs_g")
        if body[place].str.contains("[1-9]").any():
            treatments[place] = names["carbs_g"]
    rows = pd.DataFrame({n: body[found[n]] if n in found else "" for n in places}, body.index)
    unread = [
        f"The column '{name}' was not read: its unit or its part in the meals and doses is unknown."
        for i, name in treatments.items()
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
    ).needing(maker.needs, names, ((name, body[i]) for i, name in enumerate(header)))
