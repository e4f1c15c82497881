"""Small exports in each maker's layout, with amounts that can be added up by eye."""

import gzip
import json
import zipfile
from dataclasses import replace
from string import ascii_letters

import numpy as np
import pandas as pd
import pytest

from cosim.errors import InputError
from cosim.files.archive import read_members
from cosim.fitting.history import history_of
from cosim.records.load import read_record, read_records
from cosim.records.sampling import daily_amounts, sample

MS = 1_709_535_600_000  # 4 March 2024, 07:00 UTC.
CARELINK_HEADER = (
    "Index,Date,Time,BG Reading (mg/dL),Basal Rate (U/h),Temp Basal Amount,Temp Basal Type,"
    "Temp Basal Duration (h:mm:ss),Bolus Volume Selected (U),Bolus Volume Delivered (U),"
    "Bolus Duration (h:mm:ss),Prime Volume Delivered (U),Suspend,BWZ Carb Input (grams),"
    "Sensor Glucose (mg/dL),ISIG Value,Event Marker,Bolus Source"
)


def carelink(*pump):
    def row(time, **cells):
        return ",".join(
            ["1.0", "2024/03/04", time, *(cells.get(f"c{i}", "") for i in range(3, 18))]
        )

    return "\n".join(
        [
            *(
                "Last Name,First Name",
                "PRIVATE,PRIVATE",
                "",
                "-------,MiniMed,Pump,PRIVATE,-------",
            ),
            *(CARELINK_HEADER, *(row(time, **cells) for time, cells in pump), ""),
            *("-------,MiniMed,Sensor,PRIVATE,-------", CARELINK_HEADER),
            *(row("07:05:00", c14="110", c15="25.5"), row("07:00:00", c14="100")),
        ]
    )


CARELINK = carelink(
    ("10:30:00", {"c12": "NORMAL_PUMPING"}),
    ("10:00:00", {"c12": "PLGM_PREDICTED_LOW_SG"}),
    ("09:00:00", {"c5": "50", "c6": "Percent", "c7": "00:30:00"}),
    ("08:10:00", {"c8": "1.000", "c9": "1.000", "c10": "00:10:00"}),
    ("08:00:00", {"c8": "1.000", "c10": "00:30:00"}),
    ("07:30:00", {"c11": "0.5", "c3": "222"}),
    ("07:01:00", {"c8": "4.5", "c9": "3.500"}),
    ("07:00:00", {"c8": "4.5", "c13": "45"}),
    ("06:00:00", {"c4": "0.8"}),
    ("06:00:00", {"c4": "9"}),
)
TITLE = "Name:PRIVATE,Zeitraum:04.03.2024 - 04.03.2024\n"
GLOOKO = {
    "cgm_data_1.csv": TITLE + "Zeitstempel,CGM-Glukosewert (mg/dl),Seriennummer\n"
    '2024-03-04 07:05,"110,0",PRIVATE',
    "cgm_data_2.csv": TITLE + "Zeitstempel,CGM-Glukosewert (mg/dl),Seriennummer\n"
    '2024-03-04 07:00,"100,0",PRIVATE',
    "bg_data_1.csv": TITLE + "Zeitstempel,Glukosewert (mg/dl),Manuell,Seriennummer\n"
    "2024-03-04 07:02,222,M,PRIVATE",
    "Insulin data/bolus_data_1.csv": TITLE + "Zeitstempel,Insulin-Typ,Blutzuckereingabe (mg/dl),"
    "Kohlenhydrataufnahme (g),Kohlenhydratverhältnis,Abgegebenes Insulin (E),Sofort (E),"
    'Verzögerte Abgabe (E),Seriennummer\n2024-03-04 07:00,Prolongé,0,30,10,"4,5","3,5",1,PRIVATE',
    "Insulin data/basal_data_1.csv": TITLE + "Zeitstempel,Insulin-Typ,Dauer (Minuten),Prozent (%),"
    'Rate,Abgegebenes Insulin (E),Seriennummer\n2024-03-04 06:00,Geplant,600,,"0,8",,PRIVATE',
    "Insulin data/insulin_data_1.csv": TITLE + "Zeitstempel,Bolus (U),Insulin (U),Basal (U),Nr\n"
    "2024-03-04 23:59,5,25,20,PRIVATE",
    "Insulin data/bolus_data_2.csv": TITLE + "Zeitstempel,Insulin-Typ,Blutzuckereingabe (mg/dl)",
    "carbs_data_1.csv": TITLE + "Zeitstempel,KH (g)\n2024-03-04 09:00,15",
}
TANDEM_CGM = (
    "Device Type,Serial Number,Description,Event Date Time,Readings (mg/dL)\n"
    "t:slim X2,1,EGV,2024-03-04T07:00:00,100,\nt:slim X2,1,EGV,2024-03-04T07:05:00,110,\n"
)
TANDEM_BOLUS = (
    "Type,BG (mg/dL),CompletionDateTime,InsulinDelivered,FoodDelivered,BolexInsulinDelivered,"
    "Duration (mins),CarbSize\nBolus,222,2024-03-04T07:00:00,4.5,4.5,1.5,30,45\n"
)
TANDEM_BASAL = "Device Type,Serial Number,Event Date Time,Commanded Basal Dose (units of insulin)\n"


def tidepool(kind, time, **fields):
    return {"type": kind, "time": f"2024-03-04T{time}:00.000Z", "timezoneOffset": -240, **fields}


TIDEPOOL = [
    tidepool("cbg", "11:00", units="mmol/L", value=5.55075),
    tidepool("cbg", "11:05", units="mmol/L", value=6.10582),
    tidepool("smbg", "11:02", units="mmol/L", value=12),
    tidepool("wizard", "11:00", carbInput=30, bolus=tidepool("bolus", "11:00", normal=3)),
    tidepool("bolus", "12:00", extended=1.5, duration=1_800_000),
    tidepool("food", "13:00", nutrition={"carbohydrate": {"net": 15, "units": "grams"}}),
    tidepool("basal", "10:00", deliveryType="temp", rate=0.8, duration=36_000_000),
    tidepool("basal", "10:00", deliveryType="automated", rate=9, duration=36_000_000),
]
JAEB = "RecID|PtID|DeviceDtTmDaysFromEnroll|DeviceTm|"
EXPORTS = {
    "CareLink": {"a.csv": CARELINK},
    "CareLink with decimal commas": {"a.csv": CARELINK.replace(",", ";").replace(".", ",")},
    "Glooko": GLOOKO,
    "Tandem in sections": {
        "a.csv": f"Name,PRIVATE\n\n{TANDEM_CGM}\nType,EventDateTime,BasalRate\n"
        f"Basal,2024-03-04T06:00:00,0.8\n\n{TANDEM_BOLUS}"
    },
    "Tandem in files": {
        "PRIVATE-CGM.csv": TANDEM_CGM,
        "PRIVATE-Bolus.csv": TANDEM_BOLUS,
        "PRIVATE-Basal-doses.csv": TANDEM_BASAL + "t:slim X2,1,2024-03-04T07:00:00,0.08\n"
        "t:slim X2,1,2024-03-04T07:06:00,0.08",
    },
    "Tidepool": {"a.json": json.dumps(TIDEPOOL)},
    "AndroidAPS": {
        name: json.dumps([{"timestamp": MS - 3_600_000, "utcOffset": 3_600_000} | r for r in rows])
        for name, rows in {
            "GlucoseValues.json": [
                {"value": 100},
                {"value": 110, "timestamp": MS - 3_300_000},
                {"value": 222, "isValid": False},
            ],
            "Boluses.json": [{"amount": 3.5, "type": "NORMAL"}, {"amount": 9, "type": "PRIMING"}],
            "ExtendedBoluses.json": [{"amount": 1, "duration": 1_800_000}],
            "Carbs.json": [{"amount": 45, "duration": 0}],
            "TemporaryBasals.json": [{"isAbsolute": False, "rate": 50, "duration": 1_800_000}],
            "ProfileSwitches.json": [{"basalBlocks": [{"duration": 86_400_000, "amount": 1.6}]}],
            "TotalDailyDoses.json": [{"totalAmount": 30, "carbs": 200}],
            "TherapyEvents.json": [{"type": "FINGER_STICK_BG_VALUE", "glucose": 222}],
            "PreferenceChanges.json": [{"key": "age", "value": "adult"}],
        }.items()
    },
    "OhioT1DM": {
        "a.xml": '<patient id="1"><glucose_level><event ts="04-03-2024 07:00:00" value="100"/>'
        '<event ts="04-03-2024 07:05:00" value="110"/></glucose_level>'
        '<finger_stick><event ts="04-03-2024 07:02:00" value="222"/></finger_stick>'
        '<basal><event ts="04-03-2024 00:00:00" value="2"/></basal><temp_basal>'
        '<event ts_begin="04-03-2024 06:00:00" ts_end="04-03-2024 08:00:00" value="0.8"/>'
        '</temp_basal><bolus><event ts_begin="04-03-2024 07:00:00" ts_end="04-03-2024 07:30:00" '
        'dose="4.5" bwz_carb_input="45"/></bolus>'
        '<meal><event ts="04-03-2024 07:00:00" carbs="45"/></meal></patient>'
    },
    "Jaeb": {
        "HDeviceCGM.txt": JAEB + "RecordType|GlucoseValue\n1|7|-2|07:00:00|CGM|100\n"
        "2|7|-2|07:02:00|Calibration|222\n3|7|-2|07:05:00|CGM|110",
        "HDeviceBolus.txt": JAEB + "Normal|Extended|Duration\n1|7|-2|07:00:00|3|1.5|1800000\n"
        "2|8|-2|07:00:00|9||",
        "HDeviceBasal.txt": JAEB + "BasalType|Duration|Rate\n1|7|-2|06:00:00|temp|36000000|.800",
        "HDeviceWizard.txt": JAEB + "RecommendedCarb|CarbInput\n1|7|-2|07:00:00|4.5|45",
    },
}


def by_clock(series):
    return {f"{time:%H:%M}": value for time, value in series.items()}


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


def check(record, *, has_basal=True):
    assert by_clock(record.glucose_mg_dl) == {"07:00": 100, "07:05": 110}
    assert [record.carbs_g.sum(), record.bolus_u.sum()] == pytest.approx([45, 4.5])
    if has_basal:
        assert record.basal_u_h.asof(record.glucose_mg_dl.index[0]) == pytest.approx(0.8)
    assert (record.unread, "PRIVATE" in repr(record)) == ((), False)


@pytest.mark.parametrize("kind", EXPORTS)
def test_an_export_gives_its_readings_meals_and_insulin_zipped_or_not(tmp_path, kind):
    for name, text in EXPORTS[kind].items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    for path in (tmp_path / next(iter(EXPORTS[kind])), zipped(tmp_path / "a.zip", EXPORTS[kind])):
        check(record := read_record(path))
        assert record.source == kind.split()[0]


@pytest.mark.parametrize(
    "text",
    [
        "DAY;TIME;UDT_CGMS;BG_LEVEL;CH_GR;BOLUS;REMARK\n14.03.2024;07:00;100\n14.03.2024;07:05;110\n"
        "14.03.2024;07:02;;222\n14.03.2024;07:00;;;45;4.5;PRIVATE",
        "# CGM ENTRIES\nDate,Time,Glucose (mg/dL),Type,Device\n3/14/2024,7:05:00 AM,110,sgv\n"
        "3/14/2024,7:02:00 AM,222,mbg\n3/14/2024,7:00:00 AM,100,sgv\n\n"
        "# TREATMENTS (Insulin, Carbs)\n"
        "Date,Time,Event Type,Insulin (U),Carbs (g)\n3/12/2024,7:00:00 AM,Meal Bolus,4.5,45",
        "Datum;Uhrzeit;Ereignis;Wert;Einheit\n14.03.24;07:00;CGM;100;mg/dL\n"
        "14.03.24;07:05;CGM;110;mg/dL"
        "\n14.03.24;07:02;Blutzucker;222;mg/dL\n14.03.24;07:00;Kohlenhydrate;45;g KH\n"
        "14.03.24;07:01;Bolus;4,5;U\n14.03.24;07:03;Kanüle füllen;0,3;U",
        carelink(
            ("07:00:00", {"c16": "Insulin: 4.50"}), *[("07:00:00", {"c16": "Meal: 45grams"})] * 2
        ),
    ],
    ids=["xDrip+", "Nightscout's exporter", "one column of values", "Guardian Connect"],
)
def test_logs_without_a_basal_rate_open_from_gzip(tmp_path, text):
    (tmp_path / "a.gz").write_bytes(gzip.compress(text.encode()))
    check(read_record(tmp_path / "a.gz"), has_basal=False)


def test_tidepools_workbook_has_a_sheet_for_each_kind(tmp_path):
    sheets = {
        "SMBG": {"Value": [222], "Units": "mg/dL"},
        "CGM": {"Value": [100, 110], "Units": "mg/dL"},
        "Basal": {"Rate": [0.8], "Duration (mins)": 60},
        "Bolus": {"Normal": [4.5]},
        "Food": {"Nutrition": ['{"carbohydrate":{"net":45,"units":"grams"}}']},
    }
    with pd.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        for name, columns in sheets.items():
            table = pd.DataFrame(columns).assign(**{"Timezone Offset": 60})
            table["Zulu Time"] = pd.date_range("2024-03-04 06:00", periods=len(table), freq="5min")
            table.to_excel(workbook, sheet_name=name, index=False)
    check(read_record(tmp_path / "a.xlsx"))


@pytest.mark.parametrize(
    "lines",
    [
        [
            "Sensorid\tUnixTime\tTZ\tMin\tmg/dL",
            "a\t1709528400\t2\t9000\t100",
            "b\t1709528700\t2\t60\t110",
        ],
        ["Time,Sensor Reading(mg/dL)", "14-03-2024 07:00 GMT-3,100", "14-03-2024 07:05 GMT-3,110"],
        ["time,glucose,timezoneOffset", "2024-03-04 07:00,100,60", "2024-03-04 07:05,110,60"],
        ["PtID|DataDtTm|CGM", "1|19AUG25:07:00:00|100", "1|19AUG25:07:05:00|110"],
        ["Timestamp,Dexcom GL,Meal Type", "2024-03-04 07:00,100,Lunch", "2024-03-04 07:05,110,"],
    ],
)
def test_readings_keep_the_persons_clock(read, lines):
    assert by_clock(read(*lines).glucose_mg_dl) == {"07:00": 100, "07:05": 110}


def test_carelink_applies_temporary_rates_suspensions_and_extended_boluses(read):
    record = read(CARELINK)
    rates = {"06:00": 0.8, "09:00": 0.4, "09:30": 0.8, "10:00": 0, "10:30": 0.8}
    assert by_clock(record.basal_u_h) == rates
    assert by_clock(record.bolus_u) == {"07:01": 3.5, "08:00": 0.5, "08:05": 0.5}


@pytest.mark.parametrize("logged", ["0.5", "1"])
def test_carelinks_temporary_percentage_counts_once_whichever_rate_is_logged(read, logged):
    record = read(
        carelink(
            ("10:00:00", {"c4": "0.5"}),
            ("09:30:00", {"c4": logged}),
            ("09:30:00", {"c12": "NORMAL_PUMPING"}),
            ("09:00:00", {"c4": "0"}),
            ("09:00:00", {"c12": "USER_SUSPEND"}),
            ("08:00:00", {"c4": logged}),
            ("08:00:00", {"c5": "200", "c6": "Percent", "c7": "02:00:00"}),
            ("07:00:00", {"c4": "0.5"}),
        )
    )
    rates = {"07:00": 0.5, "08:00": 1, "09:00": 0, "09:30": 1, "10:00": 0.5}
    assert by_clock(record.basal_u_h) == rates


@pytest.mark.parametrize(
    ("rates", "expected", "n_unread"),
    [
        ({"00": "0"}, 1, 0),
        ({"00": "1"}, 1, 0),
        ({"00": "0.9"}, 1, 0),
        ({"00": "0.5", "12": "1"}, 4 / 3, 0),
        ({"06": "1"}, 1, 0),
        ({"00": "0", "12": "1.5"}, 1.5, 0),
        ({"00": "3"}, 3, 1),
    ],
)
def test_a_daily_total_of_automatic_insulin_replaces_the_programmed_rates(
    read, rates, expected, n_unread
):
    total = ("00:00:00", {"c9": "24", "c17": "CLOSED_LOOP_AUTO_INSULIN"})
    rows = ((f"{hour}:00:00", {"c4": rate}) for hour, rate in rates.items())
    record = read(carelink(("23:55:00", {"c14": "99"}), total, *rows))
    assert record.basal_u_h.asof("2024-03-04 13:00") == pytest.approx(expected)
    assert (len(record.bolus_u), len(record.unread)) == (0, n_unread)
    assert record.basal_u_h.max() <= max(2, expected)


def test_the_total_of_a_day_that_was_cut_short_gives_no_rate(read):
    total = ("00:00:00", {"c9": "7", "c17": "CLOSED_LOOP_AUTO_INSULIN"})
    assert np.isnan(read(carelink(total, ("00:00:00", {"c4": "0"}))).basal_u_h.iloc[0])


def test_a_loops_pulses_run_in_place_of_the_programmed_rate(read):
    pulse = {"c9": "0.1", "c17": "CLOSED_LOOP_AUTO_BASAL"}
    record = read(carelink(("07:30:00", pulse), ("07:00:00", pulse), ("06:00:00", {"c4": "2"})))
    rates = {"06:00": 2, "07:00": 1.2, "07:05": 0, "07:30": 1.2, "07:35": 2}
    assert by_clock(record.basal_u_h) == pytest.approx(rates)


def test_equal_boluses_in_both_passes_of_the_clock_count(read):
    boluses = [
        tidepool("bolus", time, normal=1, timezoneOffset=offset)
        for time, offset in (("12:30", -240), ("13:30", -300))
    ]
    assert read(json.dumps(TIDEPOOL[:2] + boluses), name="a.json").bolus_u.sum() == 2
    times = ("2024-10-27T00:30:00Z", "2024-10-27T01:30:00Z")
    treatments = [{"eventType": "Bolus", "insulin": 1, "created_at": time} for time in times]
    text = json.dumps({"entries": [{"sgv": 99, "dateString": times[0]}], "treatments": treatments})
    assert read(text, name="a.json", timezone="Europe/Berlin").bolus_u.sum() == 2


@pytest.mark.parametrize("spelling", ["Unusable", "Unusuable"])
def test_readings_that_jaeb_marks_as_unusable_are_left_out(read, spelling):
    rows = ("1|19AUG25:07:00:00|100|False", "1|19AUG25:07:05:00|40|True")
    assert read(f"PtID|DataDtTm|CGM|{spelling}", *rows).glucose_mg_dl.tolist() == [100]


def test_jaebs_tandem_tables_have_corrected_times_and_codes_for_the_limits(read, tmp_path):
    start = "PtID|DataDtTm|DataDtTm_adjusted|"
    (tmp_path / "TandemBASAL.txt").write_text(start + "CommandedBasalRate\n1|2018-03-14 06:00||0.8")
    (tmp_path / "TandemBolus.txt").write_text(
        start + "BolusAmount|BolusType\n1|2018-03-14 07:00||2|Extended"
    )
    rows = ("1|2018-03-14 07:00||0|2", "1|2008-01-01 00:00|2018-03-14 07:05|0|1")
    record = read(start + "CGMValue|HighLowIndicator", *rows, name="TandemCGM.txt")
    assert by_clock(record.glucose_mg_dl) == {"07:00": 39, "07:05": 401}
    assert (record.basal_u_h.tolist(), record.bolus_u.tolist()) == ([0.8], [2])
    assert "Extended boluses without a duration" in " ".join(record.notes)


def test_jaebs_basal_durations_are_ms_or_negative_and_a_rate_of_0_is_left_out(tmp_path):
    rows = ("06:00:00|scheduled|-5|1", "07:00:00|temp|3600000|", "09:00:00|scheduled|6000|2")
    table = JAEB + "BasalType|Duration|Rate" + "".join(f"\n1|7|-2|{row}" for row in rows)
    record = read_record(zipped(tmp_path / "a.zip", EXPORTS["Jaeb"] | {"HDeviceBasal.txt": table}))
    assert record.basal_u_h.fillna(-1).tolist() == [1, 0, -1, 2, -1]
    assert f"{record.basal_u_h.index[-1]:%X}" == "09:00:06"


def test_tidepool_may_omit_grams_and_rates_and_keep_what_was_deleted(read):
    documents = [
        tidepool("wizard", "11:00", recommended={"carb": 0, "correction": 1}),
        tidepool("food", "11:00", name="Tea"),
        tidepool("basal", "10:00", deliveryType="suspend", duration=10_080),  # A week in minutes.
        tidepool("bolus", "11:00", normal=9, deletedTime="2024-03-05T00:00:00Z"),
    ]
    record = read(json.dumps(TIDEPOOL[:2] + documents), name="a.json")
    assert (record.unread, len(record.unsized), len(record.bolus_u)) == ((), 1, 0)
    assert np.ptp(record.basal_u_h.index) == pd.Timedelta(days=7)


def test_androidaps_2_lists_a_row_again_when_it_changes(tmp_path):
    def table(*rows):
        usual = {"date": MS, "isValid": True, "isDeletion": False, "structureVersion": 1}
        return json.dumps([usual | row for row in rows])

    removed = {"date": MS + 600_000, "insulin": 9, "carbs": 0}
    files = {
        "BgReadings.json": table({"value": 100, "direction": "Flat"}),
        "Treatments.json": table(
            {"insulin": 2, "carbs": 45}, removed, removed | {"isDeletion": True}
        ),
        "ExtendedBoluses.json": table(
            {"insulin": 3, "durationInMinutes": 60},
            {"insulin": 0, "durationInMinutes": 0, "date": MS + 1_200_000},
        ),
    }
    record = read_record(zipped(tmp_path / "a.zip", files))
    assert (record.bolus_u.sum(), record.carbs_g.sum(), record.unread) == (3, 45, ())


def test_glookos_daily_total_fills_the_hours_without_a_rate(tmp_path):
    name = "Insulin data/basal_data_1.csv"
    files = GLOOKO | {name: GLOOKO[name].replace('Geplant,600,,"0,8"', "Suspend,240,,")}
    rates = read_record(zipped(tmp_path / "a.zip", files)).basal_u_h
    assert by_clock(rates[:3]) == {"00:00": 1, "06:00": 0, "10:00": 1}


def test_the_old_carelink_layout_is_read_by_place_in_any_language(read):
    header = [f"Spalte {letter}" for letter in ascii_letters[:35]]
    for i in (5, 19, 20, 29, 30):
        header[i] += " (mg/dl)"
    header[21], header[23] = "KH-Faktor (Gramm)", "KH-Eingabe (Gramm)"
    rows = {
        "06:00": {33: "BasalProfileStart", 34: "PROFILE_INDEX=1, RATE=0,8, START_TIME=0"},
        "07:00": {30: "100"},
        "07:01": {21: "10", 23: "45", 12: "3,5"},
        "07:05": {30: "110"},
        "08:00": {11: "2", 12: "1", 13: "00:10:00"},
        "09:00": {7: "50", 9: "00:30:00", 33: "ChangeTempBasalPercent"},
        "10:00": {33: "ChangeSuspendEnable", 34: "ENABLE=user_suspend, PRE=1"},
        "10:30": {33: "ChangeSuspendState", 34: "PRESTATE=user_suspend, STATE=normal_pumping"},
        "23:59": {32: "30"},
    }
    lines = (
        ";".join(["1", "14.03.24", time, *(cells.get(i, "") for i in range(3, 35))])
        for time, cells in rows.items()
    )
    check(record := read("Name;PRIVATE", ";".join(header), *lines))
    assert record.basal_u_h.tolist() == [0.8, 0.4, 0.8, 0, 0.8]
    assert by_clock(record.bolus_u) == {"07:01": 3.5, "08:00": 0.5, "08:05": 0.5}


def test_tidepools_download_has_minutes_and_a_local_time_marked_as_utc(read):
    documents = [
        {"localTime": each["time"].replace("T11", "T07"), **each}
        | ({"duration": each["duration"] / 60_000} if "duration" in each else {})
        for each in TIDEPOOL
    ]
    check(record := read(json.dumps(documents), name="a.json"))
    assert len(record.bolus_u) == 1 + 6


def test_tconnect_lists_the_extended_part_beside_the_immediate_one(read):
    header = "Type,CompletionDateTime,InsulinDelivered,BolexSize,BolexInsulinDelivered,Duration"
    record = read(TANDEM_CGM, header, "Bolus,2024-03-04T07:00:00,2,2,2,10")
    assert record.bolus_u.tolist() == [3, 1]


def test_equal_boluses_in_a_pumps_own_log_all_count(read):
    boluses = "".join(
        f'<event ts_begin="04-03-2024 07:00:{start}" ts_end="04-03-2024 07:{end}" dose="2"/>'
        for start, end in (("00", "00:00"), ("00", "30:00"), ("48", "00:48"))
    )
    text = EXPORTS["OhioT1DM"]["a.xml"].replace('"4.5"', '"0"')
    assert read(text.replace("<bolus>", f"<bolus>{boluses}")).bolus_u.sum() == pytest.approx(6)


def test_daily_amounts_count_an_extended_bolus_once_and_need_half_a_day_of_basal(read):
    readings = ((f"{hour:02}:00:00", {"c14": "99"}) for hour in range(24))
    record = read(carelink(*readings, ("08:00:00", {"c9": "3", "c10": "03:00:00"})))
    record = replace(record, basal_u_h=pd.Series([0, np.nan], record.glucose_mg_dl.index[:2]))
    amounts, days = daily_amounts(record, sample(record))
    assert amounts["boluses_day"] * days == pytest.approx(1)
    assert np.isnan(amounts["basal_u_day"])


def test_a_meal_is_not_spread_with_its_extended_bolus(read):
    record = read(TANDEM_CGM, TANDEM_BOLUS)
    assert by_clock(record.carbs_g) == {"07:00": 45}
    assert record.bolus_u.tolist() == [3.25, *[0.25] * 5]


def test_hupa_gives_basal_units_per_row_and_carbohydrate_in_an_unknown_unit(read):
    header = "time;glucose;basal_rate;bolus_volume_delivered;carb_input"
    record = read(header, "2018-06-13T18:40:00;99;0.1;2;4", "2018-06-13T18:45:00;99;0.1;0;0")
    assert record.basal_u_h.iloc[0] == pytest.approx(1.2)
    assert "carb_input" in record.unread[0]


def test_glookos_codes_for_low_and_high_count(read):
    header = TITLE + "Timestamp,CGM Glucose Value (mmol/l),Serial Number"
    rows = (f"2024-03-04 07:{5 * i:02},{value},1" for i, value in enumerate((0.1, 10.0, 111.1)))
    assert read(header, *rows).glucose_mg_dl.tolist() == [39, 180, 401]


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"a.csv": CARELINK.replace("(grams)", "(exchanges)")}, "BWZ Carb Input"),
        ({"a.csv": CARELINK.replace("Bolus Volume Delivered", "Bolusmängd")}, "Bolusmängd"),
        ({"a.csv": CARELINK.replace("NORMAL_PUMPING", "Weiter")}, "suspensions"),
        ({"a.csv": "time,glucose,bolus,basal_u_h\n2024-03-04 07:00,99,4,825"}, "above 50 U/h"),
        ({"a.csv": "time,glucose,Insulin - s.c.\n2024-03-04 07:00,99,Humulin 6 IU"}, "among words"),
        ({"a.txt": "PtID|DataDtTm|CGM|Suspend\n1|19AUG25:07:00:00|99|USER_SUSPEND"}, "MiniMed"),
        ({"a.csv": TANDEM_CGM + "\nWhen,Pen insulin\n2024-03-04 07:00,4"}, "Pen insulin"),
        ({**GLOOKO, "basal_data_2.csv": TITLE + "Zeit,Rate\n2024-03-04 07:00,1"}, "table of basal"),
        ({**GLOOKO, "PRIVATE.csv": "when,carbs\n2024-03-04 07:00,45"}, "'carbs'"),
    ],
)
def test_meals_or_doses_that_were_not_read_are_named_and_stop_a_fit(tmp_path, files, named):
    record = read_record(zipped(tmp_path / "a.zip", files))
    assert "PRIVATE" not in repr(record)
    with pytest.raises(InputError, match=f"needs all of the meals and insulin.*{named}"):
        history_of(record)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"export.xml": '<?xml version="1.0"?><HealthData locale="en"/>'}, "Apple Health"),
        ({"a.xls": b"\xd0\xcf\x11\xe0\xa1\xb1"}, "Diasend"),
        ({"a.xml": "<a/>"}, "XML"),
        ({"a.csv": "time,glucose\n2024-03-04 07:00,99\n" * 2}, "line 3: the header comes again"),
        ({"a.csv": "time,event,value,unit\n2024-03-04 07:00,Carbs,45,g"}, "no sensor readings"),
        ({"a.csv": "time,glucose,type\n2024-03-04 07:00,99,fingerstick"}, "no sensor readings"),
        ({"Bolus.csv": TANDEM_BOLUS}, "no sensor readings"),
        (dict.fromkeys(("1.csv", "2.csv"), "time,glucose\n2024-03-04 07:00,99"), "several people"),
        ({f"{who}/cgm_data_1.csv": GLOOKO["cgm_data_1.csv"] for who in "ab"}, "several people"),
    ],
)
def test_what_is_not_read_is_refused_as_what_it_seems(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_records(zipped(tmp_path / "a.zip", files))


def test_an_archive_past_the_limit_or_cut_short_is_refused(tmp_path):
    path = zipped(tmp_path / "a.zip", {"a.gz": gzip.compress(b"0" * 600_000), "b": "0" * 600_000})
    with pytest.raises(InputError, match="limit of 1 MB"):
        read_members(path, 1)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="Cannot unpack"):
        read_record(path)


@pytest.mark.parametrize(
    ("bolus", "message"),
    [
        ({"amount": 3.5}, "time is missing"),
        ({"timestamp": True, "amount": 3.5}, "time is missing"),
        ({"timestamp": 1709535600000, "amount": True}, "not a number"),
        ({"timestamp": 1709535600000, "amount": 1e308}, "far too large"),
    ],
)
def test_a_damaged_bolus_of_androidaps_is_neither_dropped_nor_guessed(tmp_path, bolus, message):
    files = EXPORTS["AndroidAPS"] | {"Boluses.json": json.dumps([bolus])}
    with pytest.raises(InputError, match=message):
        read_record(zipped(tmp_path / "a.zip", files))


def test_an_extended_bolus_of_no_duration_counts_at_once(tmp_path):
    table = json.dumps([{"timestamp": 1709535600000, "amount": 1, "duration": 0}])
    files = EXPORTS["AndroidAPS"] | {"ExtendedBoluses.json": table}
    assert read_record(zipped(tmp_path / "a.zip", files)).bolus_u.sum() == 4.5
