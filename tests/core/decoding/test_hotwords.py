import itertools
import random
import re

import numpy as np
import pytest

from motet.core.decoding.hotword_search import HotwordSearch
from motet.core.decoding.hotwords import Hotwords
from motet.utils.errors import InputError
from tests.core.decoding.vocabularies import vocabulary

SMALL = vocabulary(*"▁'abcdefghijklmnopqrstuvwxyzé")


def bonus(hotwords, tokens):
    state, total = hotwords.start, 0.0
    for token in tokens:
        state, gained = hotwords.step(state, token)
        total += gained
    return total + hotwords.finish(state)


def test_each_letter_in_a_whole_hotword_gains_once():
    """Against a search for the phrases in the text, with phrases that overlap and nest."""
    draw, tokenizer = random.Random(0), vocabulary("▁", "a", "b", "▁a", "▁b", "ab", "▁ab")
    words = ["a", "b", "ab", "ba", "aab"]
    for _ in range(300):
        phrases = [" ".join(draw.choices(words, k=draw.randint(1, 3))) for _ in range(4)]
        tokens = draw.choices(range(2, 9), k=12)
        text = "".join(tokenizer.pieces[token] for token in tokens).replace("▁", " ")
        text = f" {' '.join(text.split())} "
        covered = {
            place
            for phrase in phrases
            for found in re.finditer(f"(?= ({phrase}) )", text)
            for place in range(*found.span(1))
            if text[place] != " "
        }
        assert bonus(Hotwords(phrases, tokenizer, 0.5), tokens) == len(covered) / 2


@pytest.mark.parametrize(
    ("phrase", "pieces", "letters"),
    [
        ("new york", ["▁New", "▁Y", "ork", ","], 5),
        ("Jean-Luc", ["▁jean", "▁", "▁luc"], 4),
        ("Jean Luc", ["▁Jean", "-", "Luc"], 4),
        ("O’Neil", ["O", "'", "NEIL"], 4),
        ("Ann", ["▁ann", "a"], 0),
        ("Ann", ["▁jo", "ann"], 0),
        ("北京", ["在", "北", "京", "了"], 2),
        ("北京", ["▁北", "▁京"], 2),
        ("GPU", ["用", "GPU", "了"], 2),
    ],
)
def test_text_matches_however_the_model_writes_it(phrase, pieces, letters):
    """A token earns for two letters at most."""
    hotwords = Hotwords([phrase], vocabulary(*pieces, *"".join(pieces)), 1)
    assert bonus(hotwords, range(2, 2 + len(pieces))) == pytest.approx(letters)


def test_letters_that_the_model_lacks_are_named(caplog):
    given = ["CAFÉ", "cafe\u0301s", "Zoë", "Straße", "R2D2", "AT&T", "'Big Ben'"]
    assert Hotwords(given, SMALL).phrases == ["café", "cafés", "zoe", "strasse", "big ben"]
    marks, letters = caplog.messages
    assert "'Zoë' as 'zoe'" in marks
    assert "has no & 2, so it can't write 'R2D2', 'AT&T'" in letters
    with pytest.raises(InputError, match="can't write 'Москва'"):
        Hotwords(["Москва"], SMALL)


def test_a_model_of_whole_words_takes_only_those(caplog):
    assert Hotwords(["Do re", "red"], vocabulary("▁do", "▁re")).phrases == ["do re"]
    assert "can't write 'red'" in caplog.text


@pytest.mark.parametrize(
    "data",
    [
        "café\nnew york\n".encode(),
        "\ufeff# Places\r\n\r\n  Café \r\nNew\u00a0 York  # a city\r\ncafé".encode(),
        "Café\r\nNew York\r\n".encode("utf-16"),
        '"Café", "New York",\n'.encode(),
        "- Café\n2. New York.\n".encode(),
        "Hotwords:\ncafé; new york".encode(),
        "word,weight\ncafé :2.5\nnew york\t3\n".encode(),
    ],
)
def test_a_file_as_people_write_it(tmp_path, data, caplog):
    (path := tmp_path / "hotwords.txt").write_bytes(data)
    assert Hotwords(path, SMALL).phrases == ["café", "new york"]
    assert ("has several fields" in caplog.text) == bool(re.search(b"[,;]", data))


def test_what_is_no_list_of_hotwords_is_refused(tmp_path):
    (tmp_path / "empty.txt").write_text("# none yet\n")
    (tmp_path / "names.docx").write_bytes(b"PK\3\4names")
    for given, message in [
        (tmp_path / "empty.txt", "holds no words"),
        (tmp_path / "names.docx", "not plain text"),
        ("Kubernetes", "Can't read hotwords from Kubernetes.* a list"),
        (["a", 7], "holds 7, which is not text"),
        ({"a": 2.0}, "One weight holds"),
    ]:
        with pytest.raises(InputError, match=message):
            Hotwords(given, SMALL)
    for weight in 0, -1, float("nan"), "2":
        with pytest.raises(InputError, match="weight must be a number above 0"):
            Hotwords(["a"], SMALL, weight)


def test_the_search_finds_the_best_of_all_paths():
    draw = np.random.default_rng(0)
    hotwords = Hotwords(["ab", "a a"], vocabulary("▁a", "a", "b"), 1.5)
    paths = list(itertools.product([0, 2, 3, 4], repeat=5))
    bonuses = [bonus(hotwords, [t for t, _ in itertools.groupby(path) if t]) for path in paths]
    changed = 0
    for _ in range(30):
        log_probs = np.log(draw.dirichlet(np.ones(5), 5))
        log_probs[:, 1] = -np.inf
        best = paths[np.argmax(log_probs[range(5), paths].sum(1) + bonuses)]
        search = HotwordSearch(hotwords, 0)
        assert (*search.feed(log_probs), *search.rest()) == best
        changed += best != tuple(log_probs.argmax(1))
    assert changed > 10


def test_frames_in_parts_give_the_same_path_and_little_stays_open():
    draw = np.random.default_rng(1)
    hotwords = Hotwords(["ab", "a ba"], vocabulary("▁", "a", "b"))
    log_probs = np.log(draw.dirichlet(np.ones(5), 500))
    whole, parted = HotwordSearch(hotwords, 0), HotwordSearch(hotwords, 0)
    path = [token for part in np.array_split(log_probs, 600) for token in parted.feed(part)]
    assert path + parted.rest() == whole.feed(log_probs) + whole.rest()
    assert len(parted.rest()) < 30


def test_hotwords_that_break_off_leave_the_greedy_path_even_in_a_narrow_beam():
    tokenizer = vocabulary("▁", "a", "b", "z")
    log_probs = np.log(np.random.default_rng(2).dirichlet(np.ones(6), 200))
    log_probs[:, 5] = -50
    search = HotwordSearch(Hotwords(["ababz", "bbaz", "aaz"], tokenizer, 5), 0, beam_size=1)
    assert search.feed(log_probs) + search.rest() == log_probs.argmax(1).tolist()
