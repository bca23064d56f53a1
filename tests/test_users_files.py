"""Promise 23: a command replaces only what Motet wrote and nobody has changed, and no input."""

import json
import os
import shutil
from pathlib import Path

import pytest
import soundfile

from motet.core.cli import VERBS, main
from motet.core.config import load_recipe
from motet.core.inference import export_model, load_model
from motet.core.runs.contents import RECORDS, TEST_RESULTS
from tests.core.inference.tones import export_tones, say, tone_model
from tests.core.tasks.voices import SMALL_ECAPA, write_corpus
from tests.harness import Cluster
from tests.harness.forks import ROOT

CLASSIFIER = ROOT / "templates/classification/train.py"
TINY = [*SMALL_ECAPA, "--epochs", 1, "--device", "cpu", "--train_data", "hums/all.csv"]
READ_ONLY_VERBS = {"list", "status", "compare", "classify", "verify", "evaluate"}
# Each of these is a user's file, under one name or another.
PRECIOUS = ["clips/a.wav", "soft.wav", "hard.wav", "clips/metadata.csv", "linked/metadata.csv"]
# No command below reads these.
OTHERS_DATA = ["hums/all.csv", "list.txt", "pub/run/hyperparams.yaml", "first/model.yaml"]


def snapshot(folder="."):
    """Each file's bytes and mode, and each link's target."""
    return {
        path: path.readlink() if path.is_symlink() else (path.read_bytes(), path.stat().st_mode)
        for path in Path(folder).rglob("*")
        if path.is_symlink() or path.is_file()
    }


def changed(before):
    now = snapshot()
    return [str(path) for path in before if now.get(path) != before[path]]


def write(path, text="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def motet(command, *more):
    return main([*command.split(), *map(str, more)])


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Runs a script in the test's working folder, which holds a corpus of hums."""
    with Cluster(tmp_path / "job", [1], mounts=False) as cluster:
        monkeypatch.chdir(cluster.disk())
        Path("hums").mkdir()
        write_corpus(Path("hums/all.csv").absolute(), [150, 200, 800, 900], 3, 16000)
        yield lambda *flags, script=CLASSIFIER: cluster.run(script, *flags, launcher=None)


@pytest.fixture
def clips(tmp_path, train):
    for name, text in {"clips/a": "do re", "clips/b": "fa", "other/a": "mi"}.items():
        Path(name).parent.mkdir(exist_ok=True)
        soundfile.write(f"{name}.wav", say(text)[0], 16000)
    write("clips/metadata.csv", "file_name,text\na.wav,do re\nb.wav,fa\n")
    write("kaldi/wav.scp", f"a {Path('clips/a.wav').absolute()}\n")
    write("kaldi/text", "a do re\n")
    Path("soft.wav").symlink_to("clips/a.wav")
    Path("linked").symlink_to("clips")
    os.link("clips/a.wav", "hard.wav")
    export_tones(tmp_path, Path("asr"))
    write(tmp_path / "net.yaml", "net: !new:motet.core.nn.MaskEnhancer [16000, 8, 1]")
    recipe = load_recipe(tmp_path / "net.yaml")
    export_model(
        "net", task="enhancement", modules=recipe.build(), recipe=recipe, sample_rate=16000
    )


def test_every_writing_command_leaves_a_users_files_unchanged(train, clips):
    train(*TINY, "--output_folder", "pub/run").succeeded()
    assert motet("export pub/run -o first") == 0
    for file in Path("first").iterdir():
        shutil.copy(file, "pub")
    for name in "notes.txt", ".git/HEAD", "README.md":
        write(f"pub/{name}")
        write(f"pub/run/model/{name}")
    for name in (
        "report.html",
        "subtitles/a.srt",
        "enhanced/a.wav",
        "project/train.yaml",
        "grid/sweep.json",
        "packed/shard-000000.tar",
        "packed/shard-000007.tar",
    ):
        write(name)
    write("hyp.txt", "a do\n")
    write("list.txt", "clips/a.wav|do re\n")
    write("splits/train.csv", "id,text\nu,mine\n")
    write("taken/metrics.jsonl", '{"mine": 1}\n')
    Path("page.html").symlink_to("kaldi/text")
    own = ("model.json", "model.safetensors", "log.txt", "metrics.jsonl", "timings.jsonl")
    before = {
        path: state
        for path, state in snapshot().items()
        if path.parts[0] != "pub" or not (path.name in own or path.name.startswith(".motet"))
    }

    refused = [
        *(f"transcribe asr clips -o {name}" for name in [*PRECIOUS, "asr/model.yaml"]),
        *(f"enhance net clips/a.wav -o {name}" for name in [*PRECIOUS, "other/a.wav", "clips"]),
        *(f"prepare clips {name} --force" for name in PRECIOUS[-2:]),
        *(f"score kaldi hyp.txt --alignments {name}" for name in ("kaldi/text", "page.html")),
        "score clips hyp.txt --alignments soft.wav",
        *(f"score kaldi hyp.txt --alignments {name}" for name in OTHERS_DATA),
        *(f"transcribe asr other -o {name}" for name in OTHERS_DATA),
        *(f"align asr clips/a.wav hyp.txt -o {n}" for n in [*PRECIOUS, *OTHERS_DATA, "hyp.txt"]),
        *(f"segment clips {name} --model asr --force" for name in PRECIOUS[-2:]),
        *(f"segment clips {name} --model asr" for name in [*OTHERS_DATA, "splits/train.csv"]),
        *(f"check clips --model asr --report {name}" for name in [*PRECIOUS, "report.html"]),
        "transcribe asr -o clips/a.wav clips/b.wav",
        "transcribe asr -o clips/metadata.csv other/a.wav",
        "transcribe asr kaldi/wav.scp -o kaldi/text",
        "transcribe asr gone.wav -o hyp.txt",
        "transcribe asr clips --format srt -o subtitles",
        "enhance net clips",
        "enhance net clips -o linked --force",
        "prepare hums/all.csv splits",
        "pack clips packed",
        "pack clips packed --force",
        "pack clips clips/a.wav --force",
        "report pub/run",
        "report pub/run -o page.html",
        "export pub/run -o clips",
        "export pub/run -o linked",
        "new asr project",
        "sweep classification --vary lr=1,2 --output_folder grid",
    ]
    done = ["export pub/run -o pub", "transcribe asr clips -o clips/heard.txt", "check clips"]
    for command in refused + done:
        assert (motet(command) == 0) == (command in done), command
        assert changed(before) == [], command
    for flags in ["--output_folder", "taken"], ["--output_folder", "taken", "--restart"]:
        assert "is not part of a run" in train(*TINY, *flags).stopped()
    again = "--output_folder", "pub/run", "--test_only", "--test_data", "hums/all.csv"
    train(*TINY, *again).succeeded()
    assert changed(before) == []
    tried = {command.split()[0] for command in refused + done} | {"run"}
    assert tried >= VERBS.keys() - READ_ONLY_VERBS


def test_motets_own_outputs_are_replaced_and_never_read_as_inputs(clips, capsys):
    for command in "transcribe asr clips --format srt -o subtitles", "enhance net other":
        assert motet(command) == 0
    soundfile.write("clips/a.wav", say("fa")[0], 16000)
    assert motet("transcribe asr clips --format srt -o subtitles") == 0
    assert "fa" in Path("subtitles/a.srt").read_text()
    write("subtitles/a.srt")
    assert motet("transcribe asr clips --format srt -o subtitles --force") == 0
    assert "fa" in Path("subtitles/a.srt").read_text()
    assert motet("enhance net other -o other/new") == motet("enhance net other -o other/new") == 0
    assert [path.name for path in Path("other/new").iterdir()] == ["a.wav"]


@pytest.mark.parametrize("is_of_0_1_0", [False, True])
def test_an_export_removes_the_old_models_files_and_no_others(tmp_path, is_of_0_1_0):
    model = tmp_path / "model"
    if is_of_0_1_0:
        shutil.copytree(ROOT / "tests/core/inference/format_1", model)
    else:
        export_tones(tmp_path, model)
    write(model / "samples/notes.txt")
    (model / "model.safetensors").chmod(0o600)
    arguments = tone_model(tmp_path) | {"task": "enhancement", "assets": {}}
    export_model(model, **arguments, scores={"SI-SNR": 7, "WER": float("nan")})
    names = ["README.md", "model.json", "model.safetensors", "model.yaml", "samples"]
    assert sorted(path.name for path in model.iterdir()) == names
    assert (model / "README.md").read_text().endswith("|---|---|\n| SI-SNR | 7 |\n")
    assert (model / "model.safetensors").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["model.json", "model.yaml"])
def test_an_edited_model_is_not_replaced(tmp_path, name):
    model = export_tones(tmp_path, tmp_path / "model")
    (model / name).write_text((model / name).read_text().replace("16", "32"))
    before = snapshot(model)
    with pytest.raises(RuntimeError, match=f"{name} was changed after its export"):
        export_tones(tmp_path, model)
    assert snapshot(model) == before


def test_a_first_run_takes_over_none_of_a_users_files(train):
    def open_each(names):
        from motet.core.runs.folder import RunFolder

        for number, name in enumerate(names):
            write(f"{number}/{name}", '{"mine": 1}')
            with pytest.raises(RuntimeError, match=f"{name} is not part of a run"):
                RunFolder(Path(str(number)), restart=False)

    names = [*RECORDS, *TEST_RESULTS, "model/model.json"]
    train(names, script=open_each).succeeded()
    for number, name in enumerate(names):
        assert list(snapshot(str(number))) == [Path(str(number), name)]


@pytest.mark.long
def test_a_run_beside_its_recipe_keeps_it_and_the_edits_of_its_results(train):
    recipe = Path(shutil.copy(CLASSIFIER.with_suffix(".yaml"), "hyperparams.yaml"))
    write("examples/demo.py")
    before = snapshot()
    flags = [recipe, *TINY, "--output_folder", "."]
    train(*flags).succeeded()
    write("classes_test.json", "annotated")
    train(*flags, "--epochs", 2).succeeded()
    assert Path("classes_test.json.1.bak").read_text() == "annotated"
    train(*flags, "--restart").succeeded()
    assert changed(before) == []
    assert Path("previous/1/hyperparams.yaml").read_bytes() == recipe.read_bytes()


@pytest.mark.parametrize(
    "source",
    ["run", *(pytest.param(f"run/{n}", marks=pytest.mark.long) for n in ("model", "checkpoints"))],
)
def test_a_restart_keeps_links_and_starts_from_the_old_weights(train, source):
    for name in "checkpoints", "model":
        write(f"scratch/{name}/.keep")
        Path("run").mkdir(exist_ok=True)
        Path("run", name).symlink_to(f"../scratch/{name}")
    before = snapshot()
    train(*TINY, "--output_folder", "run").succeeded()
    trained = load_model("run", device="cpu").modules.output.weight
    train(
        *TINY, "--output_folder", "run", "--restart", "--init_from", source, "--lr", 0
    ).succeeded()
    assert changed(before) == []
    for model in "run", "run/previous/1":
        assert load_model(model, device="cpu").modules.output.weight.equal(trained)
    assert len(list(Path("scratch/checkpoints").glob("**/checkpoint.json"))) == 2


@pytest.mark.long
def test_an_enhancer_that_trains_on_its_working_folder_resumes(train):
    Path("hums/all.csv").unlink()
    flags = [
        "--train_data",
        ".",
        "--enhancer.d_model",
        8,
        "--device",
        "cpu",
        "--output_folder",
        "run",
    ]
    for epochs in 1, 2:
        train(
            *flags, "--epochs", epochs, script=ROOT / "templates/enhancement/train.py"
        ).succeeded()
    assert json.loads(Path("run/status.json").read_text())["epoch"] == 2


def test_an_output_folder_that_cannot_be_made_is_a_short_error(train):
    job = train(*TINY, "--output_folder", "hums/all.csv/run")
    assert "hums/all.csv/run: Not a directory" in job.stopped()
    assert "Traceback" not in job.output
