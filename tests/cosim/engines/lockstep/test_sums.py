import pytest
from hypothesis import given

from cosim.engines.lockstep.sums import collect_terms
from cosim.equations.expression import in_order
from cosim.equations.interpreter import parse
from tests.cosim.equations.test_parser import arithmetic, value


def collected(*texts, late="x"):
    return collect_terms([parse(text) for text in texts], ["x", "y"], [late])


def work(tree):
    """Return the operations that are left to do at each step."""
    return sorted(n.operation for n in in_order([tree]) if n.arguments and n.names & {"x", "y"})


@given(arithmetic, arithmetic)
def test_collecting_terms_keeps_the_values_of_trees_that_share_parts(one, other):
    texts = one, f"a * ({one}) - ({other}) / b", f"sqrt(abs({other})) - ({one}) * y"
    for text, tree in zip(texts, collected(*texts), strict=True):
        assert value(tree) == pytest.approx(value(parse(text)), 1e-9, 1e-9)


def test_each_term_is_left_with_one_multiplication():
    (tree,) = collected("(a * x - b * (x - y) - 3.0 * y) / a")
    assert work(tree) == ["add", "multiply", "multiply"]


def test_a_difference_of_equal_states_stays_exactly_zero():
    (tree,) = collected("(a * x - a * y) / 3.0")
    assert work(tree) == ["multiply", "subtract"]


@pytest.mark.parametrize(
    "text", ["sqrt(a * (x - b))", "if a * (x - b) > 0.0 then x else y", "y / (a * (x - b))"]
)
def test_what_could_cross_zero_by_rounding_is_left_as_it_is(text):
    assert parse("a * (x - b)") in in_order(collected(text))
