import pytest
from hypothesis import given
from hypothesis import strategies as st

from motet.core.decoding import write_arpa
from motet.utils.errors import InputError

kenlm = pytest.importorskip("flashlight.lib.text.decoder.kenlm")
Dictionary = pytest.importorskip("flashlight.lib.text.dictionary").Dictionary

sentences = st.lists(st.sampled_from([*"abcdé", "<unk>"]), min_size=1, max_size=7)


def next_words(path, vocabulary, history):
    model = kenlm.KenLM(str(path), Dictionary(vocabulary))
    state = model.start(False)
    for word in history:
        state, _ = model.score(state, vocabulary.index(word if word in vocabulary else "<unk>"))
    return {word: 10 ** model.score(state, number)[1] for number, word in enumerate(vocabulary)}


@given(st.lists(sentences, min_size=1, max_size=40), sentences, st.integers(2, 6))
def test_after_any_history_kenlm_finds_probabilities_that_sum_to_one(
    tmp_path_factory, corpus, history, order
):
    path = tmp_path_factory.getbasetemp() / "sums.arpa"
    write_arpa(map(" ".join, corpus), path, order)
    vocabulary = sorted({"</s>", "<unk>"}.union(*corpus))
    for words in ([], history, corpus[0][:-1]):
        assert sum(next_words(path, vocabulary, words).values()) == pytest.approx(1, abs=1e-5)


def test_a_word_of_many_contexts_is_likelier_in_a_new_one_than_a_commoner_word(tmp_path):
    texts = ["san francisco"] * 9 + ["my glasses", "your glasses", "her glasses"]
    write_arpa(texts, tmp_path / "lm.arpa")
    vocabulary = ["san", "francisco", "glasses", "<unk>"]
    after_new = next_words(tmp_path / "lm.arpa", vocabulary, ["reading"])
    assert after_new["glasses"] > after_new["francisco"] > after_new["<unk>"] > 0
    assert next_words(tmp_path / "lm.arpa", vocabulary, ["san"])["francisco"] > 0.8


def test_the_order_of_sentences_does_not_matter(tmp_path):
    texts = ["a b c", "b c", "", "c a a"]
    write_arpa(texts, tmp_path / "forth")
    write_arpa(reversed(texts), tmp_path / "back")
    assert (tmp_path / "forth").read_bytes() == (tmp_path / "back").read_bytes()


@pytest.mark.parametrize(
    ("texts", "order", "message"),
    [(["", " "], 3, "no text"), ("text.txt", 3, "not a name"), (["a"], 1, "from 2 to 6")],
)
def test_mistakes_are_explained(tmp_path, texts, order, message):
    with pytest.raises(InputError, match=message):
        write_arpa(texts, tmp_path / "lm.arpa", order)
