"""Renaming any one field of an export gives the same record, or says what is wrong.

The samples have the fields that their makers write. To try them all, set FUZZ_EXAMPLES to 1000.
"""

import json
import os
import re
from functools import cache

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cosim.errors import InputError
from cosim.records.load import read_record
from tests.cosim.records.test_exports import CLARITY, LIBRE_HEADER
from tests.cosim.records.test_makers import (
    CARELINK,
    EXPORTS,
    GLOOKO,
    JAEB,
    MS,
    TANDEM_CGM,
    carelink,
    tidepool,
    zipped,
)
from tests.cosim.records.test_nightscout import PROFILE, treatment


def androidaps(*rows):
    usual = {"structureVersion": 2, "utcOffset": 3_600_000, "isValid": "BS(isValid=true)"}
    return json.dumps([usual | {"timestamp": MS + i * 600_000} | row for i, row in enumerate(rows)])


BLOCKS = [{"duration": 28_800_000, "amount": 1.6}, {"duration": 57_600_000, "amount": 1}]
OWN_PROFILE = json.dumps({"basal": [{"time": "00:00", "value": 2}]})
SAMPLES = {
    "CareLink": {
        "a.csv": CARELINK.replace("BG Reading (mg/dL)", "Bolus Type")
        .replace("08:10:00,", "08:10:00,Square")
        .replace(
            "07:30:00,222,,,,,,,,0.5,,,,,,", "05:00:00,,,,,,,0.1,,,,,,,,CLOSED_LOOP_MICRO_BOLUS"
        )
    },
    "Glooko": GLOOKO,
    "Tandem": {
        "a.csv": f"{TANDEM_CGM}t:slim X2,1,BG,2024-03-04T07:10:00,222,\n\n"
        "Type,EventDateTime,BasalRate\nBasal,2024-03-04T06:00:00,0.8\n\n"
        "Type,BolusRequestID,CompletionDateTime,InsulinDelivered,BolexSize,BolexStartDateTime,"
        "BolexCompletionDateTime,BolexInsulinDelivered,Duration,CarbSize\n"
        "Bolus,1,2024-03-04T07:00:00,3,1,2024-03-04T07:00:00,2024-03-04T07:30:00,1,30,45"
    },
    "Tandem Source": EXPORTS["Tandem in files"]
    | {
        "PRIVATE-Bolus.csv": "Type,Bolus Type,Completion Date Time,Insulin Delivered,"
        "Bolex Completion Date Time,Bolex Insulin Delivered,Duration (mins),Carb Size\n"
        "Bolus,Food,2024-03-04T07:00:00,4.5,2024-03-04T07:30:00,1.5,30,45"
    },
    "Tidepool": {
        "a.json": json.dumps(
            [
                tidepool("cbg", "11:00", units="mmol/L", value=5.55075),
                tidepool("wizard", "11:00", carbInput=30, recommended={"carb": 3})
                | {"bolus": tidepool("bolus", "11:00", subType="normal", normal=3)},
                tidepool("bolus", "12:00", subType="dual/square", normal=1, extended=2)
                | {"duration": 1_800_000},
                tidepool("food", "13:00", nutrition={"carbohydrate": {"net": 15}}),
                tidepool("insulin", "13:00", dose={"total": 9})
                | {"formulation": {"simple": {"actingType": "long"}}},
                tidepool("basal", "10:00", deliveryType="temp", rate=0.8, duration=3_600_000),
                tidepool("basal", "11:00", deliveryType="suspend", duration=3_600_000),
            ]
        )
    },
    "AndroidAPS": {
        "GlucoseValues.json": androidaps(
            {"value": 100, "trendArrow": "FLAT"}, {"value": 222, "isValid": "GV(isValid=false)"}
        ),
        "Boluses.json": androidaps(
            {"amount": 3.5, "type": "NORMAL", "isBasalInsulin": True},
            {"amount": 9, "type": "PRIMING", "isBasalInsulin": False},
            {"amount": 8, "type": "SMB", "referenceId": 1, "isValid": "BS(referenceId=1)"},
        ),
        "ExtendedBoluses.json": androidaps({"amount": 1, "duration": 1_800_000}),
        "Carbs.json": androidaps({"amount": 45, "duration": 600_000}),
        "TemporaryBasals.json": androidaps(
            {"type": "NORMAL", "isAbsolute": True, "rate": 2, "duration": 600_000},
            {"type": "FAKE_EXTENDED", "isAbsolute": True, "rate": 3, "duration": 600_000},
        ),
        "ProfileSwitches.json": androidaps(
            {"basalBlocks": BLOCKS, "percentage": 120, "timeshift": 0, "duration": 3_600_000}
        ),
        "TotalDailyDoses.json": androidaps({"totalAmount": 30, "carbs": 200}),
    },
    "Nightscout": {
        "a.json": json.dumps(
            {
                "entries": [{"type": "sgv", "sgv": 100, "date": MS}],
                "profile": [PROFILE],
                "treatments": [
                    treatment("00:30", "Temp Basal", absolute=2, duration=30),
                    treatment("01:00", "Temp Basal", percent=-50, duration=30),
                    treatment("02:00", "Meal Bolus", carbs=45, insulin=4),
                    treatment("03:00", "Meal Bolus", insulin=9, type="PRIMING", isSMB=False),
                    treatment("04:00", "Combo Bolus", splitExt=100, relative=3, duration=20),
                    treatment("05:00", "Note", notes="PumpSuspend"),
                    treatment("05:30", "Note", notes="PumpResume"),
                    treatment("06:00", "Profile Switch", profile="Own", profileJson=OWN_PROFILE)
                    | {"percentage": 150, "duration": 60, "originalDuration": 3_600_000},
                ],
            }
        )
    },
    "OhioT1DM": EXPORTS["OhioT1DM"],
    "Jaeb": EXPORTS["Jaeb"]
    | {
        "HDeviceBolus.txt": JAEB + "BolusType|Normal|Extended|Duration\n"
        "1|7|-2|07:00:00|dual/square|3|1.5|1800000",
        "HDeviceBasal.txt": JAEB + "BasalType|Duration|Rate\n1|7|-2|06:00:00|temp|600000|.800\n"
        "2|7|-2|06:10:00|suspend|600000|",
    },
    "Clarity": {"a.csv": CLARITY},
    "LibreView": {
        "a.csv": f"{LIBRE_HEADER}\nLibre,1,14-03-2024 07:00,0,100\n"
        "Libre,1,14-03-2024 07:00,4,,,,2,,,,,18\nLibre,1,14-03-2024 07:05,5,,,,,,40\n"
        "Libre,1,14-03-2024 07:10,4,,,,,,,,,,,,,3,1,1"
    },
    "xDrip+": {"a.csv": "DAY;TIME;UDT_CGMS;CH_GR;BOLUS\n14.03.2024;07:00;100;45;4"},
}


def fields(file, text):
    """Return the names in a file, and a pattern for one of them where it is a name."""
    if file.endswith(".json"):
        before, name, after = '(?<=")', r"\w+", '(?=":)'
    elif file.endswith(".xml"):
        before, name, after = "(?<=[</ ])", "[a-z_]+", "(?=[=> ])"
    else:
        before, name, after = r"(?<![^,;|\n])", r"[^,;|\n]+", r"(?![^,;|\n])"
        text = "\n".join(line for line in text.split("\n") if not re.search(r"\d", line))
    return {
        each: before + re.escape(each) + after for each in re.findall(before + name + after, text)
    }


PATTERNS = {
    (kind, file, name): pattern
    for kind, files in SAMPLES.items()
    for file, text in files.items()
    for name, pattern in fields(file, text).items()
}


def without(file, text, name):
    """Return the file without the field, or for XML without the attribute."""
    if file.endswith(".json"):
        return json.dumps(
            json.loads(text, object_hook=lambda old: {k: v for k, v in old.items() if k != name})
        )
    if file.endswith(".xml"):
        return re.sub(f' {name}="[^"]*"', "", text)
    lines, place = [], None
    for line in text.split("\n"):
        separator = max(",;|", key=line.count)
        cells = re.split(f'[{separator}](?=(?:[^"]*"[^"]*")*[^"]*$)', line)
        if not re.search(r"\d", line):
            place = cells.index(name) if name in cells else None
        lines.append(separator.join(cell for i, cell in enumerate(cells) if i != place))
    return "\n".join(lines)


def amounts(record):
    names = ("carbs_g", "bolus_u", "long_acting_u", "basal_u_h")
    return {name: getattr(record, name).fillna(-1).round(6).to_dict() for name in names}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("renamed") / "a.zip"

    @cache
    def read(kind, file=None, name=None, is_dropped=False):
        files = dict(SAMPLES[kind])
        if is_dropped:
            files[file] = without(file, files[file], name)
        elif file:
            files[file] = re.sub(PATTERNS[kind, file, name], "Other", files[file])
        return read_record(zipped(path, files))

    return read


@settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 25)))
@given(st.sampled_from(list(PATTERNS)))
@example(("CareLink", "a.csv", "Suspend"))
@example(("CareLink", "a.csv", "Bolus Volume Delivered (U)"))
@example(("Glooko", "Insulin data/insulin_data_1.csv", "Basal (U)"))
@example(("Tandem", "a.csv", "CarbSize"))
@example(("Tidepool", "a.json", "bolus"))
@example(("Tidepool", "a.json", "deliveryType"))
@example(("Tidepool", "a.json", "carbInput"))
@example(("Tidepool", "a.json", "total"))
@example(("Jaeb", "HDeviceBolus.txt", "Extended"))
@example(("Jaeb", "HDeviceBolus.txt", "Duration"))
@example(("OhioT1DM", "a.xml", "temp_basal"))
@example(("Nightscout", "a.json", "eventType"))
@example(("Nightscout", "a.json", "absolute"))
@example(("AndroidAPS", "Boluses.json", "type"))
@example(("AndroidAPS", "ProfileSwitches.json", "basalBlocks"))
@example(("AndroidAPS", "TotalDailyDoses.json", "totalAmount"))
@example(("Clarity", "a.csv", "Insulin Value (u)"))
@example(("LibreView", "a.csv", "Carbohydrates (grams)"))
def test_no_amount_is_lost_in_silence(read, field):
    whole = read(field[0])
    assert whole.unread == ()
    try:
        record = read(*field)
    except InputError:
        return
    # Lost readings show as a gap, but a lost dose would not show at all.
    if amounts(record) != amounts(whole) and not record.unread:
        # What is said only in a note leaves a gap that a fit sees, or a clock in UTC.
        assert re.search("without grams|are unknown|in UTC", str({*record.notes} - {*whole.notes}))


@pytest.mark.parametrize(
    "field",
    [
        ("Clarity", "a.csv", "Event Subtype"),
        ("CareLink", "a.csv", "Suspend"),
        ("Tandem", "a.csv", "BolexInsulinDelivered"),
        ("Jaeb", "HDeviceBolus.txt", "Extended"),
        ("AndroidAPS", "Boluses.json", "type"),
        ("Nightscout", "a.json", "eventType"),
        ("LibreView", "a.csv", "Correction Insulin (units)"),
    ],
)
def test_a_deleted_field_is_named(read, field):
    assert f"'{field[2]}'".lower() in " ".join(read(*field, is_dropped=True).unread).lower()


@pytest.mark.parametrize(
    "automatic",
    [
        [("00:00:00", {"c9": "21.3", "c17": "CLOSED_LOOP_AUTO_INSULIN"})],
        [
            (f"{hour}:{minute:02}:10", {"c9": "0.1", "c17": "CLOSED_LOOP_MICRO_BOLUS"})
            for hour in range(10, 16)
            for minute in range(0, 60, 5)
        ],
    ],
)
def test_a_loops_doses_never_pass_for_boluses_without_their_source(automatic, tmp_path):
    (path := tmp_path / "a.csv").write_text(without("a.csv", carelink(*automatic), "Bolus Source"))
    record = read_record(path)
    assert record.bolus_u.sum() == 0
    assert "'Bolus Source'" in record.unread[0]


def test_boluses_by_hand_need_no_source(tmp_path):
    (path := tmp_path / "a.csv").write_text(without("a.csv", CARELINK, "Bolus Source"))
    record = read_record(path)
    assert (record.bolus_u.sum(), record.unread) == (pytest.approx(3.5 + 1), ())


@settings(max_examples=25)
@given(st.permutations(range(18)))
@example([*range(1, 18), 0])
@example([*reversed(range(18))])
def test_carelinks_columns_in_another_order_give_the_same_or_are_refused(tmp_path_factory, order):
    rows = (line.split(",") for line in SAMPLES["CareLink"]["a.csv"].split("\n"))
    path = tmp_path_factory.getbasetemp() / "reordered.csv"
    path.write_text(SAMPLES["CareLink"]["a.csv"])
    whole = read_record(path)
    path.write_text(
        "\n".join(",".join([row[i] for i in order] if len(row) == 18 else row) for row in rows)
    )
    if min(order[:8]) < 3:  # The index, date or time.
        assert amounts(read_record(path)) == amounts(whole)
    else:
        with pytest.raises(InputError):
            read_record(path)


def test_temporary_rates_of_which_none_has_a_rate_are_named(tmp_path):
    documents = json.loads(SAMPLES["Nightscout"]["a.json"])
    documents["treatments"] = [
        treatment(f"{h:02}:30", "Temp Basal", duration=30) for h in range(12)
    ]
    (path := tmp_path / "a.json").write_text(json.dumps(documents))
    assert "'absolute'" in read_record(path).unread[0]


@pytest.mark.parametrize(
    "field", [("Clarity", "a.csv", "Event Type"), ("LibreView", "a.csv", "Historic Glucose mg/dL")]
)
def test_finger_sticks_and_scans_never_stand_in_for_a_deleted_column(read, field):
    with pytest.raises(InputError, match=field[2].removesuffix(" mg/dL")):
        read(*field, is_dropped=True)


def test_glookos_doses_are_not_forgotten_beside_an_edited_file_of_readings(tmp_path):
    for name, text in GLOOKO.items():
        if "cgm_data_2" not in name:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            edited = without(name, text, "Seriennummer") if "cgm" in name else text
            (tmp_path / name).write_text(edited, encoding="utf-8")
    assert "from Glooko" in read_record(tmp_path / "cgm_data_1.csv").unread[0]


def test_times_that_a_spreadsheet_rounded_are_refused(tmp_path):
    (path := tmp_path / "a.csv").write_text("date,sgv\n1.71029E+12,100\n1.71029E+12,110")
    with pytest.raises(InputError, match=r"line 3.*was rounded"):
        read_record(path)
