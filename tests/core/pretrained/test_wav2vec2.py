import json
import shutil

import pytest
import torch
import transformers

from motet.core.inference import export_model, load_model
from motet.core.pretrained import Alphabet, Wav2Vec2
from motet.core.tasks import Freezing
from motet.utils.errors import InputError
from tests.recipes import tiny

LENGTHS = torch.tensor([9000, 4321, 1100])


@pytest.fixture
def noise():
    return torch.randn(3, 9000, generator=torch.Generator().manual_seed(0)) / 10 + 0.1


@pytest.mark.parametrize(
    "settings",
    [
        {"feat_extract_norm": "layer", "do_stable_layer_norm": True},
        *({"model_type": name} for name in Wav2Vec2.model_types),
    ],
    ids=str,
)
def test_a_padded_batch_gives_what_transformers_gives_each_utterance(tmp_path, noise, settings):
    folder = tiny.make_wav2vec2(tmp_path, **settings)
    original = transformers.AutoModelForCTC.from_pretrained(folder)
    scores, frames = Wav2Vec2(folder, head=True).eval()(noise, LENGTHS)
    for row, count, signal, length in zip(scores, frames, noise, LENGTHS, strict=True):
        inputs = transformers.Wav2Vec2FeatureExtractor()(
            signal[:length].numpy(), sampling_rate=16000, return_tensors="pt"
        )
        torch.testing.assert_close(row[:count], original(**inputs).logits[0], atol=1e-5, rtol=0)


def test_utterances_shorter_than_a_frame_or_a_mask_train(wav2vec2, noise):
    x, frames = Wav2Vec2(wav2vec2).train()(noise[:2, :50], torch.tensor([50, 0]))
    assert frames.tolist() == [1, 1]
    assert x.shape == (2, 1, 16) and x.isfinite().all()


@pytest.mark.parametrize("lora", [None, {"r": 2}])
def test_checkpointing_gives_the_same_gradients_above_frozen_layers(wav2vec2, noise, lora):
    def gradients_and_passes(checkpointing):
        torch.manual_seed(0)
        still = {"layerdrop": 0, "mask_time_prob": 0}
        model = Wav2Vec2(wav2vec2, True, still, lora, checkpointing).train()
        Freezing(model, ["model.feature_*", "*.pos_conv_embed", "*.layer_norm"]).apply(0)
        passes = []
        model.model.encoder.layers[0].attention.register_forward_hook(lambda *_: passes.append(1))
        model(noise, LENGTHS)[0].square().sum().backward()
        return {n: p.grad for n, p in model.named_parameters() if p.requires_grad}, len(passes)

    (plain, once), (recomputed, twice) = map(gradients_and_passes, (False, True))
    assert (once, twice) == (1, 2)
    torch.testing.assert_close(recomputed, plain)
    if lora:
        assert all("lora_" in name or name.startswith("head") for name in plain)


@pytest.mark.parametrize("model_type", ["wav2vec2", "wavlm"])
def test_an_export_needs_neither_its_source_nor_trust(tmp_path, noise, model_type):
    source = tiny.make_wav2vec2(tmp_path / "source", model_type=model_type)
    model = Wav2Vec2(source, head=True, lora={"r": 2}, normalize=False).eval()
    untuned = model(noise, LENGTHS)[0]
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight)
    assert not torch.allclose(model(noise, LENGTHS)[0], untuned)
    parts = {"modules": {"net": model}, "assets": {"tokenizer": Alphabet(source)}}
    export_model(tmp_path / "model", task="ctc", sample_rate=16000, **parts)
    shutil.rmtree(source)
    loaded = load_model(tmp_path / "model", device="cpu")
    torch.testing.assert_close(loaded.modules.net(noise, LENGTHS), model(noise, LENGTHS))
    assert loaded.tokenizer.fingerprint == parts["assets"]["tokenizer"].fingerprint

    blueprint = tmp_path / "model/model.yaml"
    blueprint.write_text(blueprint.read_text().replace("source: null", "source: elsewhere"))
    with pytest.raises(InputError, match="read files by 'source'"):
        load_model(tmp_path / "model")


def test_settings_that_name_code_are_ignored(wav2vec2, tmp_path):
    folder = shutil.copytree(wav2vec2, tmp_path / "copy")
    (folder / "own.py").write_text("raise SystemExit")
    code = {"auto_map": {"AutoModel": "own.Model"}, "_attn_implementation_internal": "own"}
    config = json.loads((folder / "config.json").read_text()) | code
    (folder / "config.json").write_text(json.dumps(config))
    for model in Wav2Vec2(folder), Wav2Vec2(None, config=config):
        assert model.model.config._attn_implementation == "sdpa"
        assert not hasattr(model.model.config, "auto_map")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"config": {"layer_drop": 0}}, "Did you mean 'layerdrop'"),
        ({"config": {"intermediate_size": 8}}, "no weights that fit"),
        ({"lora": {"alpha": 8}}, "Did you mean 'lora_alpha'"),
        ({"lora": {"target_modules": ["query"]}}, "Can't add LoRA"),
    ],
)
def test_wrong_settings_are_named(wav2vec2, arguments, message):
    with pytest.raises(InputError, match=message):
        Wav2Vec2(wav2vec2, **arguments)


def test_wrong_sources_are_explained(wav2vec2, whisper, tmp_path):
    with pytest.raises(InputError, match="neither a hub name"):
        Wav2Vec2(tmp_path / "absent")
    with pytest.raises(InputError, match="of type whisper, but Wav2Vec2 takes wav2vec2"):
        Wav2Vec2(whisper)
    Wav2Vec2(wav2vec2).model.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no CTC head"):
        Wav2Vec2(tmp_path, head=True)
    with pytest.raises(InputError, match="Train a new head"):
        Alphabet(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="Can't read the weights"):
        Wav2Vec2(tmp_path)


def test_the_alphabet_spells_as_the_heads_own_tokenizer(wav2vec2):
    own, alphabet = transformers.Wav2Vec2CTCTokenizer(wav2vec2 / "vocab.json"), Alphabet(wav2vec2)
    assert alphabet.encode("IT'S  ALL É") == own("IT'S ALL É").input_ids
    assert alphabet.decode([0, *alphabet.encode("IT'S ALL"), 4, 3]) == "IT'S ALL ⁇"
    assert Alphabet(wav2vec2, lowercase=True).encode("it's") == alphabet.encode("IT'S")
    with pytest.raises(InputError, match=r"text: 7 a\n.*lowercase: true"):
        alphabet.check_covers(["A a", None, "7"])
