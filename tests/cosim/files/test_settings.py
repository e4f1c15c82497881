import datetime
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cosim.errors import InputError
from cosim.files.settings import ClockTime, Settings, read_settings, validate


class Meal(Settings):
    at: ClockTime
    grams: float = 50


class Plan(Settings):
    meals: tuple[Meal, ...] = ()


@pytest.mark.parametrize(
    ("typed", "minute"),
    [
        ("07:30", 450),
        ("7:30:00", 450),
        ("7h30", 450),
        (datetime.time(7, 30), 450),
        ("7am", 420),
        ("7:30 P.M.", 1170),
        ("12 am", 0),
        ("12pm", 720),
        ("24:00", 1440),
        (450, 450),
    ],
)
def test_clock_times_are_read_as_people_type_them(typed, minute):
    assert Meal(at=typed).at == minute


@pytest.mark.parametrize("typed", [7, 7.5, "7", "25:00", "7:60", "13pm", True, -5, "noonish"])
def test_unclear_clock_times_are_refused(typed):
    with pytest.raises(InputError, match=r"plan: 'at': .*Write"):
        validate(Meal, {"at": typed}, "plan")


@given(st.integers(0, 1440))
def test_a_saved_clock_time_reads_back(minute):
    meal = Meal(at=f"{minute // 60}:{minute % 60:02d}")
    assert Meal.model_validate_json(meal.model_dump_json()).at == minute


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_toml_reads_the_same_in_any_usual_encoding(tmp_path, encoding):
    path = tmp_path / "plan.TOML"
    path.write_bytes("# Déjeuner\r\n[[meals]]\r\nat\xa0= 12:30:00\r\n".encode(encoding))
    assert read_settings(path, Plan).meals[0].at == 750


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.toml", '[[meals]]\nat = "7am"\ngrms = 1', r"'meals\[1\]': .*Did you mean 'grams'"),
        ("p.toml", '[[meals]]\nat = "7am"\ngrams = nan', r"'meals\[1\].grams': should be a finite"),
        ("p.toml", "[[meals]]", r"'meals\[1\].at' is missing"),
        ("p.toml", "\nmeals = [", "not valid TOML"),
        ("p.json", "[1]", "should be a table"),
        ("p.json", "[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_names_the_file_and_the_field(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_settings(tmp_path / name, Plan)


def test_settings_load_without_pandas():
    code = "import sys, cosim.files.settings; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
