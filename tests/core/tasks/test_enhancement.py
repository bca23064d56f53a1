import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file

from motet.core import RunOptions, nn
from motet.core.cli import main
from motet.core.config import load_recipe
from motet.core.data import DynamicItemDataset, read_audio, read_manifest, write_manifest
from motet.core.inference import export_model, load_model
from motet.core.tasks import EnhancementBrain, EnhancementGANBrain
from motet.recipes.enhancement.prepare import prepare_mixtures
from motet.utils.errors import InputError
from tests.core.tasks.voices import ROOT, hum, train, write_corpus

TEMPLATE = "templates/enhancement/train.py"


def noise(samples, seed=0):
    return 0.05 * np.random.default_rng(seed).standard_normal(samples).astype(np.float32)


def saved(path, samples, rate=16000):
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, samples, rate, "FLOAT")
    return str(path)


def prepared(rows, **hparams):
    splits = {"train": DynamicItemDataset(rows)}
    EnhancementBrain.prepare({"sample_rate": 16000, **hparams}, splits)
    return splits["train"]


@pytest.mark.parametrize(
    "names", [("noisy", "clean"), ("noisy_wav", "clean_wav"), ("wav", "Clean"), ("noisy", "wav")]
)
def test_pairs_are_found_and_cut_alike(tmp_path, names):
    clean = hum(200, 2.5, 16000)
    noisy = clean + noise(len(clean))
    files = saved(tmp_path / "a.wav", noisy), saved(tmp_path / "b.wav", clean)
    (tmp_path / "pairs.csv").write_text(f"{','.join(names)}\n{','.join(files)}\n")
    pieces = list(prepared(read_manifest(tmp_path / "pairs.csv"), piece_seconds=0.7))
    assert len({piece["id"] for piece in pieces}) == 4
    for key, whole in ("noisy", noisy), ("clean", clean):
        assert np.array_equal(torch.cat([piece[key] for piece in pieces]), whole)


def test_data_that_makes_no_pairs_is_refused(tmp_path):
    short, long = (saved(tmp_path / f"{n}.wav", noise(n)) for n in (8000, 16000))
    with pytest.raises(InputError, match="no clean audio"):
        prepared([{"noisy": short}])
    with pytest.raises(InputError, match="no `mix`"):
        prepared([{"wav": short}])
    with pytest.raises(InputError, match="which column holds the noisy"):
        prepared([{"first": short, "second": long}])
    with pytest.raises(InputError, match=r"lasts 0\.50 s and the clean 1\.00 s"):
        prepared([{"noisy": short, "clean": long}])[0]
    with pytest.raises(InputError, match="module named 'discriminator'"):
        EnhancementGANBrain.prepare({"modules": {}, "opt_class": torch.optim.Adam}, {})


@pytest.mark.parametrize("key", ["noise_data", "test_noise_data"])
def test_noise_that_is_not_there_is_blamed_on_its_setting_before_training(tmp_path, key):
    write_corpus(tmp_path / "a.csv", [200], each=1)
    given = {f"{split}_data": tmp_path / "a.csv" for split in ("train", "valid", "test")}
    given |= {key: tmp_path / "absent", "output_folder": tmp_path / "run"}
    recipe = load_recipe(ROOT / "templates/enhancement/train.yaml", given)
    with pytest.raises(InputError, match=f"^{key} must name a folder or manifest.*absent"):
        EnhancementBrain.run({"recipe": recipe, **recipe.build()}, RunOptions(device="cpu"))
    assert not (tmp_path / "run/metrics.jsonl").exists()


def test_the_export_scores_what_the_test_did(tmp_path):
    write_corpus(tmp_path / "train.csv", range(150, 900, 75), each=3)
    pairs = []
    for row in write_corpus(tmp_path / "clean.csv", [200, 640], each=2, rate=16000):
        clean = read_audio(row["wav"]).numpy()
        noisy = saved(tmp_path / f"noisy-{row['id']}.wav", clean + noise(len(clean)))
        pairs.append({"noisy": noisy, "clean": row["wav"]})
    write_manifest(tmp_path / "test.csv", pairs)
    flags = ["--train_data", tmp_path / "train.csv", "--test_data", tmp_path / "test.csv"]
    flags += ["--enhancer.d_model", 16, "--enhancer.num_layers", 1, "--lr", 0.05, "--epochs", 4]
    test = train(tmp_path / "run", TEMPLATE, *flags, "--loader.batch_seconds", 2, ranks=2)[-1]
    assert test["SI-SNRi"] > 3

    model, ratios, gains = load_model(tmp_path / "run", device="cpu"), [], []
    for pair in pairs:
        enhanced, clean = model.enhance(pair["noisy"]), read_audio(pair["clean"])
        ratios.append(nn.si_snr(enhanced[None], clean[None], torch.tensor([len(clean)])).item())
        gains.append(enhanced.norm() / clean.norm())
    assert np.mean(ratios) == pytest.approx(test["SI-SNR"], abs=1e-3)
    assert 0.7 < np.mean(gains) < 1.4
    example = read_audio(tmp_path / "run/examples/1-enhanced.wav")
    heard = model.enhance(tmp_path / "run/examples/1-noisy.wav")
    torch.testing.assert_close(example, heard, atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Folders of speech, noise and rooms, as the recipe reads them."""
    folder = tmp_path_factory.mktemp("mixtures")
    (folder / "speech").mkdir()
    for number in range(20):
        pitch = 150 + number // 2 * 50
        saved(folder / f"speech/s{pitch}/{number}.wav", hum(pitch, 0.5, 16000, number))
    for number in range(4):
        saved(folder / f"noise/{number}.wav", noise(9000, number), 44100)
    saved(folder / "rooms/hall.wav", noise(800) * np.geomspace(1, 1e-3, 800))
    return folder


def test_the_recipe_keeps_speakers_and_noises_apart(corpus, tmp_path):
    prepare_mixtures(corpus / "speech", corpus / "noise", tmp_path)
    for prefix, column, count in ("", "speaker", 10), ("noise_", "wav", 4):
        tables = [read_manifest(tmp_path / f"{prefix}{s}.csv") for s in ("train", "valid", "test")]
        parts = [set(table[column].to_pylist()) for table in tables]
        assert all(parts)
        assert sum(map(len, parts)) == len(set.union(*parts)) == count
    with pytest.raises(InputError, match="at least three"):
        prepare_mixtures(corpus / "speech", corpus / "rooms", tmp_path)


def train_recipe(output, corpus, name, *flags, ranks=1):
    flags = [ROOT / f"recipes/enhancement/hparams/{name}.yaml", *flags, "--epochs", 2]
    for key, place in ("data", "speech"), ("noise", "noise"), ("rir", "rooms"):
        flags += [f"--{key}_folder", corpus / place]
    flags += ["--enhancer.d_model", 16, "--enhancer.num_layers", 1, "--loader.batch_seconds", 2]
    return train(output, "recipes/enhancement/train.py", *flags, ranks=ranks)


@pytest.mark.long
def test_evaluation_hears_the_same_mixtures_in_each_epoch_on_any_ranks(corpus, tmp_path):
    flags = ["--eval_reverb_prob", 0.5, "--loader.batch_size", 1]
    runs = [train_recipe(tmp_path / f"on{n}", corpus, "mask", *flags, ranks=n) for n in (1, 2)]
    for stage in ("valid", "test"):
        records = [record for run in runs for record in run if record["stage"] == stage]
        before = [record["SI-SNR"] - record["SI-SNRi"] for record in records]
        assert before == pytest.approx([before[0]] * len(records), abs=1e-5)


@pytest.mark.long
def test_a_gan_takes_the_same_steps_on_two_ranks_in_micro_batches(corpus, tmp_path):
    flags = ["--augment", "null", "--adversarial_weight", 30]
    for name in ("enhancer", "discriminator"):
        flags += [f"--opt_class.{name}", "!name:torch.optim.SGD {lr: 0.02}"]
    one = train_recipe(tmp_path / "one", corpus, "gan", *flags)
    two = train_recipe(tmp_path / "two", corpus, "gan", *flags, "--micro_batch_size", 1, ranks=2)
    assert one[2]["discriminator_loss"] < one[0]["discriminator_loss"]
    for expected, found in zip(one, two, strict=True):
        assert found.pop("stage") == expected.pop("stage")
        assert found == pytest.approx(expected, abs=2e-3)
    weights = load_file(tmp_path / "two/model/model.safetensors")
    assert {name.partition(".")[0] for name in weights} == {"enhancer"}


@pytest.fixture(scope="module")
def unchanging(tmp_path_factory):
    """An enhancer whose gains are all one."""
    folder = tmp_path_factory.mktemp("unchanging")
    (folder / "model.yaml").write_text("net: !new:motet.core.nn.MaskEnhancer [16000, 8, 1]")
    recipe = load_recipe(folder / "model.yaml")
    parts = {"modules": recipe.build(), "recipe": recipe, "sample_rate": 16000}
    torch.nn.init.constant_(parts["modules"]["net"].last.bias, 30)
    export_model(folder / "model", task="enhancement", **parts)
    return folder / "model"


@pytest.mark.parametrize(("rate", "error"), [(16000, 1e-5), (8000, 5e-3), (44100, 5e-3)])
@pytest.mark.parametrize("seconds", [0.001, 1.0, 1.01, 5.4321])
def test_chunks_join_without_a_seam(unchanging, rate, error, seconds):
    model = load_model(unchanging, device="cpu")
    model.chunk_seconds, model.batch_seconds = 1, 2
    widths = []
    model.modules.net.register_forward_pre_hook(lambda _, x: widths.append(x[0].numel()))
    wav = torch.sin(torch.arange(round(seconds * rate)).double() * 2000 / rate).float()
    enhanced = model.enhance(wav, rate)
    assert enhanced.shape == wav.shape
    torch.testing.assert_close(enhanced[50:-50], wav[50:-50], atol=error, rtol=0)
    assert max(widths) <= 2 * 16001


def test_enhance_writes_each_file_and_spares_the_inputs(unchanging, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    voice = hum(200, 1, 16000)
    saved(tmp_path / "in/stereo.wav", np.stack([voice, voice], 1))
    saved(tmp_path / "in/fast.wav", hum(200, 1, 48000), 48000)
    (tmp_path / "in/bad.wav").write_text("not audio")
    enhance = ["enhance", str(unchanging)]
    assert main([*enhance, "in"]) == 1
    assert capsys.readouterr().out.split() == ["enhanced/fast.wav", "enhanced/stereo.wav"]
    assert len(list((tmp_path / "enhanced").iterdir())) == 2
    assert np.abs(soundfile.read("enhanced/stereo.wav")[0] - voice).max() < 1e-4
    for suffix in ("flac", "ogg", "mp3"):
        assert main([*enhance, "in/fast.wav", "-o", f"one.{suffix}"]) == 0
        assert soundfile.info(f"one.{suffix}").samplerate == 48000
    assert main([*enhance, "in", "-o", "in"]) == main([*enhance, "in", "-o", "one.wav"]) == 2
    assert "is one of the inputs" in capsys.readouterr().err
    assert main([*enhance, "in/fast.wav", "-o", "one.m4a"]) == 1
    assert main(["classify", str(unchanging), "in/fast.wav"]) == 2
