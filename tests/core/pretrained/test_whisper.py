import pickle

import pytest
import torch
import transformers

from motet.core.inference import export_model, load_model
from motet.core.pretrained import Whisper, WhisperTokenizer
from motet.core.pretrained.timing import cross_attention, token_boundaries, token_spans
from motet.utils.errors import InputError
from tests.recipes import tiny

LENGTHS = torch.tensor([30000, 9000])


@pytest.fixture
def noise():
    return torch.randn(2, 30000, generator=torch.Generator().manual_seed(0)) / 10


def test_a_padded_batch_gives_what_transformers_gives_each_utterance(whisper, noise):
    kind = transformers.WhisperForConditionalGeneration
    original = kind.from_pretrained(whisper, attn_implementation="eager")
    model, tokens = Whisper(whisper).eval(), torch.tensor([[257, 5, 9]])
    encoded, frames = model(noise, LENGTHS)
    assert frames.tolist() == [94, 29]
    inputs = transformers.WhisperFeatureExtractor(chunk_length=6)(
        noise[1, :9000].numpy(), sampling_rate=16000, return_tensors="pt"
    )
    expected = original(**inputs, decoder_input_ids=tokens, output_attentions=True)
    with cross_attention(model.model.model.decoder.layers, [(0, 1)]) as scores:
        logits = model.predict(encoded[1:], tokens)
    torch.testing.assert_close(logits, expected.logits, atol=1e-3, rtol=0)
    weights = expected.cross_attentions[0][0, 1]
    torch.testing.assert_close(scores[0].softmax(-1), weights, atol=1e-3, rtol=0)


@torch.no_grad()
def test_generation_takes_the_best_text_token_at_each_step(whisper, noise):
    model, tokenizer = Whisper(whisper).eval(), WhisperTokenizer(whisper, "en")
    encoded, _ = model(noise, LENGTHS)
    found = model.generate(encoded, tokenizer.prompt, tokenizer.end_id)
    for row, ids in zip(encoded, found, strict=True):
        logits = model.predict(row[None], torch.tensor([tokenizer.prompt + ids]))
        assert ids and logits[0, 3:-1, : tokenizer.end_id + 1].argmax(-1).tolist() == ids


@pytest.mark.parametrize("beams", [1, 2, 5])
@torch.no_grad()
def test_the_search_finds_what_transformers_finds(whisper, beams):
    model = Whisper(whisper, beam_size=beams, suppress_tokens=[7], begin_suppress_tokens=[256])
    tokenizer = WhisperTokenizer(whisper, "en")
    end, prompt, draw = tokenizer.end_id, tokenizer.prompt, torch.Generator().manual_seed(1)
    # So that texts end, each at its own length.
    model.model.proj_out.bias = torch.nn.Parameter(5.0 * (torch.arange(263) == end))
    encoded = torch.randn(6, 20, 16, generator=draw)
    found = model.eval()._search(encoded, prompt, end)
    assert len({len(each.ids) for each in found}) > 2
    settings = transformers.GenerationConfig(
        max_length=56,
        num_beams=beams,
        eos_token_id=end,
        suppress_tokens=[7, *range(end + 1, 263)],
        begin_suppress_tokens=[end],
    )
    expected = transformers.GenerationMixin.generate(
        model.model,
        generation_config=settings,
        encoder_outputs=transformers.modeling_outputs.BaseModelOutput(encoded),
        decoder_input_ids=torch.tensor([prompt] * 6),
    )
    for row, each, ids in zip(encoded, found, expected[:, 4:].tolist(), strict=True):
        assert each.ids == [id for id in ids if id != end]
        scores = model.predict(row[None], torch.tensor([prompt + each.ids]))[0, 3:-1].softmax(-1)
        own = scores[range(len(each.ids)), each.ids].tolist()
        assert each.probabilities[: len(own)] == pytest.approx(own, abs=1e-3)


def test_an_export_keeps_the_window_and_the_search(whisper, noise, tmp_path):
    model = Whisper(whisper, window_seconds=2, beam_size=2, lora={"r": 2}).eval()
    tokenizer = WhisperTokenizer(whisper, "German")
    parts = {"assets": {"whisper_tokenizer": tokenizer}, "settings": {"chunk_seconds": 2}}
    export_model(tmp_path, task="seq2seq", modules={"net": model}, sample_rate=16000, **parts)
    loaded = load_model(tmp_path, device="cpu")
    found = model.generate(model(noise, LENGTHS)[0], tokenizer.prompt, tokenizer.end_id)
    assert loaded.transcribe([noise[0], noise[1, :9000]]) == list(map(tokenizer.decode, found))
    assert loaded.modules.net.beam_size == 2
    assert 2 < loaded.transcribe(noise.flatten()).words[-1].end <= 3.75
    loaded.chunk_seconds = 3
    with pytest.raises(InputError, match="at most 2"):
        loaded.transcribe(noise[0])
    with pytest.raises(InputError, match="from 1 to 6"):
        Whisper(whisper, window_seconds=7)


def test_tokens_start_where_the_attention_moves_to_them():
    scores = torch.zeros(1, 3, 20)
    scores[0, 0, 3:7] = scores[0, 1, 7:12] = scores[0, 2, 12:] = 4
    scores[0, 2, :3] = scores[0, 1, 1] = 4  # Glances out of order must not count.
    assert token_boundaries(scores) == [3, 7, 12]


def test_pauses_go_to_no_token():
    spans = [(700, 715), (715, 730), (1100, 1120)]
    scores = torch.randn(2, 4, 1500, generator=torch.Generator().manual_seed(0)) / 2
    for token, (start, end) in enumerate([*spans, (1490, 1500)]):
        scores[:, token, start:end] = 6
    scores[:, 0, :700] += 1  # The first token listens to the silence more than the others do.
    assert token_spans(scores) == spans
    assert token_spans(scores[:, -1:]) == []


def test_the_tokenizer_writes_any_text_and_survives_workers(whisper):
    tokenizer = pickle.loads(pickle.dumps(WhisperTokenizer(whisper, "en")))
    ids = tokenizer.encode("ɛnyɛ  <|de|> 语")
    assert max(ids) < tokenizer.end_id
    assert tokenizer.decode(ids) == "ɛnyɛ <|de|> 语"
    assert [text for text, _, _ in tokenizer.spans(ids)] == list(" ɛnyɛ <|de|> 语")


def test_the_prompt_names_a_language_that_whisper_knows(whisper, caplog):
    assert WhisperTokenizer(whisper, "de-AT").prompt == [257, 259, 261, 262]
    assert WhisperTokenizer(whisper, "tw").prompt == [257, 261, 262]
    assert "doesn't know the language 'tw'" in caplog.text


def test_standard_language_codes_become_whispers_own(tmp_path):
    source = tiny.make_whisper(tmp_path, languages=("jw", "no", "tl"))
    codes = "jv", "nb_NO", "fil"
    assert [WhisperTokenizer(source, code).prompt[1] for code in codes] == [258, 259, 260]

    WhisperTokenizer(source, "unknown").save(tmp_path / "begun")
    for code, is_kept in ("jv", True), ("jw", False):
        tokenizer = WhisperTokenizer(source, code)
        tokenizer.keep_older_prompt(tmp_path / "begun")
        stored = WhisperTokenizer.load(tmp_path / "begun")
        assert (tokenizer.fingerprint == stored.fingerprint) == is_kept
