import logging
import pickle
import re

import pytest

from motet.core.data import DynamicItemDataset, read_manifest, write_manifest
from motet.core.text import SentencePiece
from motet.core.text.pieces import learn_pieces
from motet.templates import demo
from motet.utils.errors import InputError

TEXTS = ["one two three", "two three four", "three four five six", "seven one one", "nine eight"]
AWKWARD = ["tʰa x² ﬁ", "می\u200cخواهم", "น้ำ", "$5 {laugh} <unk> <s> 007", "ab " * 3000 + "ж"]


@pytest.mark.parametrize("model_type", ["unigram", "bpe", "char", "word"])
def test_text_comes_back_as_it_was(tmp_path, model_type):
    texts = TEXTS * 300 + AWKWARD
    tokenizer = SentencePiece(tmp_path / "a b,c", None, texts, model_type=model_type)
    for text in TEXTS + AWKWARD:
        ids = tokenizer.encode(text)
        assert tokenizer.decode(ids) == text
        assert all(tokenizer.unk_id < i < len(tokenizer) for i in ids)
    assert tokenizer.encode(" one\t\u00a0two\n") == tokenizer.encode("one two")
    assert tokenizer.unk_id in tokenizer.encode("Ω")
    assert tokenizer.decode([tokenizer.blank_id, *tokenizer.encode("one")]) == "one"


def test_every_source_and_order_gives_the_same_tokenizer(tmp_path):
    rows = [{"id": str(i), "text": text} for i, text in enumerate(TEXTS)]
    write_manifest(tmp_path / "train.csv", rows)
    dataset = DynamicItemDataset(rows)
    sources = [TEXTS, reversed(TEXTS), tmp_path / "train.csv", dataset, dataset.table]
    fitted = [SentencePiece(tmp_path / str(i), 20, source) for i, source in enumerate(sources)]
    assert len({tokenizer.fingerprint for tokenizer in fitted}) == 1
    assert len({path.read_bytes() for path in tmp_path.glob("*/tokenizer.model")}) == 1
    assert len(fitted[0]) == 20


def test_it_is_fitted_again_only_when_text_or_settings_change(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    manifest = tmp_path / "train.csv"
    write_manifest(manifest, [{"id": "a", "text": "one two"}])
    first = SentencePiece(tmp_path, None, manifest)
    assert SentencePiece(tmp_path, None, manifest).fingerprint == first.fingerprint
    assert caplog.text.count("Skipping") == 1
    write_manifest(manifest, [{"id": "a", "text": "one six"}])
    assert "x" in SentencePiece(tmp_path, None, manifest).pieces
    assert "▁six" in SentencePiece(tmp_path, None, manifest, model_type="word").pieces


@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
def test_a_size_that_does_not_fit_names_one_that_does(tmp_path, model_type):
    for size, bound in [(1000, "at most"), (5, "at least")]:
        with pytest.raises(InputError, match=bound) as caught:
            SentencePiece(tmp_path, size, TEXTS, model_type=model_type)
        fits = int(re.search(rf"{bound} (\d+)", str(caught.value))[1])
        assert len(SentencePiece(tmp_path, fits, TEXTS, model_type=model_type)) == fits


def test_characters_are_never_dropped_and_words_not_silently(tmp_path, caplog):
    with pytest.raises(InputError, match="at least 17"):
        SentencePiece(tmp_path, 10, TEXTS, model_type="char")
    assert len(SentencePiece(tmp_path, 100, TEXTS, model_type="char")) == 17
    assert len(SentencePiece(tmp_path, None, TEXTS, model_type="word")) == 11
    assert "rare words" not in caplog.text
    assert len(SentencePiece(tmp_path, 8, TEXTS, model_type="word")) == 8
    assert "3 rare words" in caplog.text


def test_an_alphabet_larger_than_the_default_size_is_kept(tmp_path):
    text = "".join(map(chr, range(0x4E00, 0x5000)))
    tokenizer = SentencePiece(tmp_path, None, [text])
    assert tokenizer.decode(tokenizer.encode(text)) == text


@pytest.mark.parametrize(
    "commands",
    [
        ["zero", "one", "two", "three", "eight", "on", "only"],
        ["lights on", "lights off", "volume up", "turn off the heating", "stop"],
        ["开灯", "关灯", "播放音乐"],
        ["don't", "mp3", "Geschirrspülmaschine"],
        ["wake"],
    ],
)
def test_the_words_of_short_commands_are_whole_pieces(tmp_path, commands):
    tokenizer = SentencePiece(tmp_path, None, commands * 30)
    assert [len(tokenizer.encode(line)) for line in commands] == [len(c.split()) for c in commands]
    backwards = commands[0][::-1]
    assert tokenizer.decode(tokenizer.encode(backwards)) == backwards


def test_sentences_give_the_pieces_of_their_text_alone(tmp_path):
    lines = sorted(read_manifest(demo.FOLDER / "train.csv")["text"].to_pylist())
    SentencePiece(tmp_path, None, lines)
    assert (tmp_path / "tokenizer.model").read_bytes() == learn_pieces(lines, "unigram", 256, [])


def test_a_stored_tokenizer_that_spells_commands_out_is_kept(tmp_path, caplog):
    lines = sorted(["two", "three", "eight"] * 30)
    (tmp_path / "tokenizer.model").write_bytes(learn_pieces(lines, "unigram", 256, []))
    stored = SentencePiece.load(tmp_path)
    assert len(stored.encode("three")) > 1
    assert SentencePiece(tmp_path, None, lines).fingerprint == stored.fingerprint
    assert "delete that folder" in caplog.text
    assert len(SentencePiece(tmp_path, None, [*lines, "six"]).encode("three")) == 1


@pytest.mark.long
def test_a_letter_that_occurs_once_in_fifty_million_is_kept(tmp_path):
    tokenizer = SentencePiece(tmp_path, None, ["ab" * 500] * 50_000 + ["ж"], model_type="char")
    assert "ж" in tokenizer.pieces


def test_a_users_symbol_is_one_piece(tmp_path):
    tokenizer = SentencePiece(tmp_path, None, TEXTS, user_defined_symbols=["[noise]"])
    assert tokenizer.pieces.index("[noise]") in tokenizer.encode("one [noise]")


def test_it_is_saved_and_pickled(tmp_path):
    tokenizer = SentencePiece(tmp_path / "fitted", 20, TEXTS)
    tokenizer.save(tmp_path / "saved")
    for copy in (SentencePiece.load(tmp_path / "saved"), pickle.loads(pickle.dumps(tokenizer))):
        assert copy.fingerprint == tokenizer.fingerprint
        assert copy.encode("nine two") == tokenizer.encode("nine two")
    (tmp_path / "saved/tokenizer.model").write_text("damaged")
    with pytest.raises(InputError, match="Can't read a tokenizer"):
        SentencePiece.load(tmp_path / "saved")


def test_bad_input_is_named(tmp_path):
    write_manifest(tmp_path / "train.csv", [{"id": "a", "text": "one"}])
    for arguments, message in [
        ((["", " "],), "no text"),
        ((["a▁b"],), "keeps for its own use"),
        ((tmp_path / "train.csv", "txt"), "Did you mean 'text'"),
        ((TEXTS, "text", "BPE"), "Did you mean 'bpe'"),
    ]:
        with pytest.raises(InputError, match=message):
            SentencePiece(tmp_path, None, *arguments)
