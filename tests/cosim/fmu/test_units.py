import pytest
from hypothesis import given
from hypothesis import strategies as st

from cosim.errors import InputError
from cosim.fmu.units import GLUCAGON, GLUCOSE, INSULIN, conversion

INSULIN_RATES = st.builds(
    "{}/{}".format,
    st.sampled_from(["U", "mU", "µU", "IU", "pmol", "nmol", "mg", "g"]),
    st.sampled_from(["s", "min", "h", "day"]),
)


@pytest.mark.parametrize(
    ("source", "target", "substance", "expected"),
    [
        ("mmol/L", "mg/dL", GLUCOSE, 18.016),
        ("mM", "mg/dl", GLUCOSE, 18.016),
        ("mol/m3", "mmol/l", GLUCOSE, 1),
        ("kg.m-3", "mg/dL", GLUCOSE, 100),
        ("g/min", "mmol/h", GLUCOSE, 60_000 / 180.16),
        ("g/min", "kg/s", GLUCOSE, 1 / 60_000),
        ("U/min", "pmol/s", INSULIN, 100),
        ("U/min", "mU.min-1", INSULIN, 1000),
        ("U/min", " units per hour ", INSULIN, 60),
        ("U/min", "MU/MIN", INSULIN, 1000),
        ("µg/min", "mg/hr", GLUCAGON, 0.06),
        ("mg/(kg.min)", "mg/kg/h", None, 60),
        ("1", "%", None, 100),
        ("h", "s", None, 3600),
        ("degC", "degC", None, 1),
    ],
)
def test_known_conversions(source, target, substance, expected):
    assert conversion(source, target, substance) == pytest.approx(expected, rel=1e-12)


@given(INSULIN_RATES, INSULIN_RATES, INSULIN_RATES)
def test_a_detour_through_a_third_unit_changes_nothing(first, second, third):
    detour = conversion(first, second, INSULIN) * conversion(second, third, INSULIN)
    assert detour == pytest.approx(conversion(first, third, INSULIN), rel=1e-12)


@pytest.mark.parametrize("unit", ["U", "mU/L", "mU/kg/min", "U/m", "furlong", "", "U//min"])
def test_what_is_not_a_rate_of_insulin_is_refused(unit):
    with pytest.raises(InputError):
        conversion("U/min", unit, INSULIN)


def test_carbohydrate_has_no_units_of_activity():
    with pytest.raises(InputError, match="does not measure the same"):
        conversion("g/min", "U/min", GLUCOSE)


@given(st.text(max_size=12))
def test_any_text_converts_or_is_refused_cleanly(text):
    try:
        factor = conversion("mg/dL", text, GLUCOSE)
    except InputError:
        return
    assert factor > 0
