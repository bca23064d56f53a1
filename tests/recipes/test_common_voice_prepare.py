import pytest

from motet.core.data import read_manifest
from motet.recipes.common_voice.prepare import find_language, normalized, prepare_common_voice
from motet.utils.errors import InputError
from tests.recipes.tiny import make_common_voice


def test_an_empty_sheet_gives_no_manifest_and_quotes_are_text(tmp_path):
    corpus = find_language(make_common_voice(tmp_path, utterances=3), "en")
    assert find_language(corpus, "en") == corpus
    sheet = corpus / "train.tsv"
    sheet.write_text(sheet.read_text().replace("\tThree zero", '\t"Three, zero', 1))
    (corpus / "clip_durations.tsv").unlink()
    for normalize, text in (True, "three zero six five"), (False, '"Three, zero six five.'):
        manifests = prepare_common_voice(corpus, "en", normalize, tmp_path / "out")
        assert list(manifests) == ["train_data", "test_data"]
        first, _, _ = read_manifest(manifests["train_data"]).to_pylist()
        assert (first["text"], first["speaker"]) == (text, "m1")
        assert first["duration"] == pytest.approx(1.66, abs=0.1)

    with pytest.raises(InputError, match="--language to one of en"):
        find_language(tmp_path, "de")
    sheet.write_text(sheet.read_text() + "m1\tcut")
    with pytest.raises(InputError, match=r"train\.tsv:5 is cut short"):
        prepare_common_voice(corpus, "en", True, tmp_path / "out")


@pytest.mark.parametrize(
    ("sentence", "language", "expected"),
    [
        ("'Ɛnyɛ saa,' – M’ani!", "tw", "ɛnyɛ saa m'ani"),
        ("Cafe\N{COMBINING ACUTE ACCENT}?", "fr", "café"),
        ("यह किताब है।", "hi", "यह किताब है"),
        ("Işık İzmir'de.", "tr", "ışık izmir'de"),
        ("O‘g‘lim keldi.", "uz", "o'g'lim keldi"),
        ("你好，朋友。", "zh-CN", "你好朋友"),
    ],
)
def test_normalizing_keeps_what_is_spoken(sentence, language, expected):
    assert normalized(sentence, language) == expected


def test_a_folder_that_the_first_release_prepared_keeps_its_text(tmp_path, caplog):
    (tmp_path / "train.tsv").write_text(
        "client_id\tpath\tsentence\nc\ta.mp3\tUn col·legi.\n", "utf-8"
    )
    (tmp_path / "clip_durations.tsv").write_text("clip\tduration[ms]\na.mp3\t900\n")

    def prepared(normalize):
        path = prepare_common_voice(tmp_path, "ca", normalize, tmp_path / "out")["train_data"]
        return read_manifest(path)["text"][0].as_py()

    assert [prepared(True), prepared(False), prepared(True)] == [
        "un col·legi",
        "Un col·legi.",
        "un col·legi",
    ]
    manifest = tmp_path / "out/train.csv"
    manifest.write_text(manifest.read_text("utf-8").replace("l·l", "l l"), "utf-8")
    assert prepared(True) == "un col legi"
    assert "so that its runs can resume" in caplog.text
    assert prepared(False) == "Un col·legi."


def test_the_real_layout(real_data, tmp_path):
    corpus = find_language(real_data / "common_voice", "tw")
    manifests = prepare_common_voice(corpus, "tw", True, tmp_path)
    sizes = {name: len(read_manifest(path)) for name, path in manifests.items()}
    assert sizes == {"train_data": 205, "test_data": 20}
