import subprocess
import sys
from pathlib import Path

import pytest

RUN = Path(__file__).parents[2] / "benchmarks/run.py"


def benchmark(*options):
    return subprocess.run([sys.executable, RUN, *options], capture_output=True, text=True)


def test_a_row_gives_its_rate_and_its_ratio_to_the_yardstick():
    done = benchmark("--only", "score, 30 ", "--only", "start-up: --help", "--yardstick", "2,000")
    assert done.returncode == 0, done.stdout + done.stderr
    head, _, *lines = (line[2:-2].split(" | ") for line in done.stdout.splitlines())
    call, command = (dict(zip(head, cells, strict=True)) for cells in lines)
    cpu_s, rate, ratio = (
        float(call[name].replace(",", ""))
        for name in ("CPU s", "Patient-days per CPU s", "× yardstick")
    )
    # Each figure has three digits.
    assert rate == pytest.approx(30 / cpu_s, rel=0.011)
    assert ratio == pytest.approx(rate / 2000, rel=0.011)
    assert (command["Row"], command["× yardstick"]) == ("--help", "")
    assert float(command["CPU s"]) > 0
    assert float(call["Peak MB"]) > float(command["Peak MB"])


def test_a_text_that_no_row_holds_is_refused():
    done = benchmark("--only", "no such row")
    assert done.returncode == 2
    assert "--list" in done.stderr
