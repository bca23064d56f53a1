"""AttentionBrain from training to transcripts, on a language of tones."""

import json
import random
from types import SimpleNamespace

import pytest
import soundfile
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from motet.core import RunOptions
from motet.core.cli import main
from motet.core.config import load_recipe
from motet.core.data import write_manifest
from motet.core.inference import load_model
from motet.core.nn.left_out import collecting_left_out
from motet.core.tasks import AttentionBrain
from motet.utils.errors import InputError
from tests.core.inference.tones import PITCH, SECONDS, say

RECIPE = """
sample_rate: 16000
epochs: 8
ctc_weight: 0.6
beam_size: 3
loader: {batch_size: 4, num_workers: 0}
tokenizer: {model_type: word}
modules:
    features: !new:motet.core.nn.KaldiFbank {n_mels: 12}
    encoder: !new:motet.core.nn.ConvEncoder
        {input_size: 12, d_model: 16, num_layers: 1, kernel_size: 3, dropout: 0, subsampling: 8,
         subsampling_channels: 4, context: false}
    ctc: !new:motet.core.nn.Output [16]
    decoder: !new:motet.core.nn.TransformerDecoder {input_size: 16, num_layers: 1, d_ffn: 16}
opt_class: !name:torch.optim.Adam {lr: 0.02}
"""


def sentence(seed, words):
    return " ".join(random.Random(seed).choices(list(PITCH), k=words))


def train(folder, **settings):
    rows = [{"id": f"u{i}", "text": sentence(i, 1 + i % 4)} for i in range(28)]
    for row in rows:
        row["wav"] = str(folder / f"{row['id']}.wav")
        soundfile.write(row["wav"], say(row["text"])[0], 16000)
    rows[0]["text"] = sentence(0, 12)  # More words than frames.
    write_manifest(folder / "train.csv", rows[:24])
    write_manifest(folder / "valid.csv", rows[24:])
    (folder / "train.yaml").write_text(RECIPE)
    recipe = load_recipe(folder / "train.yaml")
    places = {f"{split}_data": folder / f"{split}.csv" for split in ("train", "valid")}
    torch.manual_seed(0)
    hparams = recipe.build() | places | {"output_folder": folder / "run", "recipe": recipe}
    return AttentionBrain.run(hparams | settings, RunOptions(device="cpu"))


@pytest.fixture(scope="module")
def brain(tmp_path_factory):
    return train(tmp_path_factory.mktemp("attention"))


@pytest.fixture
def model(brain):
    return load_model(brain.output_folder / "model", device="cpu")


def test_the_exported_model_scores_as_training_did(brain, model, capsys):
    assert brain.test_record["WER"] == 0
    assert (model.settings["beam_size"], model.settings["search_ctc_weight"]) == (3, 0.5)
    folder, valid = brain.output_folder / "model", brain.hparams.valid_data
    assert main(["evaluate", str(folder), str(valid), "--json"]) == 0
    [scores] = json.loads(capsys.readouterr().out).values()
    assert scores["WER"] == 0
    assert main(["transcribe", str(folder), str(valid.with_name("u27.wav"))]) == 0
    assert sentence(27, 4) in capsys.readouterr().out


def test_a_long_recording_has_its_words_at_their_times(model):
    text = " ".join(["do re mi fa mi do fa re do mi"] * 3)
    samples, starts = say(text)
    model.chunk_seconds, model.settings["search_ctc_weight"] = 1.5, 0.8
    transcript = model.transcribe(samples)
    assert transcript == text
    for word, start in zip(transcript.words, starts, strict=True):
        assert start - 0.15 < word.start < word.end < start + SECONDS + 0.15
        assert 0 < word.confidence <= 1


def test_a_word_that_is_two_tones_at_once_is_less_probable(model):
    clear, other = (torch.from_numpy(say(word)[0]) for word in ("do", "mi"))
    # At which mixture the model is torn depends on its training, so go from one word to the other.
    shares = torch.logspace(-4, 0, 25)[:, None]
    wavs = torch.cat([clear[None], clear + shares * other, other + shares * clear, other[None]])
    do, *mixed, mi = model.search(*model.encode(wavs, torch.tensor([len(clear)] * len(wavs))))
    unsure = min(word.confidence for words in mixed for word in words)
    assert all(unsure + 0.1 < sure[0].confidence <= 1 for sure in (do, mi))


def test_no_beam_size_is_greedy(model):
    model.settings["beam_size"] = None
    assert model.transcribe(say("do mi")[0]) == "do mi"


def test_a_recording_too_short_for_a_frame_is_empty(model):
    assert model.transcribe(torch.zeros(10)) == ""


def test_the_loss_is_that_of_the_utterances_that_ctc_can_align(model):
    torch.manual_seed(0)
    encoded, lengths = torch.randn(2, 5, 16), torch.tensor([4, 2])
    batch = SimpleNamespace(tokens=(torch.tensor([[2, 3, -1], [2, 3, 4]]), torch.tensor([2, 3])))
    with collecting_left_out() as left_out:
        loss = model.loss(encoded, lengths, batch)
    assert list(left_out.reasons) == [1]
    log_probs = model.modules.ctc(encoded[0, :4]).log_softmax(-1)
    by_ctc = F.ctc_loss(log_probs, torch.tensor([2, 3]), [4], [2], reduction="sum")
    logits = model.modules.decoder(torch.tensor([[0, 2, 3]]), encoded[:1], lengths[:1])[0]
    by_decoder = 3 * F.cross_entropy(logits, torch.tensor([2, 3, 0]), label_smoothing=0.1)
    assert_close(loss, (0.6 * by_ctc + 0.4 * by_decoder) / 2)


@pytest.mark.parametrize(
    "settings", [{"beam_size": 0}, {"search_ctc_weight": 2}, {"ctc_weight": 0}], ids=str
)
def test_a_wrong_setting_stops_the_run_before_training(settings, tmp_path):
    with pytest.raises(InputError, match=f"^{next(iter(settings))} must"):
        train(tmp_path, **settings)
    assert not (tmp_path / "run" / "metrics.jsonl").exists()
