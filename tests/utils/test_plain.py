import json
import math
from collections import Counter, OrderedDict, defaultdict, deque
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from motet.utils import plain
from motet.utils.errors import InputError

KEYS = st.integers() | st.text(max_size=3) | st.sampled_from(["$tuple", "$float", None, (1, 2)])
VALUES = st.recursive(
    KEYS | st.booleans() | st.floats() | st.binary(max_size=4),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=10,
)


def round_trip(value):
    return plain.decode(json.loads(json.dumps(plain.encode(value, "value"), allow_nan=False)))


@given(VALUES)
def test_nothing_is_lost(value):
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        Counter({10: 1}),
        OrderedDict(b=1, a=-math.inf),
        defaultdict(list, a=[1]),
        deque([1, 2], maxlen=3),
        {frozenset({1})},
        Fraction(1, 3),
        Path("a/b"),
        1 - 2j,
    ],
    ids=repr,
)
def test_types_come_back(value):
    assert repr(round_trip(value)) == repr(value)


def test_an_unknown_type_is_refused_with_its_place():
    with pytest.raises(InputError, match="state/a/1 is a range"):
        plain.encode({"a": [0, range(2)]}, "state")
