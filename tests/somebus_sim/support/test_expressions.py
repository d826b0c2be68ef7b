import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from somebus_sim import InputError
from somebus_sim.support.errors import simplified
from somebus_sim.support.expressions import Vocabulary, read_expression
from somebus_sim.support.numbers.quantities import ColumnUnit

VALUES = {
    "a": 6.0,
    "b": 2.0,
    "a_b": 100.0,
    "link-width": 8.0,
    "Delay, ns": 3.0,
    "mean_wait": 5.0,
    "kind": "fat-tree",
}
WORDS = Vocabulary(
    VALUES,
    {"kind": ["fat-tree", "ring"]},
    {"b": ColumnUnit("kB")},
    lambda name: {simplified(n): n for n in VALUES}.get(simplified(name)),
)


def value(text):
    return read_expression(text, WORDS, is_condition=False).values(VALUES.get)


def holds(text):
    return read_expression(text, WORDS, is_condition=True).excess(VALUES.get) == 0


def test_arithmetic():
    expected = {
        "a-b": 4,
        "-a^2": -36,
        "a/b*2": 6,
        "link-width-a": 2,
        "`Delay, ns` * 2": 6,
        "Delay, ns": 3,
    }
    expected |= {
        "Mean Wait + 1": 6,
        "mean-wait": 5,
        "A_B": 100,
        "min(a, b, 1e1) + log2(b)": 3,
        "50% * a": 3,
    }
    assert {text: value(text) for text in expected} == expected


def test_conditions():
    true = [
        "b<a<=6",
        "a≥6 and not b>2",
        "a=7 or b==2",
        "kind=Fat-Tree & a>1",
        "(kind != 'ring')",
        "b<1MB",
    ]
    false = ["a<6", "-a>-3", "kind==ring or b<1000B", "a/0<1", "log(-a)>0"]
    assert [text for text in true + false if holds(text)] == true


@pytest.mark.parametrize(
    "text",
    [
        "a",
        "a<",
        "a.real<1",
        "open(a)<1",
        "a<1<kind",
        "kind<3",
        "kind=mesh",
        "[a]<1",
        "1<2",
        "a<3ns",
        "a+b<3MB",
        "a in b",
        "sqrt()<a",
        "a<" + "9" * 2100,
    ],
)
def test_anything_else_is_refused(text):
    with pytest.raises(InputError):
        holds(text)


TERMS = st.recursive(
    st.sampled_from(["a", "b", "2.0", "0.5"]),
    lambda inner: (
        st.builds("({}{}{})".format, inner, st.sampled_from("+-*"), inner) | inner.map("-{}".format)
    ),
    max_leaves=8,
)


@given(TERMS)
def test_it_agrees_with_python(term):
    assert np.isclose(value(f"a+{term}"), eval(f"a+{term}", dict(VALUES)))
