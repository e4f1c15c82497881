import json

import numpy as np
import pytest

from cosim.errors import InputError

MIDNIGHT_MS = 1_709_510_400_000  # 4 March 2024, UTC.
ENTRIES = [
    {"type": "sgv", "sgv": 100 + i, "date": MIDNIGHT_MS + i * 300_000} for i in reversed(range(200))
]
PROFILE = {
    "defaultProfile": "Usual",
    "store": {
        "Sick": {"basal": [{"time": "00:00", "value": 9}]},
        "Usual": {
            "timezone": "Europe/Berlin",
            "units": "mmol",
            "basal": [{"time": "00:00", "value": "0.8"}, {"time": "06:00", "value": 1.0}],
        },
    },
}


def treatment(utc, kind, **fields):
    return {"created_at": f"2024-03-04T{utc}:00.000Z", "eventType": kind, **fields}


def by_clock(series):
    return {f"{time:%H:%M}": value for time, value in series.items()}


def test_only_sensor_values_count(read):
    entries = [
        {"type": "sgv", "sgv": "120", "dateString": "2024-03-04T00:10:00-0700"},
        {"type": "sgv", "sgv": 5, "dateString": "2024-03-04T00:05:00-0700"},
        {"type": "mbg", "mbg": 99, "glucose": 99, "dateString": "2024-03-04T00:02:00-0700"},
        {"sgv": 300, "isValid": False, "dateString": "2024-03-04T00:01:00-0700"},
        {"sgv": 110, "dateString": "2024-03-04T07:00:00Z", "utcOffset": -420},
    ]
    assert by_clock(read(json.dumps(entries)).glucose_mg_dl) == {"00:00": 110, "00:10": 120}


def test_utc_is_said_so_unless_a_zone_is_given(read):
    assert "--timezone" in read(json.dumps(ENTRIES)).notes[0]
    record = read(json.dumps({"result": ENTRIES}), timezone="Asia/Kolkata")
    assert (f"{record.glucose_mg_dl.index[0]:%H:%M}", record.notes) == ("05:30", ())


def test_treatments_and_the_profile_beside_the_entries_are_read(read, tmp_path):
    treatments = [
        treatment("01:00", "Temp Basal", absolute=0, rate=0, duration=60),
        treatment("01:30", "Temp Basal", rate=2, duration=15),
        treatment("04:30", "Temp Basal", percent=-50, duration=60),
        treatment("08:00", "Temp Basal", absolute=3, duration=120),
        treatment("08:10", "Temp Basal", duration=0),
        treatment("09:00", "Suspend Pump"),
        treatment("09:20", "Resume Pump"),
        *[treatment("06:00", "Meal Bolus", insulin=4, carbs=40)] * 2,
        treatment("07:00", "SMB", insulin=0.3, carbs=None),
        treatment("10:00", "Bolus", insulin=12, insulinType="Tresiba"),
    ]
    (tmp_path / "treatments.json").write_text(json.dumps(treatments))
    (tmp_path / "profile.json").write_text(json.dumps([PROFILE]))
    record = read(json.dumps(ENTRIES), name="entries.json")

    assert record.unit == "mmol/L"
    assert by_clock(record.carbs_g) == {"07:00": 40}
    assert by_clock(record.bolus_u) == {"07:00": 4, "08:00": 0.3}
    assert by_clock(record.long_acting_u) == {"11:00": 12}
    assert by_clock(record.basal_u_h) == {
        **{"00:00": 0.8, "02:00": 0, "02:30": 2, "02:45": 0.8, "05:30": 0.4, "06:00": 0.5},
        **{"06:30": 1, "09:00": 3, "09:10": 1, "10:00": 0, "10:20": 1},
    }


def test_profile_switches_change_the_rate(read):
    own = json.dumps({"basal": [{"time": "00:00", "value": 2}]})
    treatments = [
        treatment("01:00", "Profile Switch", profile="Sick", duration=60),
        treatment("07:00", "Profile Switch", profile="Own(150%)", profileJson=own, percentage=150),
        treatment("08:00", "Profile Switch", profile="Gone", duration=30),
    ]
    bundle = {"entries": ENTRIES, "treatments": treatments, "profile": [PROFILE]}
    assert by_clock(read(json.dumps(bundle)).basal_u_h.fillna(-1)) == {
        **{"00:00": 0.8, "02:00": 9, "03:00": 0.8, "06:00": 1},
        **{"08:00": 3, "09:00": -1, "09:30": 3},
    }


def rates(read, *treatments, profiles=(PROFILE,)):
    record = read(json.dumps({"entries": ENTRIES, "treatments": treatments, "profile": profiles}))
    assert record.unread == ()
    return by_clock(record.basal_u_h.round(6))


@pytest.mark.parametrize(
    ("stop", "resume"),
    [
        ({"notes": "PumpSuspend"}, {"notes": "PumpResume"}),
        ({"notes": "PumpSuspend 722 "}, {"notes": "PumpResume 722 "}),
        ({"eventType": "Basal Suspension"}, {"eventType": "Basal Resume"}),
    ],
    ids=["Trio", "OpenAPS", "tconnectsync"],
)
def test_each_uploader_has_its_own_words_for_a_suspension(read, stop, resume):
    assert rates(
        read,
        treatment("01:00", "Note", **stop),
        treatment("01:30", "Note", **resume),
        treatment("02:00", "Temp Basal", absolute=2, duration=30),
        treatment("02:01", "Note", **resume),
    ) == {"00:00": 0.8, "02:00": 0, "02:30": 0.8, "03:00": 2, "03:30": 0.8, "06:00": 1}


@pytest.mark.parametrize(
    ("fields", "expected_u_h"),
    [
        ({"percent": 50, "rate": 1.2, "duration": 59, "durationInMilliseconds": 3.6e6}, [1.2, 1.5]),
        ({"percent": 50, "rate": 50, "duration": 60}, [0.4, 0.5]),
        ({"absolute": 0.52, "rate": 0.52, "amount": 0.5, "duration": 60}, [0.5, 0.5]),
        ({"duration": 60, "utcOffset": 0, "pumpId": 7}, [0.8, 1]),
    ],
    ids=["AndroidAPS", "OpenAPS", "Loop", "100%"],
)
def test_each_uploader_has_its_own_fields_for_a_temporary_rate(read, fields, expected_u_h):
    found = rates(read, treatment("04:30", "Temp Basal", **fields))
    assert [found.get("05:30", 0.8), found["06:00"], found.get("06:30", 1)] == [*expected_u_h, 1]
    assert "06:29" not in found


def test_androidaps_runs_the_effective_profile_and_not_one_that_was_edited(read):
    shifted = json.dumps({"basal": [{"time": "00:00", "value": 2}]})
    edited = PROFILE | {"defaultProfile": "Sick", "startDate": "2024-03-04T08:00:00Z"}
    edited["store"] = {"Sick": PROFILE["store"]["Sick"] | {"timezone": "Europe/Berlin"}}
    assert rates(
        read,
        treatment("07:00", "Profile Switch", profile="Usual", timeshift=3_600_000),
        treatment("07:00", "Note", profileJson=shifted, originalPercentage=100),
        treatment("09:00", "Meal Bolus", insulin=1, isSMB=False),
        profiles=[PROFILE, edited],
    ) == {"00:00": 0.8, "06:00": 1, "08:00": 2}


def test_the_square_part_of_a_bolus_is_spread_and_its_meal_is_not(read):
    square = {"amount": 1, "duration": 10}
    treatments = [
        treatment("01:00", "Correction Bolus", insulin=2, type="square", duration=10),
        treatment("02:00", "Meal Bolus", insulin=4, carbs=40, duration="10", square=square),
    ]
    record = read(json.dumps({"entries": ENTRIES, "treatments": treatments}))
    assert by_clock(record.bolus_u) == {"01:00": 1, "01:05": 1, "02:00": 3.5, "02:05": 0.5}
    assert by_clock(record.carbs_g) == {"02:00": 40}


def test_without_a_profile_the_scheduled_rate_is_unknown(read):
    temporary = treatment("01:00", "Temp Basal", rate=2, duration=30)
    record = read(json.dumps({"entries": ENTRIES, "treatments": [temporary]}))
    np.testing.assert_array_equal(record.basal_u_h, [np.nan, 2, np.nan])


def test_treatments_count_as_they_reached_the_person(read):
    treatments = [
        treatment("01:00", "Correction Bolus", insulin=9, type="PRIMING"),
        treatment("02:00", "Correction Bolus", insulin=12, isBasalInsulin=True),
        treatment("03:00", "Combo Bolus", insulin=1, relative=3, duration=10),
        treatment("04:00", "Carb Correction", carbs=30, duration=900_000),
        treatment("06:00", "Meal Bolus", carbs=40),
        {**treatment("06:00", "Meal Bolus", carbs=40), "created_at": "2024-03-04T06:00:03Z"},
        treatment("06:30", "Carb Correction", carbs=-15),
    ]
    record = read(json.dumps({"entries": ENTRIES, "treatments": treatments}))
    assert by_clock(record.carbs_g) == {"04:00": 10, "04:05": 10, "04:10": 10, "06:00": 25}
    assert by_clock(record.bolus_u) == {"03:00": 1.25, "03:05": 0.25}
    assert by_clock(record.long_acting_u) == {"02:00": 12}


@pytest.mark.parametrize("names_devices", [True, False])
def test_an_uploader_without_an_offset_follows_the_one_that_has_it(read, names_devices):
    entries = [
        {**entry, "utcOffset": 120 * (i % 3 > 0), "device": names_devices and i % 3 > 0}
        for i, entry in enumerate(ENTRIES)
    ]
    times = read(json.dumps(entries)).glucose_mg_dl.index
    assert (f"{times[0]:%H:%M}", set(np.diff(times).astype(int))) == ("02:00", {300})


def test_a_dump_has_a_document_on_each_line(read):
    lines = [json.dumps({**e, "date": {"$numberLong": str(e["date"])}}) for e in ENTRIES]
    assert read(*lines).glucose_mg_dl.equals(read(json.dumps(ENTRIES)).glucose_mg_dl)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([{"sgv": "high", "date": MIDNIGHT_MS}], "document 1, field 'sgv'"),
        ([*ENTRIES[:1], {"sgv": 100}], "document 2, field 'date'"),
        ([treatment("06:00", "Bolus", insulin=1)], "no entry with 'sgv'"),
        ([], "no entry with 'sgv'"),
        ([1, 2], "not an array of Nightscout documents"),
        ({"entries": ENTRIES, "profile": {"store": 1}}, "field 'basal'"),
        ({"entries": ENTRIES, "treatments": [treatment("06:00", "", insulin=-1)]}, "negative"),
    ],
)
def test_faulty_documents_are_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(json.dumps(content), name="site.json")
