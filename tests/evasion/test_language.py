import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sage_bench as sb
from sage_bench.threats.constraints.compiled import CompiledConstraints
from sage_bench.threats.formulas.language import parse
from sage_bench.threats.formulas.values import read, value

FRAME = pd.DataFrame(
    {
        "a": [0.0, 1, 4, np.nan],
        "tcp.len": [0, 3, 2, 1],
        "Flow Bytes/s": [0.0, 3.02, 0.5, np.inf],
        "class": ["tcp", "udp", "it's", None],
    }
)


def holds(text):
    rules = CompiledConstraints.of(sb.Constraints(relations=[text]), FRAME)
    rows = read(rules.leaves, FRAME)
    return value(rules.relations[text], rows, rows).expand(4).int().tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a < tcp.len", [0, 1, 0, 0]),
        ("0 < a <= 2 * 2 ** 2 - 4", [0, 1, 1, 0]),
        ("-a ** 2 == -16", [0, 0, 1, 0]),
        ("a == 0 implies TCP_LEN > 0", [0, 1, 1, 1]),
        ("a == 0 implies (tcp.len == 0)", [1, 1, 1, 1]),
        ("tcp.len / a == `Flow Bytes/s`", [1, 0, 1, 0]),
        ("tcp.len / a == `Flow Bytes/s` within 1%", [1, 1, 1, 0]),
        ("tcp.len >= `Flow Bytes/s` within 0.01", [1, 0, 1, 0]),
        ('class in ("tcp", "it\'s") and not a > 3', [1, 0, 0, 0]),
        ("class != 'tcp' or tcp.len not in (0, 1)", [0, 1, 1, 1]),
        ("(a if class == 'udp' else 7) == max(round(0.5), floor(sqrt(abs(-3))))", [0, 1, 0, 0]),
        ("old(a) <= 1e0", [1, 1, 0, 0]),
    ],
)
def test_a_relation_means_what_it_says(text, expected):
    assert holds(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').getcwd() == 1", "no function '__import__'"),
        ("a = 1", "Write =="),
        ("a + 1", "a number where a condition"),
        ("(a < 1) + 1 > 0", "a condition where a number"),
        ("Flow Bytes/s > 0", "backticks"),
        ("[a for a in a]", "no meaning"),
        ("flor(a) > 0", "Did you mean 'floor'"),
        ("min(a) > 0", "min takes 2"),
        ("a > 1e999", "too large"),
        ("a > 0 implies a > 1 implies a > 2", "once"),
        ("-" * 60 + "a > 0", "nested deeper"),
        ("(" * 900 + "a" + ")" * 900 + " > 0", "not well formed"),
        ("a + " * 600 + "a > 0", "longer than"),
        ("0 < (1 if " * 14 + "a > 0" + " else 0) < 2" * 14, "operations"),
    ],
)
def test_bad_text_is_refused_by_name(text, message):
    with pytest.raises(sb.InputError, match=f"suite: relation .*{message}"):
        sb.Constraints.parse({"relations": [text]}, "suite")


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"relations": ["tcp.lem > 0"]}, "Did you mean 'tcp.len'"),
        ({"relations": ["class > 0"]}, "holds categories"),
        ({"relations": ["a == 'x'"]}, "holds numbers"),
        ({"relations": ["class == 'TCP'"]}, "Did you mean 'tcp'"),
        ({"controlled": {"class": {}}}, "holds categories"),
        ({"controlled": {"a": {"budget": ["20%"]}}}, "one entry for each"),
        ({"controlled": {"a": {"budget": [-1, 2]}}}, "greater than or equal to 0"),
        ({"controlled": {"a": {"budget": ["-5%", "any"]}}}, "no meaning"),
        ({"controlled": {"a": {}}, "derived": {"a": "1"}}, "both controlled and derived"),
        ({"derived": {"a": "tcp.len", "tcp.len": "a"}}, "circle"),
        ({"controlled": {"a": {"gorw": True}}}, "Did you mean 'grow'"),
        ({"controlled": {"a": 3}}, "controlled 'a'"),
        ({"ranges": {"a": [2, 1]}}, "least value first"),
        ({"levels": ["x", "x"]}, "name of its own"),
    ],
)
def test_a_declaration_must_fit_its_table(stated, message):
    with pytest.raises(sb.InputError, match=message):
        sb.check_constraints(sb.Constraints.parse(stated, "suite"), FRAME)


WORDS = "a tcp.len class 'tcp' 0 1.5 ( ) , + - * / ** < >= == != in not and or if else"
PIECES = [
    *WORDS.split(),
    "implies",
    "within",
    "1%",
    "min(",
    "old(",
    "`",
    "\n",
    "\0",
    "=",
    "_0",
    "is",
]
TEXTS = st.text(max_size=30) | st.lists(st.sampled_from(PIECES), max_size=12).map(" ".join)


@settings(max_examples=600)
@given(TEXTS, st.booleans())
def test_any_text_is_a_tree_or_one_message(text, condition):
    with contextlib.suppress(sb.InputError):
        parse(text, condition)
        assert len(holds(text if condition else f"({text}) > 0")) == 4


def join(parts):
    return st.tuples(parts, st.sampled_from("+-*"), parts).map(lambda p: f"({' '.join(p)})")


@given(st.recursive(st.sampled_from(["a", "2", "0.5", "-a", "abs(a - 3)"]), join))
def test_arithmetic_agrees_with_pandas(text):
    rows = {
        "a": read(
            CompiledConstraints.of(sb.Constraints(ranges={"a": (0, 1)}), FRAME).leaves, FRAME
        )["a"]
    }
    ours = value(parse(text, condition=False), rows, rows)
    np.testing.assert_allclose(ours, FRAME[["a"]].eval(text, engine="python"))
