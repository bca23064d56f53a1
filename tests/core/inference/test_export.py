import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from motet.core.config import load_recipe
from motet.core.inference import export_model, load_model
from motet.utils.errors import InputError, MotetError
from tests.core.inference.tones import say, tone_model

FORMAT_1 = Path(__file__).parent / "format_1"


def with_modules(folder, yaml):
    (folder / "own.yaml").write_text(yaml)
    recipe = load_recipe(folder / "own.yaml")
    return tone_model(folder) | {"recipe": recipe, "modules": recipe.build()["modules"]}


def test_a_stored_model_of_format_1_still_opens():
    model = load_model(FORMAT_1)
    assert model.transcribe(say("fa mi re do")[0]) == "fa mi re do"
    assert model.scores == {"test": {"WER": 0.0}}


def test_the_folder_holds_only_what_inference_needs(exported):
    assert (exported / "model.yaml").read_text() == (
        "features: !new:motet.core.nn.Fbank\n    n_mels: 16\n    normalize: false\n"
        "output: !new:motet.core.nn.Output\n    input_size: 16\n    size: 6\n"
    )
    names = ["README.md", "model.json", "model.safetensors", "model.yaml", "tokenizer.model"]
    assert sorted(path.name for path in exported.iterdir()) == names
    assert len({(exported / name).stat().st_mode for name in names}) == 1
    assert "| test WER | 0 |" in (exported / "README.md").read_text()


def test_shared_modules_tied_weights_and_computed_arguments(tmp_path):
    arguments = with_modules(
        tmp_path,
        """
        size: !apply:builtins.len [[!new:pathlib.Path [/corpus], 2, 3]]
        shared: !new:torch.nn.Linear [!ref <size>, 3]
        modules:
            first: !ref <shared>
            again: !new:torch.nn.Sequential [!ref <shared>, !new:torch.nn.BatchNorm1d [3]]
            tied: !new:torch.nn.Linear [!ref <shared.out_features>, 3]
            noise: !new:motet.core.nn.AddNoise [/corpus/noise]
            window: !new:torch.nn.Conv2d [1, 1, !tuple '(3, 1)']
        """,
    )
    modules = arguments["modules"]
    modules["tied"].weight = modules["first"].weight
    export_model(tmp_path / "model", **arguments)
    assert "corpus" not in (tmp_path / "model/model.yaml").read_text()
    assert "tied.weight" not in load_file(tmp_path / "model/model.safetensors")
    loaded = load_model(tmp_path / "model", device="cpu").modules
    assert loaded["again"][0] is loaded["first"]
    assert not loaded.training
    torch.testing.assert_close(loaded.state_dict(), nn.ModuleDict(modules).state_dict())


def test_a_users_own_class_travels_with_the_model_and_needs_trust(tmp_path, monkeypatch, caplog):
    code = "import torch\nclass Twice(torch.nn.Module):\n    def forward(self, x): return 2 * x\n"
    (tmp_path / "own_layers.py").write_text(code)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        arguments = with_modules(tmp_path, "modules: {twice: !new:own_layers.Twice }")
        export_model(tmp_path / "model", **arguments)
    del sys.modules["own_layers"]
    with pytest.raises(InputError, match="trust_code=True"):
        load_model(tmp_path / "model")
    assert "own_layers" not in sys.modules
    assert load_model(tmp_path / "model", trust_code=True).modules["twice"](3) == 6
    assert "trust_code=True" in (tmp_path / "model/README.md").read_text()

    other = shutil.copytree(tmp_path / "model", tmp_path / "other")
    load_model(other, trust_code=True)
    assert "already imported" not in caplog.text
    with (other / "own_layers.py").open("a") as file:
        file.write("\nTwice.forward = lambda self, x: 3 * x\n")
    load_model(other, trust_code=True)
    assert f"runs in place of {other / 'own_layers.py'}" in caplog.text


def test_a_failed_export_leaves_the_earlier_model(tmp_path):
    arguments = with_modules(tmp_path, "modules: {output: !new:torch.nn.Linear [2, 3]}")
    export_model(tmp_path / "out/model", **arguments, scores={"WER": torch.tensor(1.5)})
    export_model(tmp_path / "out/model", **arguments, scores={"WER": 2, "loss": float("nan")})
    arguments["modules"]["output"].bias = nn.Parameter(torch.zeros(4))
    with pytest.raises(MotetError, match=r"'output.bias' is built as \[3\] and was trained as"):
        export_model(tmp_path / "out/model", **arguments)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["model"]
    assert load_model(tmp_path / "out").scores == {"WER": 2, "loss": None}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"modules": {"output": nn.Linear(1, 1)}}, "'output': this Linear was not built by"),
        ({"chain": ["feature"]}, "no module 'feature'. Did you mean 'features'"),
        ({"assets": {}}, "lacks the asset 'tokenizer'"),
        ({"assets": {"tokenizer": "a path"}}, "must be a SentencePiece"),
        ({"task": "CTC"}, "Did you mean 'ctc'"),
    ],
)
def test_mistakes_in_the_call(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        export_model(tmp_path / "model", **tone_model(tmp_path) | change)


def test_a_folder_of_other_files_is_never_replaced(tmp_path):
    with pytest.raises(MotetError, match="exists and is not a model"):
        export_model(tmp_path, **tone_model(tmp_path))
    assert (tmp_path / "tones.yaml").exists()


@pytest.mark.parametrize(
    "value",
    [
        "!apply:os.mkdir [ran]",
        "!applyref:os.mkdir [ran]",
        "!!python/object/apply:os.mkdir [ran]",
        "(!apply:os.mkdir [ran])",
        "!tuple '(!apply:os.mkdir [ran])'",
        "!new:logging.FileHandler [ran]",
        "!new:torch.nn.Sequential [!new:logging.FileHandler [ran]]",
        "!new:planted.Layer",
        "!new:motet.planted.Layer",
        "!module:planted",
        "!include:planted.yaml",
        "!ref <features.__class__>",
        "!ref 9 ** <features[n_mels]>",
        "!copy <features>",
        "!name:torch.nn.init.ones_",
        "!new:torch.nn.DataParallel [!ref <features>]",
        "!new:motet.core.nn.chain.torch.nn.ReLU",
        "!new:motet.core.cli.__main__.main",
        "!new:motet.core.config.document.Path [ran]",
        "!new:motet.core.text.SentencePiece [ran, null, [a]]",
        "!new:motet.core.nn.AddNoise [planted.yaml]",
    ],
)
def test_an_untrusted_model_builds_only_known_modules(copied, monkeypatch, value):
    monkeypatch.chdir(copied)
    monkeypatch.syspath_prepend(copied)
    Path("motet").mkdir()
    for file in ("planted.py", "motet/planted.py"):
        Path(file).write_text("open('ran', 'w').close()")
    Path("planted.yaml").write_text("a: 1")
    with Path("model.yaml").open("a") as file:
        file.write(f"extra: {value}\n")
    with pytest.raises(InputError, match=r"model.yaml:7: the model .* trust_code=True"):
        load_model(".")
    assert not Path("ran").exists()


def test_an_untrusted_model_reads_nothing_outside_its_folder(copied, tmp_path):
    (copied / "tokenizer.model").rename(tmp_path / "outside")
    (copied / "tokenizer.model").symlink_to("../outside")
    with pytest.raises(InputError, match="leads out of the model's folder"):
        load_model(copied)
    assert load_model(copied, trust_code=True).transcribe(say("mi")[0]) == "mi"


def edit_description(**changes):
    def edit(path):
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return edit


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.json", edit_description(format=2), "has format 2.* Upgrade"),
        ("model.json", edit_description(chain=[["a"]]), "damaged: 'chain'"),
        ("model.json", edit_description(task="os.system"), "doesn't know the task"),
        ("model.json", edit_description(task="os:system"), "author.s own class"),
        ("model.json", edit_description(assets=["tokenizer", "../x"]), "asset named '../x'"),
        ("model.json", cut_short, "model.json is damaged"),
        ("model.json", Path.unlink, "not a Motet model"),
        ("model.safetensors", cut_short, "model.safetensors is damaged"),
        ("model.safetensors", Path.unlink, "has no model.safetensors"),
        ("model.yaml", lambda p: p.write_text(p.read_text().replace("6\n", "7\n")), "doesn't fit"),
        ("tokenizer.model", Path.unlink, "Can't read a tokenizer"),
    ],
)
def test_a_damaged_model_says_what_is_wrong(copied, name, damage, message):
    damage(copied / name)
    with pytest.raises(InputError, match=message):
        load_model(copied)


def test_what_is_not_a_model(tmp_path, exported):
    with pytest.raises(InputError, match="There is no model folder"):
        load_model(tmp_path / "absent")
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(InputError, match="Write one with: motet export"):
        load_model(tmp_path)
    with pytest.raises(InputError, match="has no device cuda:99"):
        load_model(exported, device="cuda:99")
    with pytest.raises(InputError, match="device must be cpu, cuda, cuda:N or mps, not 'gpu'"):
        load_model(exported, device="gpu")


def test_loading_leaves_the_callers_random_numbers(exported):
    state = torch.get_rng_state()
    load_model(exported)
    assert torch.equal(state, torch.get_rng_state())


def test_a_hub_id_is_found_in_the_hubs_cache(exported, tmp_path):
    pytest.importorskip("huggingface_hub")
    repository, commit = tmp_path / "models--someone--tones", "a" * 40
    snapshot = shutil.copytree(exported, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/v1").write_text(commit)
    script = (
        "from motet.core.inference.folder import find_model\n"
        "print(find_model('someone/tones@v1'))\nfind_model('someone/else')"
    )
    offline = {**os.environ, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=offline, capture_output=True, text=True
    )
    assert done.stdout.strip() == str(snapshot)
    assert "There is no model folder someone/else, and the hub gave no" in done.stderr
