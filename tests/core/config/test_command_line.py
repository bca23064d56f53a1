import shlex
from pathlib import Path

import pytest

from motet.core.config.command_line import read_command_line
from motet.core.config.run_options import options_in, parse_options
from motet.core.options import RunOptions

RECIPE = """
    # How fast it learns
    lr: 0.1  # at the peak
    data_folder: corpus
    title: plain
    test: false
    anything: null
    sizes: [1, 2]
    precision: bf16
    max_grad_norm: !ref <lr> * <lr> * 4
    loader:
        batch_size: 8  # utterances
    wrapper: !new:textwrap.TextWrapper
        width: 10
"""


@pytest.fixture
def read(write):
    write(RECIPE)
    return lambda line, default=None: read_command_line(shlex.split(line), default)


@pytest.mark.parametrize(
    ("flags", "key", "expected"),
    [
        ("--lr 1e-3", "lr", 0.001),
        ("--lr=-2", "lr", -2),
        ("--lr -1e-3", "lr", -0.001),
        ("--lr 1x --lr 3", "lr", 3),
        ("--title a=b/c", "title", "a=b/c"),
        ("--title=a=b", "title", "a=b"),
        ("--title 'a #b'", "title", "a #b"),
        ("--title 'a: b'", "title", "a: b"),
        ("--title '*.wav'", "title", "*.wav"),
        ("--title '[laugh]'", "title", "[laugh]"),
        ("--title '!wow'", "title", "!wow"),
        ("--title ''", "title", ""),
        ("--title \"'12'\"", "title", "12"),
        ("--title '!ref <lr>/x'", "title", "0.1/x"),
        ("--anything '{data}/x'", "anything", "{data}/x"),
        ("--anything '{a: 1}'", "anything.a", 1),
        ("--anything '(3, 1e-3)'", "anything", [3, 0.001]),
        ("--data_folder 007", "data_folder", "007"),
        (r"--data_folder 'C:\new\(x)'", "data_folder", r"C:\new\(x)"),
        ("--data_folder=~/x", "data_folder", str(Path.home() / "x")),
        ("--sizes '[3]'", "sizes", [3]),
        ("--sizes None", "sizes", None),
        ("--sizes.1 5", "sizes", [1, 5]),
        ("--test", "test", True),
        ("--test yes", "test", True),
        ("--loader.num_workers 2", "loader.num_workers", 2),
        ("--loader '{shuffle: true}'", "loader.batch_size", 8),
        ("--seed 5", "seed", 5),
        ("--output_folder out", "output_folder", "out"),
    ],
)
def test_a_flag_sets_a_key(read, flags, key, expected):
    for line in (f"r.yaml {flags}", f"{flags} r.yaml"):
        recipe, options = read(line)
        assert recipe.settings[key] == expected
        assert not options.test_only


def test_a_flag_may_add_and_drop_named_sets(read, write):
    write("test_data: {clean: a.csv, other: b.csv}\n", "sets.yaml")
    recipe, _ = read("sets.yaml --test_data '{noisy: c.csv}' --test_data.other null")
    assert recipe.build()["test_data"] == {"clean": "a.csv", "other": None, "noisy": "c.csv"}
    assert read("sets.yaml --test_data c.csv")[0].get("test_data") == "c.csv"


def test_a_flag_may_set_an_argument_that_only_the_class_knows(read):
    recipe, _ = read("r.yaml --wrapper.tabsize 2 --wrapper.fix_sentence_endings")
    wrapper = recipe.build()["wrapper"]
    assert (wrapper.width, wrapper.tabsize, wrapper.fix_sentence_endings) == (10, 2, True)


def test_options_come_from_the_recipe_and_flags_beat_it(read):
    assert read("r.yaml")[1] == RunOptions(precision="bf16", max_grad_norm=0.1 * 0.1 * 4)
    recipe, options = read(
        "--debug r.yaml --precision fp16 --lr 2 --compile False --nproc=2 --local-rank=1 "
        "--ckpt_interval_steps 1e3 --device cuda:1 --init_from 12"
    )
    assert options == RunOptions(
        debug=True,
        precision="fp16",
        max_grad_norm=16,
        nproc=2,
        ckpt_interval_steps=1000,
        device="cuda:1",
        init_from="12",
    )
    assert recipe.get("precision") == "fp16"


def test_the_path_is_optional_where_there_is_a_default(read, write):
    write("lr: 9\n", "other.yaml")
    assert read("--test", Path("r.yaml"))[0].get("lr") == 0.1
    assert read("--title other.yaml", Path("r.yaml"))[0].get("title") == "other.yaml"
    assert read("other.yaml", Path("r.yaml"))[0].get("lr") == 9


def test_help_lists_keys_values_and_comments(write, capsys):
    path = write(RECIPE + "    corpus: !PLACEHOLDER  # as shipped\n")
    with pytest.raises(SystemExit) as stop:
        read_command_line([path, "--help"])
    assert stop.value.code == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[lines.index("# How fast it learns") + 1] == "--lr 0.1 at the peak"
    assert "--loader.batch_size 8 utterances" in lines
    assert "--wrapper !new:textwrap.TextWrapper" in lines
    assert "--corpus (required) as shipped" in lines
    assert any(line.startswith("--precision fp32") and "bf16" in line for line in lines)


def test_options_from_a_dict():
    given = {"debug": "yes", "max_grad_norm": 1, "device": None, "init_from": Path("run")}
    options = parse_options(given)
    assert options == RunOptions(debug=True, max_grad_norm=1.0, init_from="run")
    assert parse_options(options) == options
    assert parse_options(None) == RunOptions()


@pytest.mark.parametrize(
    ("yaml", "flags", "option", "key"),
    [
        ("encoding: cp1251", [], "cp1251", "cp1251"),
        ("encoding: 8\nencodings: 2", ["--encoding", "16"], None, 16),
        ("encoding: !new:dict {size: 3}", [], None, {"size": 3}),
    ],
)
def test_a_recipe_may_have_its_own_key_with_a_newer_options_name(write, yaml, flags, option, key):
    recipe, options = read_command_line([write(yaml), *flags])
    hparams = recipe.build()
    assert (options.encoding, hparams["encoding"]) == (option, key)
    assert parse_options(options_in(hparams)).encoding == option


def test_a_misspelt_newer_option_gets_a_warning(write, caplog):
    read_command_line([str(write("ema_decy: 0.9"))], None)
    assert "Did you mean 'ema_decay'?" in caplog.text
