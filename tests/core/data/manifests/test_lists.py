"""Lists without a header."""

import pytest

from motet.utils.errors import InputError
from tests.core.data.corpus import read_written, record

NAMES = ["ash", "elm", "oak"]
SPEAKERS = ["mia", "mia", "tom"]
TEXTS = ["Rain is due.", "Shut it, stop", "We left early."]


def listed(folder, form, texts=TEXTS, speakers=SPEAKERS):
    for name in NAMES:
        record(folder / f"wavs/{name}.wav", 0.1)
    rows = zip(NAMES, speakers, texts, strict=True)
    content = "".join(form.format(name=n, who=who, text=text) + "\n" for n, who, text in rows)
    return read_written(folder, content, "list.txt")


@pytest.mark.parametrize(
    "form",
    [
        "{name}|{text}",
        "{name}\t{text}",
        "{text}|{name}",
        '"{name}"|"{text}"',
        "{name}||{text}",
        "{name}|{text}|{text}|0.1",
        "{name}|{who}|{text}",
        "{name}|{text}|{who}",
        "{who}|{name}|{text}",
        "{name}|{who}|{text}|{text}",
        "wavs/{name}.wav\t{who}\t{text}",
        "wavs/{name}.wav|{who}|EN|{text}",
        "{name}|wavs/{name}.wav|{text}",
    ],
)
def test_columns_in_any_order(tmp_path, form):
    columns = listed(tmp_path, form)
    assert columns["wav"] == [f"{tmp_path}/wavs/{name}.wav" for name in NAMES]
    assert (columns["text"], columns.get("speaker")) == (TEXTS, SPEAKERS if "who" in form else None)


@pytest.mark.parametrize(
    ("speakers", "texts"),
    [
        (["3", "3", "12"], TEXTS),
        (["Mia Lund", "Mia Lund", "Tom Ek"], TEXTS),
        (SPEAKERS, ["明天会下雨", "请把门关上", "我们走得很早"]),
    ],
)
def test_a_guess_of_speakers_is_stated(tmp_path, caplog, speakers, texts):
    columns = listed(tmp_path, "{name}|{who}|{text}", texts, speakers)
    assert (columns["speaker"], columns["text"]) == (speakers, texts)
    assert "read as file|speaker|text" in caplog.text


def test_a_second_spelling_is_no_speaker(tmp_path):
    columns = listed(
        tmp_path, "{name}|{text}|{who}", ["明天会下雨"] * 3, ["ming tian hui xia yu"] * 3
    )
    assert columns["text"][0] == "明天会下雨" and "speaker" not in columns


@pytest.mark.parametrize("word", ["stop", "text", "file", "key", "go, start"])
@pytest.mark.parametrize("place", [0, 1])
def test_a_word_that_could_name_a_column_is_no_header(tmp_path, word, place):
    texts = ["yes", "no"]
    texts.insert(place, word)
    assert listed(tmp_path, "{name}|{text}", texts)["text"] == texts
    numbered = "".join(f"u{n}|{text}\n" for n, text in enumerate(texts))
    assert read_written(tmp_path, numbered)["text"] == texts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("u1|mia|yes\nu2|mia|no\nu3|tom|yes\n", "no row that names"),
        ("u1|mia|sad|It rains.\nu2|mia|sad|It is cold.\n", "no row that names"),
        ("u1,go\nu2,stop\nu3,left\n", "no row that names"),
        ("a.wav\t32000\nb.wav\t16000\n", "no row that names"),
        ("u1|this | that\nu2|It rains.\nu3|It is cold.\n", "row 1 has 3 cells"),
    ],
)
def test_lists_that_could_mean_several_things_are_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_written(tmp_path, content, "metadata.csv")
