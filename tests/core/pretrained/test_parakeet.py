import json
import pickle
import shutil
from types import SimpleNamespace

import pytest
import torch
import transformers

from motet.core import load_model
from motet.core.pretrained import Parakeet, ParakeetTokenizer
from motet.core.pretrained.vocabulary import shared_rows
from motet.utils.errors import InputError
from tests.recipes import tiny

LENGTHS = torch.tensor([30000, 9000, 100])
NOISE = torch.randn(3, 30000, generator=torch.Generator().manual_seed(0)) / 10
NO_DROPOUT = dict.fromkeys(["dropout", "layerdrop", "activation_dropout", "attention_dropout"], 0)


@torch.no_grad()
def test_padding_changes_nothing_even_in_training(parakeet):
    model = Parakeet(parakeet, config={"encoder_config": NO_DROPOUT}).train()
    encoded, frames = model(NOISE, LENGTHS)
    assert frames.tolist() == [24, 7, 1] and encoded.isfinite().all()
    original = getattr(transformers, type(model.model).__name__).from_pretrained(parakeet)
    features = transformers.AutoFeatureExtractor.from_pretrained(parakeet)
    inputs = features(NOISE[1, :9000].numpy(), sampling_rate=16000, return_tensors="pt")
    if model.is_transducer:
        expected = original.get_audio_features(**inputs).pooler_output
    else:
        expected = original(**inputs).logits
    torch.testing.assert_close(encoded[1, :7], expected[0, :7], atol=1e-3, rtol=0)
    assert model(NOISE[2:, :100], LENGTHS[2:])[0].isfinite().all()


def test_the_loss_is_that_of_transformers(tmp_path):
    model = load_model(tiny.make_parakeet(tmp_path, "tdt"))
    tokens = torch.tensor([model.tokenizer.encode("one two")])
    batch = SimpleNamespace(tokens=(tokens, torch.tensor([tokens.shape[1]])))
    loss = model.loss(*model.encode(NOISE[:1], LENGTHS[:1]), batch)
    features = transformers.AutoFeatureExtractor.from_pretrained(tmp_path)
    expected = model.modules.parakeet.model(
        **features(NOISE[0].numpy(), sampling_rate=16000, return_tensors="pt"),
        decoder_input_ids=torch.tensor([[model.tokenizer.blank_id, *tokens[0]]]),
        labels=tokens,
        reduction="sum",
    )
    assert loss.item() == pytest.approx(expected.loss.item(), rel=1e-3)


def test_lora_leaves_the_head_to_train(parakeet):
    model = Parakeet(parakeet, lora={"r": 2})
    assert model.model.encoder.layerdrop == 0
    for name, weight in model.named_parameters():
        assert weight.requires_grad == ("lora_" in name or not name.startswith("model.encoder."))


def test_the_encoders_settings_name_no_code_either(parakeet, tmp_path):
    source = shutil.copytree(parakeet, tmp_path / "source")
    config = json.loads((source / "config.json").read_text())
    config["encoder_config"] |= {"model_type": "bert", "_attn_implementation": "owner/kernel"}
    (source / "config.json").write_text(json.dumps(config))
    assert type(Parakeet(source).model.encoder) is transformers.ParakeetEncoder
    with pytest.raises(InputError, match="Did you mean 'layerdrop'"):
        Parakeet(source, config={"encoder_config": {"layer_drop": 0}})


def test_an_extended_tokenizer_keeps_its_ids_and_writes_the_text(parakeet, tmp_path):
    own, texts = ParakeetTokenizer(parakeet), ["ONE TWO", "ƐNYƐ <pad>"]
    assert own.decode(own.encode("one twɛ")) == "one tw ⁇"
    own._extended(texts).save(tmp_path)
    extended = pickle.loads(pickle.dumps(ParakeetTokenizer.load(tmp_path)))
    assert extended.pieces[len(own) :] == [*"<>adpƐ"]
    assert extended.encode("ONE TWO") == own.encode("one two")
    assert [extended.decode(extended.encode(text)) for text in texts] == texts
    assert extended.blank_id == own.blank_id not in extended.encode("<pad> <blank>")
    assert own._extended(["one"]).fingerprint == own.fingerprint != extended.fingerprint


@torch.no_grad()
def test_tokens_keep_their_scores_in_a_larger_vocabulary(parakeet):
    model, own = Parakeet(parakeet).eval(), ParakeetTokenizer(parakeet)
    head = model.model.joint.head if model.is_transducer else model.model.ctc_head
    before, extended = head.weight.clone(), own._extended(["ɛ ɔ"])
    model._set_vocabulary(shared_rows(extended, extended, len(own)), extended.blank_id)
    assert head.weight[: len(own)].equal(before[: len(own)])
    assert head.weight[len(extended) :].equal(before[len(own) :])  # The durations.
    Parakeet(**model.export_arguments()).load_state_dict(model.state_dict())
