"""A formula's values stay inside its interval."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sage_bench.threats.formulas.intervals import Interval, interval
from sage_bench.threats.formulas.language import parse
from sage_bench.threats.formulas.values import value

ROWS, POINTS = 200, 12
LEAVES = st.sampled_from(["a", "b", "c", "old(a)", "0", "1", "2", "3", "0.5", "(-1)", "(-2)"])


def _longer(parts):
    def written(*forms):
        return st.builds(str.format, st.sampled_from(forms), *[parts] * 4)

    return st.one_of(
        written(*(f"({{}} {sign} {{}})" for sign in ("+", "-", "*", "/", "**"))),
        written(*(f"{name}({{}})" for name in ("abs", "sqrt", "log", "floor", "ceil", "round"))),
        written("min({}, {})", "max({}, {})", "({} ** 2)"),
        written(*(f"({{}} if {{}} {sign} {{}} else {{}})" for sign in ("<", ">=", "==", "!="))),
        written("({} if {} < 1 and not {} > 0 else {})", "({} if {} <= 0 or {} == 1 else {})"),
    )


def _inputs(generator):
    """Edges that are often equal, whole, zero or unlimited, and points on and between them."""

    def pick(choices, *shape):
        return torch.tensor(choices).double()[
            torch.randint(len(choices), shape, generator=generator)
        ]

    low = pick([-3, -1, -0.5, 0, 0, 0.25, 1, 2], ROWS)
    width = pick([0, 0, 0.5, 1, 2, 6], ROWS)
    points = low + width * pick([0, 0, 0.125, 0.25, 0.5, 0.75, 1, 1], POINTS, ROWS)
    below, above = (pick([0, 0, 0, 0, torch.inf], ROWS) for _ in range(2))
    return Interval(low - below, low + width + above), points


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.recursive(LEAVES, _longer, max_leaves=10), st.integers(0, 1000))
def test_values_stay_inside(text, seed):
    generator = torch.Generator().manual_seed(seed)
    drawn = {name: _inputs(generator) for name in "abc"}
    new = {name: points for name, (_, points) in drawn.items()}
    old = {name: points[0] for name, points in new.items()}
    formula = parse(text, condition=False)
    low, high = interval(formula, {name: edges for name, (edges, _) in drawn.items()}, old)
    defined = torch.ones(POINTS, ROWS, dtype=torch.bool)
    for node in formula.walk():
        defined &= value(node, new, old).isfinite()
    found = value(formula, new, old)
    slack = 1e-12 * found.abs()
    assert ((low <= found + slack) & (found - slack <= high) | ~defined).all()


def test_a_formula_of_exact_inputs_has_no_width():
    a = torch.tensor([0.0, 2.0, -3.0], dtype=torch.float64)
    formula = parse("(a ** 2 - 1 / a if a != 2 else abs(a)) * floor(a)", condition=False)
    low, high = interval(formula, {"a": Interval(a, a)}, {"a": a})
    assert low.tolist() == high.tolist() == value(formula, {"a": a}, {"a": a}).tolist()
