import functools
import json
import pickle
import subprocess
import sys
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import pytest
from hyperpyyaml import load_hyperpyyaml
from hypothesis import given
from hypothesis import strategies as st

from motet.core.config import load_recipe
from motet.core.config.document import Document
from motet.core.config.recipe import Recipe

EVERY_TAG = """
    # The run
    seed: 7
    __seeded: !apply:random.seed [!ref <seed>]
    drawn: !apply:random.random
    data_folder: !PLACEHOLDER  # the corpus
    output_folder: !ref results/ctc/<seed>
    log: !ref <output_folder>/log.txt
    lr: 2e-3
    big: 16_000
    flags: [True, false, null, yes, "007"]
    width: 144
    wider: !ref (<width> + 16) * 2
    heads: !ref <width> // 36
    hop: !ref <big> / 1000
    kernel: (3, 5)
    explicit: !tuple (1, 2)
    defaults: &defaults {a: 1, b: 2}
    merged:
        <<: *defaults
        b: !ref <defaults[a]>
    early: !ref <encoder>
    encoder: !new:types.SimpleNamespace
        size: !ref <width>
        activation: !name:math.tanh
        layers:
            - !new:collections.Counter
            - !new:fractions.Fraction [1, 3]
    twin: !copy <encoder>
    size: !ref <encoder.size>
    argument: !ref <encoder[size]>
    modules:
        encoder: !ref <encoder>
    optimizer: !name:builtins.dict
        lr: !ref <lr>
    pi: !name:math.pi
    library: !module:math
    largest: !applyref:max [3, !ref <heads>]
    ordered: !applyref:sorted
        _args: [[1, 3, 2]]
        _kwargs: {reverse: True}
    label: !ref top<largest>
    note: |
        two
        lines
    part: !include:parts/part.yaml
        size: !ref <width>
    from_part: !ref <part[double]>
"""
PART = """
    # A part
    size: 1
    double: !ref <size> * 2
    thing: !new:types.SimpleNamespace
        size: !ref <double>
    same: !ref <thing>
"""


@pytest.fixture
def every_tag(write):
    write(PART, "parts/part.yaml")
    return load_recipe(write(EVERY_TAG), {"data_folder": "corpus"})


def comparable(hparams):
    def plain(value):
        return (value.func, value.keywords) if isinstance(value, functools.partial) else value

    return {key: plain(value) for key, value in hparams.items()}


def test_a_recipe_means_what_it_means_to_hyperpyyaml(every_tag):
    with every_tag.path.open() as file:
        expected = load_hyperpyyaml(file, {"data_folder": "corpus"})
    built = every_tag.build()
    assert comparable(built) == comparable(expected)
    assert list(built) == list(expected)


def test_references_share_an_object_and_copies_do_not(every_tag):
    built = every_tag.build()
    assert built["modules"]["encoder"] is built["encoder"] is built["early"]
    assert built["part"]["same"] is built["part"]["thing"]
    assert built["twin"] is not built["encoder"]
    assert built["twin"].layers[0] is not built["encoder"].layers[0]
    assert every_tag.build()["encoder"] is built["encoder"]


def test_the_text_keeps_comments_and_loads_anywhere(every_tag, write):
    Path("parts/part.yaml").unlink()
    assert "data_folder: corpus  # the corpus\n" in every_tag.text
    assert "# The run\n" in every_tag.text
    assert "# A part\n" in every_tag.text
    again = load_recipe(write(every_tag.text, "elsewhere/run.yaml"))
    assert again.settings == every_tag.settings
    assert comparable(load_hyperpyyaml(again.text)) == comparable(every_tag.build())


def test_settings_are_flat_json_and_list_an_object_once(write):
    recipe = load_recipe(
        write("""
            size: 4
            limit: .inf
            shape: (1, 2)
            modules: {encoder: !ref <encoder>, output: !new:no.Such [!ref <size>]}
            encoder: !new:not.Imported
                size: !ref <size> * 2
        """)
    )
    assert json.loads(json.dumps(recipe.settings, allow_nan=False)) == {
        "size": 4,
        "limit": "inf",
        "shape": [1, 2],
        "modules.encoder": "<encoder>",
        "modules.output": "no.Such",
        "modules.output.0": 4,
        "encoder": "not.Imported",
        "encoder.size": 8,
    }


def test_a_subset_holds_what_it_needs_and_no_more(every_tag):
    subset = every_tag.subset(["modules", "early", "kernel"])
    built = subset.build()
    assert list(built) == ["modules", "early", "kernel"]
    assert built["modules"]["encoder"] is built["early"]
    assert (built["early"].size, built["kernel"]) == (144, (3, 5))
    assert "corpus" not in subset.text


def test_nothing_runs_until_it_is_needed_and_applyref_runs_once(write):
    recipe = load_recipe(
        write("""
            made: !applyref:tempfile.mkdtemp {dir: ., prefix: made}
            output_folder: !ref <made>/run
            seed: 1
            built: !apply:os.mkdir [built]
        """)
    )
    assert (recipe.get("seed"), recipe.get("absent", 5)) == (1, 5)
    assert [path.name for path in Path().iterdir()] == ["r.yaml"]
    folder = recipe.get("output_folder")
    assert not Path("built").exists()
    assert recipe.with_overrides({"seed": 2}).build()["output_folder"] == folder
    assert len(list(Path().glob("made*"))) == 1


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("output_folder: !ref <seed>/<run>", "1234/2"),
        ("run_name: !ref <seed>-<run>", "1234-2"),
        ("tag: !ref <seed>_<run>", "1234_2"),
        ("ratio: !ref <seed>/<run>", 617),
        ("minus: !ref -<run>", -2),
        ("square: !ref <below> ** 2", 9),
        ("product: !ref <run> * -1.5", -3),
        ("small: !ref <run> * -1e-3", -0.002),
        ("twice: !ref <run> * -<below>", 6),
        ("power: !ref <run> * -3 ** 2", -18),
        ("ceiling: !ref -(-<seed> // 100)", 13),
        ("joined: !ref <blank>-<run>", "<b>-2"),
        ("pair: !ref (<run>, <below>)", (2, -3)),
        ("betas: (1e-3, 2)", (0.001, 2)),
        ("nested: ((1, 2), (3, 'a)'))", ((1, 2), (3, "a)"))),
        ("quoted: '(1, 2)'", "(1, 2)"),
        ("item: !ref <list[1]>", 6),
        ("token: !ref <blank>", "<b>"),
        ("typed: [!!str 1, !!float 1]", ["1", 1.0]),
        ("day: 2024-01-02", "2024-01-02"),
    ],
)
def test_values(write, line, expected):
    path = write(f"seed: 1234\nrun: 2\nbelow: -3\nlist: [5, 6]\nblank: <b>\n{line}\n")
    assert load_recipe(path).build()[line.partition(":")[0]] == expected


def test_an_override_can_change_the_class(write):
    path = write("a: !new:types.SimpleNamespace\n  x: 1\n# kept\nb: !ref <a>\n")
    recipe = load_recipe(path, {"a": "!new:fractions.Fraction [1, 2]"})
    assert recipe.build() == {"a": Fraction(1, 2), "b": Fraction(1, 2)}
    assert "# kept" in recipe.text


def test_aliases_follow_an_overridden_anchor(write):
    path = write("a: &size 1\nb: *size\nc: [*size, 3]\nd: *size\n")
    assert load_recipe(path, {"a": 2, "d": 4}).build() == {"a": 2, "b": 2, "c": [2, 3], "d": 4}


def test_overrides_reach_every_shape_of_yaml(write):
    path = write("""
        empty:
        # between
        bare: !new:types.SimpleNamespace
        base: &base {x: 1, y: 2,}
        child:
            <<: *base
        items:
            - !new:types.SimpleNamespace
              a: 1
            - k: 1
              batch_size: 2
            -
        alias: !ref <bare>
        last: >
            folded
    """)
    overrides = {
        "empty": Path("a b"),
        "alias.new": (1, 2),
        "base": {"y": 5},
        "child.x": 3,
        "items.0.b": None,
        "items.1.shuffle": True,
        "items.2": [1],
        "seed": 3,
    }
    bare = SimpleNamespace(new=(1, 2))
    assert load_recipe(path, overrides).build() == {
        "empty": "a b",
        "bare": bare,
        "base": {"x": 1, "y": 5},
        "child": {"x": 3, "y": 5},
        "items": [SimpleNamespace(a=1, b=None), {"k": 1, "batch_size": 2, "shuffle": True}, [1]],
        "alias": bare,
        "last": "folded\n",
        "seed": 3,
    }


def test_includes_nest_and_keep_their_own_anchors(write):
    write("---\nx: &n 1\ny: *n\nz: !ref <x> + 1\n", "sub/leaf.yaml")
    write("leaf: !include:leaf.yaml\n  x: !ref <top>\ntop: !PLACEHOLDER\n", "sub/branch.yaml")
    path = write("""
        n: &n 9
        a: !include:sub/branch.yaml
            top: *n
        b: [!include:sub/leaf.yaml {x: 3}]
        c: *n
    """)
    assert load_recipe(path, {"a.leaf.z": 0}).build() == {
        "n": 9,
        "a": {"leaf": {"x": 9, "y": 9, "z": 0}, "top": 9},
        "b": [{"x": 3, "y": 3, "z": 4}],
        "c": 9,
    }


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@given(st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3), max_leaves=4))
def test_any_value_survives_being_written_into_the_text(value):
    recipe = Recipe(Document.from_text("a: {b: 0}  # note\nc: 1\n", "r"), Path("r"))
    assert recipe.with_overrides({"a.b": value, "c": value}).build() == {
        "a": {"b": value},
        "c": value,
    }


PLAIN = 'name: "Zoë"  # who\nloader:\n    size: 2\n    keys:\n        - a\n'


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("utf-16-be"),
        PLAIN.encode("utf-32"),
        PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.replace("\n", "\r").encode(),
        PLAIN.replace("    ", "\t").replace(": ", ":\t").replace("  #", "\t#").encode(),
        PLAIN.replace(" ", "\xa0").encode(),
        PLAIN.replace('"Zoë"', "“Zoë”").encode(),
        f"```yaml\n{PLAIN}```\n".encode(),
        PLAIN.rstrip().encode(),
        f"---\n{PLAIN}...\n".encode(),
        ("# café\n" + PLAIN).encode("cp1252"),
    ],
)
def test_files_as_editors_save_them(tmp_path, content):
    (tmp_path / "r.yaml").write_bytes(content)
    recipe = load_recipe(tmp_path / "r.yaml", {"seed": 1})
    assert recipe.build() == {"name": "Zoë", "loader": {"size": 2, "keys": ["a"]}, "seed": 1}


@pytest.mark.parametrize("text", ["«»", "“”", "‘’", "«»„“", "“”‘’", "«a» or «b»", "“a”, “b”"])
def test_quotation_marks_that_enclose_no_one_text_are_text(write, text):
    assert load_recipe(write(f"strip: {text}\nword: “it’s”")).build() == {
        "strip": text,
        "word": "it’s",
    }


def test_a_built_recipe_pickles_without_its_objects(write):
    recipe = load_recipe(write("lock: !apply:threading.RLock\n"))
    recipe.build()
    assert pickle.loads(pickle.dumps(recipe)).text == recipe.text


def test_reading_a_recipe_does_not_import_torch(write):
    path = write("model: !new:torch.nn.Linear [1, 2]\n")
    script = (
        "import sys; from motet.core.config.command_line import read_command_line; "
        f"read_command_line([{path!r}])[0].settings; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
