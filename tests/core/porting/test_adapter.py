"""Wrapped augmenters, decoders and searchers agree with the bare ones, given fractions."""

import copy

import pytest
import torch

from motet.core.nn import SpeechBrainAdapter as Adapter
from motet.core.nn.adapter import refuse_unadapted
from motet.core.nn.lengths import zero_padding
from motet.utils.errors import InputError

sb = pytest.importorskip("speechbrain")
from speechbrain.augment import augmenter, time_domain  # noqa: E402
from speechbrain.decoders import ctc, seq2seq  # noqa: E402
from speechbrain.nnet import RNN, embedding, linear  # noqa: E402

generator = torch.Generator().manual_seed(0)
SAMPLES, FRAMES, WORDS = torch.tensor([4000, 2500]), torch.tensor([12, 5]), torch.tensor([2, 4])
WAVS = zero_padding(torch.randn(2, 4000, generator=generator), SAMPLES)
ENCODED = zero_padding(torch.randn(2, 12, 6, generator=generator), FRAMES)
TOKENS = torch.tensor([[0, 1, 0, 0], [0, 2, 3, 1]])


def decoder_parts():
    torch.manual_seed(0)
    decoder = RNN.AttentionalRNNDecoder("gru", "content", 8, 8, 1, enc_dim=6, input_size=3)
    return embedding.Embedding(4, 3), decoder, linear.Linear(4, input_size=8)


@pytest.mark.parametrize("wrap", [lambda part: part, Adapter], ids=["bare", "wrapped"])
def test_an_augmenter_gives_a_length_for_every_row(wrap):
    def build(wrap):
        parts = [wrap(time_domain.SpeedPerturb(16000, [80])), wrap(time_domain.DropChunk(10, 50))]
        return parts, augmenter.Augmenter(False, False, True, 2, augmentations=parts)

    parts, inner = build(wrap)
    adapter, bare = Adapter(inner), build(lambda part: part)[1]
    refuse_unadapted({"speed": parts[0], "drop": parts[1], "augment": adapter})
    torch.manual_seed(0)
    wavs, lengths = adapter(WAVS, SAMPLES)
    torch.manual_seed(0)
    assert torch.equal(wavs, bare(WAVS, SAMPLES / 4000)[0])
    assert lengths.tolist() == [4000, 2500, 5000, 3125]
    assert adapter.replicate_labels(WORDS).tolist() == [2, 4, 2, 4]


def test_a_decoder_gets_the_encoders_lengths():
    embed, decoder, _ = decoder_parts()
    embedded, adapter = Adapter(embed)(TOKENS), copy.deepcopy(Adapter(decoder))
    expected, attention = decoder(embedded, ENCODED, FRAMES / 12)
    assert attention[1, :, 5:].max() == 0
    assert torch.equal(adapter(embedded, ENCODED, FRAMES)[0], expected)
    assert torch.equal(adapter(embedded, ENCODED, wav_len=FRAMES)[0], expected)
    assert torch.equal(adapter.module(embedded, ENCODED, FRAMES)[0], expected)
    decoded, lengths = adapter(embedded, WORDS, enc_states=ENCODED, wav_len=FRAMES)
    assert torch.equal(decoded[1], expected[1])
    assert lengths.tolist() == WORDS.tolist()
    with pytest.raises(InputError, match="takes the lengths of enc_states"):
        adapter(embedded, WORDS, enc_states=ENCODED)


@pytest.mark.parametrize("wrap", [lambda part: part, Adapter], ids=["bare", "wrapped"])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (seq2seq.S2SRNNGreedySearcher, {}),
        (seq2seq.S2SRNNBeamSearcher, {"beam_size": 2}),
        (seq2seq.S2SRNNBeamSearcher, {"beam_size": 2, "topk": 2, "return_topk": True}),
    ],
)
def test_a_searcher_returns_its_own_result(kind, settings, wrap):
    limits = {"bos_index": 0, "eos_index": 0, "min_decode_ratio": 0, "max_decode_ratio": 0.5}
    expected = kind(*decoder_parts(), **limits, **settings)(ENCODED, FRAMES / 12)
    searcher = Adapter(kind(*map(wrap, decoder_parts()), **limits, **settings))
    torch.testing.assert_close(searcher(ENCODED, FRAMES), expected)


def test_a_ctc_searcher_stops_at_the_padding():
    searcher = ctc.CTCBeamSearcher(blank_index=0, vocab_list=list("-abcd "), beam_size=3)
    log_probs = (5 * torch.eye(6)[torch.arange(12) % 4 + 1]).log_softmax(-1).repeat(2, 1, 1)
    found = Adapter(searcher)(log_probs, torch.tensor([12, 3]))
    assert [hypotheses[0].text for hypotheses in found] == ["abcdabcdabcd", "abc"]
