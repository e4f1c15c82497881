"""Any table with a time and a glucose column, and meals and insulin if it has them."""

import re

import numpy as np
import pandas as pd

from cosim.errors import InputError
from cosim.files.columns import (
    LONG_ACTING_BRANDS,
    NOT_A_READING,
    RAPID_BRANDS,
    Meaning,
    column_key,
    find_label,
    glucose_unit,
    meaning_of,
    unknown_word,
)
from cosim.files.grid import Grid, parse_numbers
from cosim.files.tables import rows_below
from cosim.records.layout import (
    CARBS,
    LONG_ACTING,
    UNIT,
    Column,
    Layout,
    find_column,
    has_numbers,
)
from cosim.records.nightscout import LOWEST_SGV_MG_DL
from cosim.records.plain_amounts import INSULIN, amount_columns
from cosim.records.times import UNDATED_START_S, as_index

# From the surest name to the vaguest.
_GLUCOSE = (
    "^sgv|^cgm|sensorglu|^sg(mg|mmol|$)",
    "gl[uyi][ckz]|glucém|blutzucker|bloodsugar|^bg|^(dexcom|libre)?glc?(mg|mmol|$)|血糖",
    UNIT,
    "^value|^reading|^wert|^valeur|^valor|^waarde",
)
_NOT_GLUCOSE = (
    "rateof|rate$|trend|change|min$|keto|glucag|index|glucid"
    "|target|units?$|source|type|time|date|id$"
)
# A header of glucose that names no unit may have these words.
_GLUCOSE_WORDS = (
    r"gl[uyi][ckz](os[aeiy]o?|[eé]mi[ae]|oza)?|glc?|s?gv?|cgms?|bgl?|egv|cbg|blood|blut|sugar|zucker"
    r"|血糖値?|value|reading|wert|valeur|valore?|waarde|level"
    r"|sensor|plasma|interstitial|historic|measurement|measured"
    r"|concentration|mean|estimated|dexcom|libre|freestyle"
    r"|medtronic|guardian|eversense|udt|\d"
)
# Columns of labels that describe one person's readings.
_CONTEXT = (
    "trend|direction|arrow|device|source|sensor|transmitter|serial|type|typ$|kind|event|ereignis"
    "|mode|state|status|meal|food|activity|exercise|sleep|phase|period|label|noise|range|zone"
)
# In a log with one column of values: the columns that say what each is, and what they may say.
_UNIT_COLUMN = "units?|uom|einheit|unité|unidad|unità|eenheid"
_KIND_COLUMN = "event|ereignis|événement|type?$|kind|category|gebeurtenis"
_KINDS = {
    "priming": "prim|fill|füll|total|summe",
    "temp basal": "temp|tbr",
    "long acting": f"{LONG_ACTING}|{LONG_ACTING_BRANDS}",
    "basal": "basal",
    "bolus": f"bol[uo]|rapid|^insulin$|{RAPID_BRANDS}",
    "carbs": f"{CARBS}|meal|food",
}
_BLOOD = f"blood|blut|^b[gz]$|sang|bloed|capill|glyc[eé]mie|glicemia|{NOT_A_READING}"
_A_MEASUREMENT = f"{_BLOOD}|gl[uy]|cgm|sensor|[es]gv|cbg|scan|historic|reading|manual|auto|^\\d$"
_VALID, _NO = "^(is)?valid$|^gültig$", r"no?|nein|false|0(\.0)?"
_TIME = (
    "time|date|zeit|datum|fecha|hora|heure|tijd|^(data|ora|tid|ts|t)$|min(ute)?s?$|时间|時刻|日時"
)
_ELAPSED = r"^(elapsed|time|t)?min(ute)?s?$"
_Meanings = dict[int, Meaning | None]  # By the column's place.


def plain_layout(grid: Grid) -> Layout | None:
    top = grid.head()
    if layout := _without_header(grid, top[0][1]):
        return layout
    # A title may mention both words, so the header is the last such row.
    for line, header in reversed(top):
        if any(re.match(r"[\d.,]+$|\d.*\d:\d\d", cell) for cell in header):
            continue  # Data, whatever its notes say.
        glucose = _glucose_column(grid, line, header)
        times = [i for i, name in enumerate(header) if re.search(_TIME, column_key(name))]
        if glucose is not None and (times := [i for i in times if i != glucose]):
            if any(row == header and above < line - 1 for above, row in top):
                raise InputError(
                    f"{grid.path}, line {line}: the header comes again. Remove that line, or give "
                    "each table a file of its own."
                )
            return _layout(grid, line, header, times, glucose)
    return None


def _without_header(grid: Grid, first: list[str]) -> Layout | None:
    """Read time and glucose alone, or Nightscout's entries.csv: date, epoch, glucose, and more."""
    cells = [cell for cell in first if cell]
    if len(cells) < 2 or not re.search(r"\d.*\d[ T]\d\d?:\d\d", first[0]):
        return None
    time = ("1", grid.cells[0])
    if len(cells) > 2 and re.fullmatch(r"\d{12,13}", first[1]):
        in_iso = re.match(r"\d{4}-.*(Z|[+-]\d\d:?\d\d)$", first[0])
        return Layout(
            source="Nightscout",
            time=time if in_iso else ("2", grid.cells[1]),
            glucose=("3", grid.cells[2]),
            lowest_mg_dl=LOWEST_SGV_MG_DL,
        )
    if len(cells) == 2 and re.fullmatch(r"[\d.,]+", first[1]):
        return Layout(source="Table", time=time, glucose=("2", grid.cells[1]))
    return None


def _glucose_column(grid: Grid, line: int, header: list[str]) -> int | None:
    for pattern in _GLUCOSE:
        found = [
            i for i, name in enumerate(header) if find_column([name], pattern, _NOT_GLUCOSE) == 0
        ]
        found = [i for i in found if has_numbers(grid.cells.loc[line + 1 :, i])] or found[:1]
        names = {re.sub(UNIT, "", column_key(header[i])) for i in found}  # One value in both units.
        if len(names) > 1 and find_column(header, _TIME) is not None:
            raise InputError(
                f"{grid.path} has several columns of glucose: "
                f"{', '.join(header[i] for i in found)}. Name the one to read 'cgm'."
            )
        if found:
            return found[0]
    return None


def _layout(grid: Grid, line: int, header: list[str], times: list[int], glucose: int) -> Layout:
    body = rows_below(grid, line, header)
    if len(body) > 1 and not any(re.search(r"\d", cell) for cell in body.iloc[0]):
        units, body = body.iloc[0], body.iloc[1:]
        header = [
            name if column_key(name).endswith(column_key(unit)) else f"{name} {unit}".strip()
            for name, unit in zip(header, units, strict=True)
        ]
    header, body = _by_unit(header, body, glucose)
    meanings = {i: meaning_of(name, body[i]) for i, name in enumerate(header) if i != glucose}
    persons = [body[i] for i, meaning in meanings.items() if meaning is Meaning.PERSON]
    people = max(persons, key=lambda cells: cells.nunique(), default=None)
    header = _with_units(grid, header, body, meanings, glucose)
    name = header[glucose]
    if not glucose_unit(name) and (word := unknown_word(name, _GLUCOSE_WORDS)):
        raise InputError(
            f"{grid.path}, column '{name}': '{word}' is not a known unit of glucose. Give the "
            "values in mg/dL or mmol/L, and say so in the name, as in 'glucose (mg/dL)'."
        )
    invalid = []
    if (valid := find_column(header, _VALID)) is not None:
        is_invalid = body[valid].str.lower().str.fullmatch(_NO)
        body = body[~is_invalid]
        invalid = [f"Rows marked as not valid, left out: {is_invalid.sum():,}."] * int(
            is_invalid.any()
        )
    kinds = (None, Meaning.DAY, Meaning.LABEL)
    labels = body[[i for i, meaning in meanings.items() if meaning in kinds]]

    readings, left_out = _sensor_readings(grid, header, labels, glucose, body[glucose])
    is_nightscout = column_key(header[glucose]) == "sgv"
    if is_nightscout and (kind := find_column(header, "^type$")) is not None:
        readings = readings.where(body[kind].str.lower().isin(["sgv", ""]), "")
    time, notes = _time_column(grid, header, body, times, meanings)
    whose = time[1].str.slice(0, 0) if people is None else people
    _refuse_unknown_groups(grid, header, body[readings != ""], meanings, time[1], whose)
    amounts, unread = amount_columns(header, body, labels)
    return Layout(
        source="Nightscout" if is_nightscout else "Table",
        time=time,
        glucose=(header[glucose], readings),
        amounts=amounts,
        people=people,
        lowest_mg_dl=LOWEST_SGV_MG_DL if is_nightscout else Layout.lowest_mg_dl,
        notes=(*notes, *invalid, *left_out),
        unread=tuple(unread),
    )


def _time_column(
    grid: Grid, header: list[str], body: pd.DataFrame, times: list[int], meanings: _Meanings
) -> tuple[Column, list[str]]:
    times = sorted(times, key=lambda i: bool(re.search("zulu|utc|internal", column_key(header[i]))))

    def first(pattern: str) -> int | None:
        return next((i for i in times if body[i].head(20).str.match(pattern).any()), None)

    halves = (body[i] for i in body if body[i].head(20).str.fullmatch("(?i)[ap]\\.?m\\.?").all())
    half = next(halves, "")
    stamp = first(r".*\d.*\d.?(T|\s+|\sat\s)\d\d?[:.]\d\d")
    date, clock = first(r"\w+\W ?\w+\W ?\d+|\d{5}(\.0*)?$|\d{8}$"), first(r"\d\d?:\d\d")
    if date is not None and clock is not None:
        days = body[date].str.replace(r"[T ]\d\d?:\d\d.*", "", regex=True)
        return (f"{header[date]}, {header[clock]}", days + " " + body[clock] + half), []
    if stamp is not None:
        return (header[stamp], body[stamp] + half), []
    if (epoch := first(r"\d{10}(\d{3})?(\.\d*)?$")) is not None:
        return (header[epoch], body[epoch]), []
    elapsed = find_column(header, _ELAPSED)
    place = times[0] if elapsed is None else elapsed
    name, cells = header[place], body[place]
    if elapsed is not None:
        for i, meaning in meanings.items():
            counts_days = meaning in (Meaning.DAY, Meaning.DATE) or column_key(header[i]) == "hour"
            if counts_days and not _rises_with(body[i], cells):
                raise InputError(
                    f"{grid.path}: '{name}' is read as the minutes since the start, which leaves "
                    f"out the column '{header[i]}'. Give one column of dates with times."
                )
        minutes = parse_numbers(grid, cells.to_frame(name))[name].to_numpy()
        if not (known := np.abs(minutes) < 1e8).all():
            raise grid.error(cells.index[~known][0], name, "give the minutes since the start.")
        stamps = pd.Series(as_index(minutes * 60 + UNDATED_START_S).astype(str), cells.index)
        return (name, stamps), ["The table has no dates: minute 0 is shown as 2000-01-01 00:00."]
    return (name, cells), []


def _rises_with(groups: "pd.Series[str]", minutes: "pd.Series[str]") -> bool:
    """Tell minutes that run on through the days from those that start again on each."""
    spans = pd.to_numeric(minutes, errors="coerce").groupby(groups).agg(["min", "max"])
    starts, ends = np.sort(spans.to_numpy(), axis=0).T
    return bool((starts[1:] > ends[:-1]).all())


def _by_unit(header: list[str], body: pd.DataFrame, value: int) -> tuple[list[str], pd.DataFrame]:
    """Give each kind of value its own column, where one holds glucose, grams and units alike."""
    units = (i for i, name in enumerate(header) if re.fullmatch(_UNIT_COLUMN, column_key(name)))
    if (unit := next(units, None)) is None or not re.search(
        _GLUCOSE[-1], column_key(header[value])
    ):
        return header, body
    is_glucose = body[unit].isin([text for text in body[unit].unique() if glucose_unit(text)])
    if (is_other := ~is_glucose & (body[unit] != "")).sum() == 0:
        return header, body
    kinds = (i for i, name in enumerate(header) if re.search(_KIND_COLUMN, column_key(name)))
    kind = next((body[i].str.lower() for i in kinds), body[unit].str.slice(0, 0))
    names = np.select(
        [kind.str.contains(pattern) for pattern in _KINDS.values()], list(_KINDS), "other"
    )
    spelt = body[unit].str.replace(r"(?i)^g\b.*", "g", regex=True)
    names = np.where((names == "other") & (spelt == "g") & (kind == ""), "carbs", names)
    names = np.where((names == "other") & spelt.str.fullmatch("(?i)i?u|ie|ui|e"), "dose", names)
    is_amount = is_other & (names != "other") & (names != "priming")
    columns = (names + " (" + spelt + ")")[is_amount]
    header, body = [*header, *[""] * (body.shape[1] - len(header))], body.copy()
    for name in columns.unique()[:20]:
        body[len(header)] = body[value].where(columns.reindex(body.index) == name, "")
        header.append(name)
    is_reading = is_glucose & ~kind.str.contains(_BLOOD)
    body[value], body[unit] = body[value].where(is_reading, ""), body[unit].where(is_reading, "")
    return header, body[is_reading | is_amount]


def _refuse_unknown_groups(
    grid: Grid,
    header: list[str],
    rows: pd.DataFrame,
    meanings: _Meanings,
    times: "pd.Series[str]",
    people: "pd.Series[str]",
) -> None:
    """Refuse a column that parts the readings into groups, unless it is known what they are."""
    times = (people + " " + times)[rows.index]
    is_doubled = times.duplicated().mean() > 0.25
    for i, meaning in meanings.items():
        if (
            meaning not in (Meaning.LABEL, Meaning.NUMBER)
            or find_column([header[i]], _CONTEXT) == 0
        ):
            continue
        cells = rows[i]
        if not 1 < cells.nunique() <= max(2, len(cells) / 3):
            continue
        if cells.groupby(people[rows.index]).nunique().max() == 1:
            continue  # It describes each person.
        if has_numbers(cells):  # A measurement, unless it tells apart the readings of one time.
            is_group = is_doubled and not (times + " " + cells).duplicated().any()
        else:
            is_group = cells.iloc[0] != "" or (cells != "").mean() > 0.5
        if is_group and not find_label(header[i], cells, NOT_A_READING):
            raise InputError(
                f"{grid.path}: the column '{header[i]}' parts the readings into {cells.nunique()} "
                "groups. If they are people, name it 'patient'. If all count as one person's, "
                "name it 'notes'."
            )


def _with_units(
    grid: Grid, header: list[str], body: pd.DataFrame, meanings: _Meanings, glucose: int
) -> list[str]:
    """Move what columns of units say into the names of the columns that they describe."""
    header, keys = list(header), [column_key(name) for name in header]
    for i in (i for i, meaning in meanings.items() if meaning is Meaning.UNIT):
        units = body[i][body[i] != ""].unique()
        stem = re.sub("units?$|uom$", "", keys[i])
        named = (j for j, key in enumerate(keys) if stem and j != i and key.startswith(stem))
        place = next(named, glucose if any(map(glucose_unit, units)) else max(i - 1, 0))
        units = body[i][(body[i] != "") & (body[place] != "")].unique()
        if len({glucose_unit(unit) or column_key(unit) for unit in units}) > 1:
            raise InputError(
                f"{grid.path}, column '{header[i]}': '{header[place]}' is in several units, such "
                f"as {units[0]} and {units[-1]}. Give each kind of value one column and one unit."
            )
        if len(units) and not keys[place].endswith(column_key(units[0])):
            header[place] += f" ({units[0]})"
    return header


def _sensor_readings(
    grid: Grid, header: list[str], labels: pd.DataFrame, glucose: int, readings: "pd.Series[str]"
) -> tuple["pd.Series[str]", list[str]]:
    """Return the glucose column without the values that a label gives to a meter, and notes."""
    rows, notes = labels[readings != ""], []
    is_vague = re.search(_GLUCOSE[-1], column_key(header[glucose]))
    for i, name in ((int(i), header[int(i)]) for i in labels.columns):
        other = f"({INSULIN}|{CARBS}|meal|food).*"
        if re.search(_KIND_COLUMN, column_key(name)) and not glucose_unit(header[glucose]):
            other = f"(?!.*({_A_MEASUREMENT})).+"
        if is_vague and (label := find_label(name, rows[i], other)):
            raise grid.error(
                rows.index[rows[i] == label][0],
                name,
                f"'{label}' suggests that '{header[glucose]}' holds more than glucose. "
                "Give each kind of value a column of its own.",
            )
        # "manual" alone may be a pump's mode.
        has_sensor = bool(find_label(name, rows[i], "cgm|sensor|egv|sgv"))
        pattern = f"{NOT_A_READING}|invalid|deleted" + "|manual" * has_sensor
        if find_label(name, rows[i], pattern):
            is_other = rows[i].str.lower().str.fullmatch(pattern)
            readings = readings.mask(readings.index.isin(rows.index[is_other]), "")
            notes.append(
                f"Values that are not a sensor's, by '{name}', left out: {is_other.sum():,}."
            )
    return readings, notes
