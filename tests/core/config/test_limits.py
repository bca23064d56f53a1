"""Small recipes that would take endless time or memory, and large ones that are fine."""

import pytest

from motet.core.config import load_recipe
from motet.utils.errors import InputError


def steps(first, following, count=40):
    """Keys of which each is made from the one before, whose name stands in place of @."""
    rest = (f"a{n + 1}: &a{n + 1} {following}".replace("@", f"a{n}") for n in range(count))
    return "\n".join([f"a0: &a0 {first}", *rest])


REFUSED = {
    "power": ("a: 7\nb: !ref <a> ** 8 ** 9 ** 9", "1,024 bits"),
    "squares": (steps("3", "!ref <@> * <@>"), "1,024 bits"),
    "literal": ("a: 0x" + "f" * 5000, "1,024 bits"),
    "long sum": ("a: 1\nb: !ref <a>" + " + 1" * 5000, "200 operators"),
    "minus signs": ("a: 1\nb: !ref " + "-" * 5000 + "<a>", "200 operators"),
    "lists": ("a: " + "[" * 3000 + "]" * 3000, "64 levels"),
    "items": ("a:\n" + "- " * 3000 + "1", "64 levels"),
    "tuples": ("a: " + "(" * 3000 + ")" * 3000, "64 levels"),
    "wrapped aliases": (steps("1", "[*@]", 200), "64 levels"),
    "wrapped references": (steps("1", "[!ref <@>]", 200), "64 levels"),
    "attributes": ("a: 1\nb: !ref <a" + ".real" * 3000 + ">", "64 levels"),
    "chain": ("".join(f"a{n}: !ref <a{n + 1}>\n" for n in range(400)) + "a400: 1", "128 steps"),
    "text": (steps("word", "!ref <@>/<@>/<@>"), "added characters"),
    "shared text": (steps("x" * 9000, "[*@, *@]"), "added characters"),
    "aliases": (steps("[1]", "[*@, *@, *@]"), "added values"),
    "merges": (steps("{k: 1}", "{<<: [*@, *@, *@]}"), "added values"),
    "references": (steps("[1]", "[!ref <@>, !ref <@>]"), "added values"),
    "copies": (steps("[1]", "[!copy <@>, !copy <@>]"), "added values"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_line_and_the_limit(write, name):
    text, limit = REFUSED[name]
    with pytest.raises(InputError, match=rf"^r.yaml:\d+: .* goes over the limit of .*{limit}\.$"):
        load_recipe(write(text)).build()


@pytest.mark.parametrize("value", ["\"'ab' * 10**10\"", "1 << 10**11", "\"'%9999999999d' % 1\""])
def test_only_numbers_are_calculated(write, value):
    built = load_recipe(write(f"a: {value}\nb: !ref <a> * 1")).build()
    assert built["b"] == built["a"] + " * 1"


@pytest.mark.parametrize(("keys", "files", "limit"), [("a", 100, "64 levels"), ("ab", 30, "256")])
def test_includes_are_limited(write, keys, files, limit):
    for number in range(files):
        write("".join(f"{key}: !include:{number + 1}.yaml\n" for key in keys), f"{number}.yaml")
    write("end: 1", f"{files}.yaml")
    with pytest.raises(InputError, match=f"goes over the limit of {limit}"):
        load_recipe("0.yaml")


def test_what_is_just_within_the_limits_works(write):
    chain = "".join(f"a{n}: !ref <a{n + 1}>\n" for n in range(60))
    recipe = load_recipe(
        write(
            f"{chain}a60: {'[' * 63}1{']' * 63}\n"
            "two: 2\nlarge: !ref <two> ** 1000 // 2 ** 999\nsmall: !ref <two> ** -2\n"
        )
    )
    built = recipe.build()
    assert (built["large"], built["small"]) == (2, 0.25)
    assert built["a0"] is built["a60"]
