"""A program that worked with one release works with every later one."""

import pytest

from tests.surface import broken, covers_flag, covers_keys, covers_signature, listed, surface


@pytest.fixture(scope="module")
def today():
    return surface()


def test_all_that_was_released_is_still_accepted(today):
    assert broken(listed(), today) == []


def test_all_that_is_public_is_listed(today):
    assert sorted(today - listed()) == [], "Run `python -m tests.surface`."


def test_what_the_code_lacks_is_reported(today):
    lost = {
        "motet.core.Gone",
        "motet.core.gone.Thing.method(x)",
        "motet.core.Brain.gone",
        "motet.core.Stage.GONE",
        "motet.core.Brain.fit_batch(batch, gone)",
        "motet gone",
        "motet score --gone",
        "templates/asr/train.yaml: gone, lr",
    }
    kept = {"motet.core.Brain.state", "motet.core.Brain.update(loss)", "motet report -o"}
    assert broken(lost | kept, today) == sorted(lost)


@pytest.mark.parametrize(
    ("covers", "old", "wider", "narrower"),
    [
        (covers_signature, "(a)", "(a, b=1)", "(a, b)"),
        (covers_signature, "(a)", "(a=1, *, b=1)", "(a, *, b)"),
        (covers_signature, "(a)", "(a, **more)", "(b)"),
        (covers_signature, "(a)", "(a, *more)", "(a, /)"),
        (covers_signature, "(a, b=1)", "(a, b=1, c=2)", "(a, c=2, b=1)"),
        (covers_signature, "(a=1)", "(a=None)", "(a=2)"),
        (covers_signature, "(*, a=1)", "(a=1)", "(*, a)"),
        (covers_signature, "(*all)", "(*all, a=1)", "(a=1, *all)"),
        (covers_signature, "(**all)", "(a=1, **all)", "(a=1)"),
        (covers_flag, "motet x -o --out", "motet x -o --out --output", "motet x --out"),
        (covers_flag, "motet x --as a|b", "motet x --as a|c|b", "motet x --as a|c"),
        (covers_flag, "motet x --as a|b", "motet x --as", "motet y --as a|b"),
        (covers_flag, "motet x --as", "motet x -a --as", "motet x --as a|b"),
        (covers_keys, "a.yaml: x, z", "a.yaml: x, y, z", "a.yaml: x, y"),
        (covers_keys, "a.yaml: x", "a.yaml: w, x", "b.yaml: x"),
    ],
)
def test_a_line_may_widen_but_not_narrow(covers, old, wider, narrower):
    assert covers(wider, old)
    assert not covers(narrower, old)
