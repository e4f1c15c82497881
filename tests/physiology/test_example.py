from pathlib import Path

import pytest

from tests.physiology.bench import glucose, meal

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "my_patient.mo")


def test_the_example_patients_slow_stomach_delays_a_meal():
    usual, slow = glucose(EXAMPLE, 45, {"gastroparesis": [0, 0.5]}, carbs=meal(50)).T

    assert slow[0] == pytest.approx(120)
    assert 120 < slow[-1] < usual[-1] - 10
