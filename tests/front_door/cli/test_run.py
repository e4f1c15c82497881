import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

FAULTY = """
class Negative:
    def __init__(self, profile): ...
    def step(self, observation): return -1.0 if observation.minute == 30 else 1.0

class NotANumber(Negative):
    def step(self, observation): return float("nan")

class Glucagon(Negative):
    def step(self, observation): return {"glucagon_ug": 1 / observation.minute}
"""


def test_a_run_needs_only_a_folder_and_never_overwrites_it(glucofmu):
    status, out, _ = glucofmu("run --out trial")
    outcomes = pd.read_csv("trial/outcomes.csv")
    assert (status, len(outcomes)) == (0, 60)
    assert f"{outcomes['tir'][30:].mean():.1f}" in out.splitlines()[2]

    before = {path: path.read_bytes() for path in Path("trial").iterdir()}
    status, _, error = glucofmu("run --out trial --seed 1")
    assert (status, "already holds a finished run" in error) == (2, True)
    assert {path: path.read_bytes() for path in Path("trial").iterdir()} == before


def test_options_override_a_study_file(glucofmu):
    Path("s.toml").write_text('cohort = "adults"\nrepeats = 2\ncontrollers = ["mpc"]')
    options = "--cohort nominal --model mvp --model bergman --controller pid:gain=0.1 --no-traces"
    assert glucofmu(f"run s.toml {options} --days 0.1 --out t")[0] == 0
    outcomes = pd.read_csv("t/outcomes.csv")
    assert outcomes["model"].tolist() == ["mvp", "mvp", "bergman", "bergman"]
    assert set(outcomes["controller"]) == {"pid:gain=0.1"}
    assert not Path("t/traces.parquet").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model uva-padua", "Did you mean 'uva-padova'"),
        ("--cohort adultz", "Did you mean 'adults'"),
        ("--scenario fastng", "Did you mean 'fasting'"),
        ("--engine fmpi", "Did you mean 'fmpy'"),
        ("--controller pdi", "Did you mean 'pid'"),
        ("misspelt.toml", "misspelt.toml: unknown key 'dayz'. Did you mean 'days'"),
        ("absent.toml", "absent.toml"),
        ("--controller pid --controller faulty.py:Negative", "adolescent#001, minute 30"),
        ("--controller faulty.py:NotANumber", "basal_u_h is nan"),
        ("--controller faulty.py:Glucagon", "ZeroDivisionError"),
        ("--model corrupt.fmu", "corrupt.fmu"),
        ("--days 0", "'days'"),
        ("--workers 0", "workers must be 1 or more"),
        ("--cohort sample:1000000 --days 1000", "estimated cost"),
    ],
)
def test_bad_input_gives_one_message_and_leaves_nothing(options, message, glucofmu):
    Path("faulty.py").write_text(FAULTY)
    Path("misspelt.toml").write_text("dayz = 2")
    Path("corrupt.fmu").write_bytes(b"PK\x03\x04 not an archive")
    status, out, error = glucofmu(f"run {options} --out trial")
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert message in error
    assert not Path("trial").exists()


def test_a_missing_compiler_says_what_to_run(glucofmu, monkeypatch):
    monkeypatch.setenv("GLUCOFMU_CACHE", "empty")
    monkeypatch.delenv("GLUCOFMU_OMC", raising=False)
    Path("mine.mo").write_text("model Mine extends GlucoFMU.Patients.Bergman; end Mine;")
    status, _, error = glucofmu("run --model mine.mo --out trial")
    assert (status, "glucofmu toolchain install" in error) == (2, True)


def test_list_names_every_kind_of_choice(glucofmu):
    status, out, _ = glucofmu("list")
    assert status == 0
    assert {"hovorka", "adults", "three-meals", "dexcom-g6", "omnipod", "pid"} <= set(out.split())
    assert "cannot be loaded" not in out
    assert "hovorka" not in glucofmu("list controllers")[1]


def test_help_loads_nothing_heavy():
    script = "import sys; from glucofmu.cli import build_app; build_app(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pandas", "numba", "pydantic", "rich"} & set(loaded)


def test_help_cuts_no_command_s_summary_short(glucofmu):
    _, commands = glucofmu("--help")[1].split("Commands:")
    assert "..." not in commands
