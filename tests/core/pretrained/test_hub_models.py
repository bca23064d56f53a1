"""Hugging Face's models, opened as they are."""

import json
import shutil

import pytest
import soundfile
import torch
import transformers

from motet.core import load_model
from motet.core.cli import main
from motet.core.pretrained import Whisper
from motet.utils.errors import InputError

DRAW = torch.Generator().manual_seed(0)
SIGNALS = [torch.randn(length, generator=DRAW) / 10 for length in (30000, 9001, 17000)]


def assert_writes_what_the_pipeline_does(folder, **options):
    pipeline = transformers.pipeline("automatic-speech-recognition", str(folder), device="cpu")
    expected = [pipeline(signal.numpy(), **options)["text"] for signal in SIGNALS]
    heard = load_model(folder).transcribe(SIGNALS)
    assert all(heard)
    for own, theirs in zip(heard, expected, strict=True):
        assert "".join(own.replace("⁇", "").split()) == "".join(theirs.replace("<unk>", "").split())


@pytest.mark.parametrize("lowercase", [False, True])
def test_wav2vec2_writes_what_the_pipeline_does(wav2vec2, tmp_path, lowercase):
    source = shutil.copytree(wav2vec2, tmp_path / "source")
    transformers.Wav2Vec2Processor(
        transformers.Wav2Vec2FeatureExtractor(),
        transformers.Wav2Vec2CTCTokenizer(source / "vocab.json", do_lower_case=lowercase),
    ).save_pretrained(source)
    assert_writes_what_the_pipeline_does(source)


def test_parakeet_writes_what_the_pipeline_does(parakeet):
    assert_writes_what_the_pipeline_does(parakeet)


def test_whisper_detects_the_language_as_the_pipeline_does(whisper, tmp_path):
    source = shutil.copytree(whisper, tmp_path / "source")
    transformers.WhisperFeatureExtractor(chunk_length=6).save_pretrained(source)
    transformers.GenerationConfig(
        decoder_start_token_id=257,
        eos_token_id=256,
        max_length=56,
        lang_to_id={"<|en|>": 258, "<|de|>": 259},
        task_to_id={"transcribe": 261},
        no_timestamps_token_id=262,
        suppress_tokens=[*range(94, 256), *range(257, 263)],  # It writes ASCII alone.
    ).save_pretrained(source)
    assert_writes_what_the_pipeline_does(source, generate_kwargs={"task": "transcribe"})
    english, german = (load_model(source, language=c).transcribe(SIGNALS) for c in ("en", "German"))
    assert english != german
    assert set(load_model(source).transcribe(SIGNALS)) <= {*english, *german}
    for settings in ({"language": "<|de|>"}, {"forced_decoder_ids": [[1, 259], [2, 261]]}):
        (source / "generation_config.json").write_text(json.dumps(settings))
        assert load_model(source).tokenizer.prompt[1] == 259


def test_a_subclass_of_whisper_keeps_its_own_search(whisper):
    class Greeting(Whisper):
        def generate(self, encoded, prompt, end_id):
            return [model.tokenizer.encode("hello")] * len(encoded)

    model = load_model(whisper)
    model.modules["whisper"] = Greeting(whisper).eval()
    heard = model.transcribe(SIGNALS[0])
    assert heard == "hello" and heard.words[0].confidence is None


def test_half_precision_and_hotwords_work(parakeet, whisper):
    model = load_model(parakeet)
    model.set_hotwords(["zebra"], weight=5)
    assert "zebra" in model.transcribe(SIGNALS[1])
    for each in model, load_model(whisper):
        each.precision = "bf16"
        assert all(0 <= word.confidence <= 1 for word in each.transcribe(SIGNALS[1]).words)


def test_the_commands_take_a_hub_folder(whisper, wav2vec2, tmp_path, capsys):
    soundfile.write(audio := tmp_path / "a.wav", SIGNALS[0], 16000, "FLOAT")
    assert (
        main(["transcribe", str(whisper), str(audio), "--language", "de", "--format", "json"]) == 0
    )
    [row] = json.loads(capsys.readouterr().out)
    assert row["text"] == load_model(whisper, language="de").transcribe(audio)

    assert main(["transcribe", str(wav2vec2), str(audio), "--language", "de"]) == 0
    printed = capsys.readouterr()
    assert "--language is left out" in printed.err
    (sheet := tmp_path / "test.csv").write_text(f"wav,text\n{audio},{printed.out[2:]}")
    assert main(["evaluate", str(wav2vec2), str(sheet), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[str(sheet)]["WER"] == 0


def test_an_encoder_without_a_head_points_to_the_template(wav2vec2, tmp_path):
    transformers.AutoModel.from_pretrained(wav2vec2).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"without a head.*motet run finetune"):
        load_model(tmp_path)


def test_a_models_own_code_never_runs(wav2vec2, tmp_path):
    source = shutil.copytree(wav2vec2, tmp_path / "source")
    (source / "own.py").write_text("raise SystemExit('It ran.')")
    config = json.loads((source / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForCTC": "own.Model"}
    (source / "config.json").write_text(json.dumps(config))
    assert load_model(source).transcribe(SIGNALS) == load_model(wav2vec2).transcribe(SIGNALS)
    (source / "config.json").write_text(json.dumps(config | {"model_type": "own"}))
    with pytest.raises(InputError, match="of type own"):
        load_model(source, trust_code=True)
