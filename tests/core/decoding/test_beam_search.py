import gzip

import pytest
import torch

from motet.core.decoding import BeamSearch, write_arpa
from motet.core.decoding.hotwords import Hotwords
from motet.core.text import SentencePiece
from motet.utils.encoding import default_encoding
from motet.utils.errors import InputError

pytest.importorskip("flashlight")

TEXTS = ["the cat sat", "the cat sat still", "a hat", "all cats see a hat", "see see the cat"]


class Letters:
    """Like wav2vec2's tokenizer, with a token between words."""

    alphabet = "_ acehilst"
    pieces = tuple(alphabet.replace(" ", "▁"))
    blank_id = 0

    def encode(self, text):
        return [self.alphabet.index(letter) for letter in text if letter in self.alphabet]

    def decode(self, ids):
        return "".join(self.alphabet[token] for token in ids)

    def __len__(self):
        return len(self.alphabet)


@pytest.fixture(scope="module", params=["unigram", "bpe", "char", "word", "letters"])
def tokenizer(request, tmp_path_factory):
    if request.param == "letters":
        return Letters()
    folder = tmp_path_factory.mktemp("tokenizer")
    rows = [f"u{number},u.wav,1,{text}" for number, text in enumerate(TEXTS)]
    (folder / "train.csv").write_text("\n".join(["id,wav,duration,text", *rows]))
    return SentencePiece(
        model_dir=folder / "model",
        vocab_size=15,
        annotation_train=folder / "train.csv",
        annotation_read="text",
        model_type=request.param,
    )


@pytest.fixture
def arpa(tmp_path):
    write_arpa(TEXTS, tmp_path / "lm.arpa")
    return tmp_path / "lm.arpa"


def spoken(text, tokenizer, hold=1):
    """A confident network's output, with each token held for some frames."""
    path = [tokenizer.blank_id]
    for token in tokenizer.encode(text):
        path += [tokenizer.blank_id] * (token == path[-1]) + [token] * hold
    return (12.0 * torch.eye(len(tokenizer))[path]).log_softmax(-1)


def between(likelier, other):
    """The letters of two texts of one length, the first slightly ahead."""
    return (0.55 * spoken(likelier, Letters()).exp() + 0.45 * spoken(other, Letters()).exp()).log()


def decode(search, log_probs, hotwords=None):
    hotwords = hotwords and Hotwords(hotwords, Letters(), 2)
    return search(log_probs[None], torch.tensor([len(log_probs)]), Letters(), hotwords)[0]


@pytest.mark.parametrize("hold", [1, 4])
def test_clear_speech_is_read_as_it_is(tokenizer, arpa, hold):
    texts = ["all cats see see a hat still", "a", ""]
    rows = [spoken(text, tokenizer, hold) for text in texts] + [torch.zeros(0, len(tokenizer))]
    log_probs = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=torch.nan)
    lengths = torch.tensor([len(row) for row in rows])
    for search in BeamSearch(arpa), BeamSearch(words=" ".join(TEXTS).split()), BeamSearch():
        assert search(log_probs, lengths, tokenizer) == [*texts, ""]


def test_the_language_model_decides_a_close_call(arpa):
    log_probs = between("the hat sat", "the cat sat")
    assert decode(BeamSearch(arpa, lm_weight=0), log_probs) == "the hat sat"
    assert decode(BeamSearch(arpa), log_probs) == "the cat sat"
    packed = arpa.with_suffix(".gz")
    packed.write_bytes(gzip.compress(arpa.read_bytes()))
    assert decode(BeamSearch(packed), log_probs) == "the cat sat"


@pytest.mark.parametrize("lm_weight", [0, 0.5])
def test_hotwords_join_the_language_model(arpa, lm_weight):
    search, log_probs = BeamSearch(arpa, lm_weight=lm_weight), between("the cat", "the hat")
    assert decode(search, log_probs, ["The Hat"]) == "the hat"
    assert decode(search, log_probs, ["hat still"]) == decode(search, log_probs) == "the cat"
    unknown = between("the cats sat", "the tish sat")
    assert decode(search, unknown, ["Tish"]) == "the tish sat"


def test_hotwords_without_a_language_model():
    for search in BeamSearch(), BeamSearch(words=["a", "cat"]):
        assert decode(search, between("a cat", "a hat"), ["hat"]) == "a hat"


PREFACE = "By a toolkit. The layout:\n\\data\\\nngram 1=nr\n\n\\1-grams:\np word\n\\end\\\n\n"


@pytest.mark.parametrize(
    "change",
    [
        lambda text: PREFACE + text,
        lambda text: PREFACE + text.replace("\t", " ").replace("=", "=  ") + "Made today.\n",
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    ],
)
@pytest.mark.parametrize("name", ["other.arpa", "other.gz"])
def test_a_model_as_other_toolkits_write_it(arpa, change, name, caplog):
    data = change(arpa.read_text()).encode()
    (other := arpa.with_name(name)).write_bytes(gzip.compress(data) if "gz" in name else data)
    assert decode(BeamSearch(other), between("the hat sat", "the cat sat")) == "the cat sat"
    assert not caplog.text


def test_a_model_of_single_words(tmp_path):
    rows = "-0.5 </s>\n-99 <s>\n-0.5 cat\n-3 hat\n-9 <unk>"
    (tmp_path / "a").write_text(f"\\data\\\nngram 1=5\n\n\\1-grams:\n{rows}\n\n\\end\\\n")
    assert decode(BeamSearch(tmp_path / "a"), between("hat", "cat")) == "cat"


def test_files_in_an_old_encoding(arpa, monkeypatch):
    monkeypatch.setattr(Letters, "alphabet", Letters.alphabet.replace("c", "ç"))
    arpa.write_bytes(arpa.read_text().replace("c", "ç").encode("cp1252"))
    (words := arpa.with_name("words.txt")).write_text("the\nhat\nçat\nsat\n", encoding="cp1252")
    for search in BeamSearch(arpa), BeamSearch(arpa, words=words):
        with default_encoding("cp1252"):
            assert decode(search, between("the hat sat", "the çat sat")) == "the çat sat"


def test_only_listed_words_are_written(tmp_path, caplog):
    (tmp_path / "words.txt").write_text("the\r\n\r\nhat HH AE T\r\ndog\r\n", encoding="utf-8-sig")
    search = BeamSearch(words=tmp_path / "words.txt")
    assert decode(search, between("the cat", "the hat")) == "the hat"
    assert "can't write 1 of the 3 words, such as 'dog'" in caplog.text


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "the cat sat\n", "is not an ARPA model"),
        (lambda text: "", "is not an ARPA model"),
        (lambda text: text[: len(text) // 2], r"near line \d+: not a sound ARPA model"),
        (lambda text: text.replace("-99.0000000", "never"), 'near line 8: .* parse "never"'),
        (lambda text: PREFACE + text.replace("-99.0000000", "never"), "near line 16: "),
        (lambda text: text.replace("ngram 2=", "ngram 2=1"), r"near line \d+: not a sound"),
    ],
)
def test_a_malformed_model_gets_one_short_line(arpa, damage, message):
    arpa.write_text(damage(arpa.read_text()))
    with pytest.raises(InputError, match=message) as caught:
        decode(BeamSearch(arpa), spoken("a", Letters()))
    assert "\n" not in str(caught.value)
    assert ".cc" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n", "holds no words"),
        (b"caf\xc3\xa9\ncaf\xe9\n", "words.txt, line 2 is not UTF-8"),
        (b"THE\nCAT\n", "in the case and alphabet of the transcripts"),
        (b"\\data\\\nngram 1=3\n", "Give it as language_model"),
    ],
)
def test_a_malformed_word_list_is_explained(tmp_path, content, message):
    (tmp_path / "words.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        decode(BeamSearch(words=tmp_path / "words.txt"), spoken("a", Letters()))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: BeamSearch(beam_size=0), "beam_size is 0"),
        (lambda: BeamSearch(lm_weight="high"), "lm_weight is 'high'"),
        (lambda: decode(BeamSearch("absent.arpa"), torch.zeros(3, 10)), "no such file"),
        (lambda: decode(BeamSearch(), torch.zeros(3, 4)), r"\[batch, frames, 10\]"),
        (lambda: BeamSearch()(torch.zeros(1, 3, 10), torch.ones(1), Letters()), "whole numbers"),
        (lambda: BeamSearch()(torch.zeros(1, 3, 10), [4], Letters()), "up to 3"),
    ],
)
def test_other_mistakes_are_explained(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
