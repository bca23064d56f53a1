"""Each kind of mistake, and all that the user is told about it."""

import shlex
from pathlib import Path

import pytest

from motet.core.config import load_recipe
from motet.core.config.command_line import read_command_line
from motet.core.config.run_options import parse_options
from motet.utils.errors import InputError

RECIPE = """
    epochs: 3
    augment: true
    sizes: [1, 2]
    loader:
        batch_size: 8
    valid_loader: !ref <loader>
    wrapper: !new:textwrap.TextWrapper
        width: 10
    open: !new:types.SimpleNamespace
        width: 1
    parser: !new:configparser.ConfigParser
"""

FLAGS = {
    "--epohcs 2": "r.yaml:1: --epohcs is neither a key nor a run option. Did you mean '--epochs'?",
    "--test_onl": "r.yaml: --test_onl is neither a key nor a run option. "
    "Did you mean '--test_only'?",
    "--batch_size 2": "r.yaml:5: --batch_size is neither a key nor a run option. "
    "Did you mean '--loader.batch_size'?",
    "--zzz 1": "r.yaml: --zzz is neither a key nor a run option. See --help.",
    "--loader.num_wrkers 2": "r.yaml:4: --loader.num_wrkers: 'loader' has no key 'num_wrkers'. "
    "Did you mean 'num_workers'?",
    "--wrapper.widht 2": "r.yaml:7 (set by --wrapper.widht): textwrap.TextWrapper has no argument "
    "'widht'. Did you mean 'width'?",
    "--open.widht 2": "r.yaml:9 (set by --open.widht): types.SimpleNamespace has no argument "
    "'widht'. Did you mean 'width'?",
    "--epochs.x 2": "r.yaml:1: --epochs.x: 'epochs' has no key 'x'.",
    "--sizes.2 1": "r.yaml:3: --sizes.2: 'sizes' has no key '2'. "
    "Its items go by position, from 'sizes.0'.",
    "--valid_loader.batch_size 1": "r.yaml:6: --valid_loader.batch_size: 'valid_loader' only "
    "repeats another value. Set that one, or write this one out in the file.",
    "--epochs": "--epochs needs a value.",
    "--epochs 1,5": "--epochs takes a number such as 3, not '1,5'.",
    "--augment flase": "--augment takes true or false, not 'flase'.",
    "--sizes 3,4": "--sizes takes a list. Write it as --sizes '[3,4]'.",
    "-epochs 2": "A flag starts with two hyphens: write --epochs.",
    "epochs=2": "'epochs=2' belongs to no flag. "
    "Write '--key value', and quote a value with spaces.",
    "--precision bf61": "--precision must be one of fp32, bf16, fp16, not 'bf61'. "
    "Did you mean 'bf16'?",
    "--device gpu": "--device must be cpu, cuda, cuda:N or mps, not 'gpu'.",
    "--nproc 1.5": "--nproc must be a whole number, not '1.5'.",
    "--max_grad_norm nan": "--max_grad_norm must be a number, not 'nan'.",
    "--max_grad_norm -1": "--max_grad_norm must be at least 0, not -1 "
    "(clip gradients to this norm; 0 doesn't clip).",
    "--auto_mix_prec": "'auto_mix_prec' is a SpeechBrain option that Motet doesn't have. "
    "Use --precision fp16.",
}

FILES = {
    "size: 1\nb: !ref <szie>/x": "r.yaml:2: can't resolve <szie>: the recipe has no 'szie'. "
    "Did you mean 'size'?",
    "a: {size: 1}\nb: !ref <a[siz]>": "r.yaml:2: can't resolve <a[siz]>: 'a' has no 'siz'. "
    "Did you mean 'size'?",
    "a: {b: 1}\nc: !ref <a.b>": "r.yaml:2: <a.b> means an attribute. For a key: [b].",
    "a: 1\nb: !ref a": "r.yaml:2: a reference needs brackets: !ref <a>.",
    "a: 1\nb: !ref <a/x": "r.yaml:2: '<a/x' lacks a '<' or a '>'.",
    "a:\nb: !ref <a>/x": "r.yaml:2: <a> is null, so it can't be part of text or a sum.",
    "a: 0\nb: !ref 1 / <a>": "r.yaml:2: can't calculate 1 / <a>: division by zero.",
    "a: !ref <b>\nb: !ref x/<a>": "r.yaml:2: these references go in a circle: a -> b -> a.",
    "a:\n  b: !ref <a>": "r.yaml:2: these references go in a circle: a -> a.b -> a.",
    "a: &size 1\nb: *siz": "r.yaml:2: no anchor '&siz' stands above this alias. "
    "Did you mean 'size'?",
    "a: !PLACEHOLDER\nb:\n  c: !PLACEHOLDER": "r.yaml:1: 'a' needs a value. Pass --a VALUE.\n"
    "r.yaml:3: 'b.c' needs a value. Pass --b.c VALUE.",
    "a: 1\nb: 2\na: 3": "r.yaml:3: 'a' was already set at r.yaml:1. Keep one of them.",
    "a: 1\nb: !new:collections.Countr": "r.yaml:2: collections has no 'Countr'. "
    "Did you mean 'Counter'?",
    "a: !new:email.mesage.Message": "r.yaml:1: email has no 'mesage'. Did you mean 'message'?",
    "a: !new:colections.Counter": "r.yaml:1: can't find colections.Counter: "
    "there is no module 'colections'. Did you mean 'collections'?",
    "a: !new:math.sqrt [4]": "r.yaml:1: math.sqrt is not a class. "
    "To call a function, use '!apply:'.",
    "a: !nwe:a.B": "r.yaml:1: there is no tag '!nwe:'. Did you mean '!new:'?",
    "a: !new: a.B": "r.yaml:1: write the name right after '!new:', with no space.",
    "a: !new:builtins.int 3": "r.yaml:1: the arguments of !new:builtins.int go in a list "
    "or under it, by name.",
    "a: !name:textwrap.TextWrapper\n  width: 1\n  tabsiz: 2": "r.yaml:3: textwrap.TextWrapper "
    "has no argument 'tabsiz'. Did you mean 'tabsize'?",
    "a: !new:string.Template": "r.yaml:1: string.Template: "
    "missing a required argument: 'template'.",
    "a: !new:textwrap.TextWrapper\n  expand_tabs: no": "r.yaml:2: 'expand_tabs: no' is text, "
    "so it counts as true. Use false.",
    "a: !new:textwrap.TextWrapper\n  width: 1,5": "r.yaml:2: width is the text '1,5'. "
    "Write a number, with no quotes or comma.",
    "a: 1\nb: [!apply:math.factorial [-1]]": "r.yaml:2: math.factorial raised ValueError: "
    "factorial() not defined for negative values",
    "a: 1\n  b: 2": "r.yaml:2: bad YAML: mapping values are not allowed here. Check the "
    "indentation and the line above; quote text that holds ': '.\n    b: 2",
    "a: [1, 2\nb: 3\nc: 4": "r.yaml:1: bad YAML: expected ',' or ']', but got ':' while parsing "
    "a flow sequence. Is a quote or a bracket left open?\n    a: [1, 2",
    "a: 1\nb 2\nc: 3": "r.yaml:2: bad YAML: could not find expected ':' while scanning a simple "
    "key. A key needs a colon and a space after it.\n    b 2",
    "a:\n  b: 1\n\tc: 2": "r.yaml:3: bad YAML: found character '\\t' that cannot start any "
    "token. Indent with spaces only.\n    c: 2",
    "# nothing": "r.yaml:1: a recipe is made of 'key: value' lines, and this has none.",
    "a: 1\n---\nb: 2": "r.yaml:3: a second YAML document starts here. Remove the '---'.",
    "a: !include:rr.yaml": "r.yaml:1: there is no file rr.yaml to include. Did you mean 'r.yaml'?",
    "a: !include:r.yaml": "r.yaml:1: r.yaml includes itself, directly or through this file.",
    "a: 1\nmax_grad_nrom: 2": "r.yaml:2: 'max_grad_nrom' is not a run option, and nothing refers "
    "to it. Did you mean 'max_grad_norm'? If it is your own key, give it a less similar name.",
    "a: 1\ndebug: maybe": "r.yaml:2: debug must be true or false, not 'maybe'.",
    "jit: true": "r.yaml:1: 'jit' is a SpeechBrain option that Motet doesn't have. Use --compile.",
}


def message_of(*argv):
    with pytest.raises(InputError) as error:
        read_command_line(argv)[0].build()
    return str(error.value)


@pytest.mark.parametrize("flags", FLAGS)
def test_a_mistake_in_a_flag(write, flags):
    assert message_of(write(RECIPE), *shlex.split(flags)) == FLAGS[flags]


@pytest.mark.parametrize("text", FILES)
def test_a_mistake_in_the_file(write, text):
    assert message_of(write(text)) == FILES[text]


def test_a_key_near_an_option_is_fine_when_it_is_used(write):
    recipe, _ = read_command_line([write("devices: 2\nsize: !ref <devices>\nmax_batch_size: 1")])
    assert recipe.get("size") == 2


def test_lines_stay_right_after_overrides_and_includes(write):
    write("x: 1\n\ny: !new:math.nothing\n", "part.yaml")
    path = write("a:\n  - 1\n  - 2\nb: !include:part.yaml\nc: !new:math.nothing\n")
    assert message_of(path, "--a", "[]").startswith("r.yaml:5: ")
    assert message_of(path, "--a", "[]", "--c", "1").startswith("part.yaml:3: ")


def test_a_failing_constructor_or_import_is_named_with_its_line(write, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    write("class Model:\n    def __init__(self):\n        len(3)\n", "failing_model.py")
    write("import absent_library\n", "failing_import.py")
    assert message_of(write("a: 1\nb: !new:failing_model.Model")) == (
        "r.yaml:2: failing_model.Model raised TypeError: object of type 'int' has no len()\n"
        f"    at {tmp_path}/failing_model.py:3"
    )
    assert message_of(write("b: !new:failing_import.Model")) == (
        "r.yaml:1: importing failing_import.Model raised ModuleNotFoundError: "
        "No module named 'absent_library'"
    )


def test_nothing_is_built_if_a_later_line_is_wrong(write):
    message_of(write("a: !apply:os.mkdir [made]\nb: !new:math.nothing"))
    assert not Path("made").exists()


def test_a_missing_or_unreadable_recipe(write):
    write("a: 1", "train.yaml")
    assert message_of("trian.yaml") == (
        "Can't read the recipe trian.yaml: No such file or directory. Did you mean 'train.yaml'?"
    )
    assert message_of("--debug").startswith("Name a recipe")
    Path("old.yaml").write_bytes("a: Zoë\n".encode() + "b: café".encode("cp1252"))
    assert message_of("old.yaml").startswith("old.yaml, line 2 is not UTF-8")


def test_mistakes_from_python(write):
    with pytest.raises(InputError, match=r"no key 'batch_sise'. Did you mean 'batch_size'"):
        load_recipe(write(RECIPE), {"loader": {"batch_sise": 1}})
    with pytest.raises(InputError, match=r"no run option 'precison'. Did you mean 'precision'"):
        parse_options({"precison": "bf16"})
    with pytest.raises(InputError, match="grad_accumulation_factor must be a whole number"):
        parse_options({"grad_accumulation_factor": True})
