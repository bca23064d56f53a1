"""Subtitles and other annotations as manifests."""

import json

import numpy as np
import pytest
import soundfile

from motet.core.cli import main
from motet.core.data import read_manifest
from motet.core.inference.formats import as_srt, as_vtt
from motet.core.inference.transcript import Transcript, Word
from motet.utils.errors import InputError
from tests.core.data.corpus import record
from tests.core.data.manifests import annotated
from tests.core.data.manifests.annotated import AUDACITY, FILES, SPANS, SRT, VTT, textgrid


@pytest.fixture
def read(tmp_path):
    def read(files, audio="talk.wav", source="", **options):
        for name in audio.split():
            record(tmp_path / name, 4, rate=8000)
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_manifest(tmp_path / source, **options)

    return read


def spans(table):
    return [
        (start := row["wav"]["offset"], start + row["duration"], *map(row.get, ["text", "speaker"]))
        for row in table.to_pylist()
    ]


def cues(*texts):
    return "".join(
        f"00:00:{n:02},000 --> 00:00:{n + 1:02},000\n{t}\n\n" for n, t in enumerate(texts)
    )


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-16", " \r\n")])
def test_every_format_gives_the_same_spans(read, tmp_path, caplog, name, encoding, end):
    content = FILES[name].replace("\n", end).rstrip().encode(encoding)
    table = read({name: content})
    assert spans(table) == [
        (start, stop, None if "rttm" in name else text, None if "txt" in name else speaker)
        for start, stop, text, speaker in SPANS
    ]
    assert table["id"].to_pylist() == ["talk-00000500", "talk-00002000"]
    assert read_manifest(tmp_path / name) == table
    assert ("--tiers" in caplog.text) if "TextGrid" in name else not caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.srt", SRT.replace("000 -->", "000 ->"), "line 6: .* is not one cue"),
        ("a.srt", SRT.replace("\n\n", "\n"), "line 1: .* is not one cue"),
        ("a.srt", SRT.replace("\n42", "\n\n42"), "line 10: '42' is not one cue"),
        ("a.vtt", VTT.replace("00:00:03", "00:00:01"), "can't run from 2.000 s to 1.500 s"),
        ("a.TextGrid", FILES["talk.short.TextGrid"][:-60], "cut short"),
        ("a.TextGrid", FILES["talk.TextGrid"].replace("1.75", "1,75"), "'1,75' is not a number"),
        ("a.TextGrid", FILES["talk.TextGrid"].replace("size = 3", "size = 2"), "follows the last"),
        ("a.TextGrid", "ooBinaryFile", "doesn't hold a TextGrid in text form"),
        ("a.eaf", annotated.elan()[:-30], "damaged .*line"),
        ("a.eaf", annotated.elan().replace('ID="t5"', 'ID="t6"'), "lacks 't5'"),
        ("a.eaf", annotated.elan().replace(' TIME_VALUE="1500"', ""), "'B' has no time"),
        ("a.stm", annotated.STM.replace("Bob ", ""), "line 4: .* should be written as"),
        ("a.rttm", annotated.RTTM.replace("Bob", "Bob de Wit"), "line 3"),
        ("a.txt", AUDACITY + "and more", "line 4"),
        ("a.vtt", "WEBVTT\n", "has no span"),
        ("b.srt", SRT, "no recording named 'b'"),
    ],
)
def test_a_faulty_file_is_refused(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read({name: content}, "a.wav", name)


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("<unk> a < b &amp; R&D [music]", "<unk> a < b & R&D [music]"),
        ("- Yes<br>-No\n-5 it is", "Yes No -5 it is"),
        ("<ruby>今日<rt>きょう</rt></ruby>は、\n雨", "今日は、雨"),
        ("Note: 9:30 is late", "Note: 9:30 is late"),
    ],
)
def test_markup_is_dropped_and_words_stay(read, written, text):
    assert read({"talk.srt": cues(written, "so")})["text"].to_pylist() == [text, "so"]


@pytest.mark.parametrize("write", [as_srt, as_vtt])
def test_motets_own_subtitles_read_back(read, write):
    transcript = Transcript.of([Word("<b>", 0.5, 1), Word(" R&D", 1, 1.5), Word(" -->", 1.5, 2)])
    assert read({"talk.srt": write(transcript)})["text"].to_pylist() == ["<b> R&D -->"]


def test_labels_that_a_spreadsheet_saved(read):
    table = read({"talk.a.txt": '"0.5"\t"1.0"\t"say ""so"""\n2.0\t3.0\t"So" he said\n'})
    assert table["text"].to_pylist() == ['say "so"', '"So" he said']


def test_roll_up_captions_give_each_line_once(read):
    rolling = cues(" \nso<00:00:00.500><c> it</c>", "so it\n ", "so it\ngoes", " \n ", "goes\non")
    rolling = rolling.replace("\n \n \n", "\ngoes\n \n")
    assert [span[:3] for span in spans(read({"talk.vtt": "WEBVTT\n\n" + rolling}))] == [
        (0, 1, "so it"),
        (2, 3, "goes"),
        (4, 5, "on"),
    ]
    assert read({"talk.vtt": cues("no", "no", "no")})["text"].to_pylist() == ["no"] * 3


def test_layers_of_one_speech_need_a_choice(read, caplog):
    words = [(0, 1, "so"), (1, 2, "it")]
    files = {"talk.TextGrid": textgrid({"Ann - words": words, "phones": [(0, 0.5, "s")]})}
    with pytest.raises(InputError, match="'Ann - words' and 'phones' cover the same speech"):
        read(files)
    with pytest.raises(InputError, match="Did you mean 'phones'"):
        read(files, tiers="phone")
    assert spans(read(files, tiers="*WORDS", join_seconds=5)) == [(0, 2, "so it", "Ann")]
    assert spans(read(files, tiers="phones")) == [(0, 0.5, "s", None)] and not caplog.text


def test_elans_dependent_tiers_take_their_parents_times_and_speakers(read, caplog):
    gloss = annotated.referring("r1", "a1", "dis") + annotated.referring("r2", "a1", "café")
    words = annotated.aligned("w1", 3, 4, "non") + annotated.aligned("w2", 4, 5, "merci")
    more = (
        f'<TIER TIER_ID="fr@A" PARENT_REF="A">{gloss}</TIER>'
        f'<TIER TIER_ID="fr@B" PARENT_REF="B">{words}</TIER>'
    )
    assert spans(read({"talk.eaf": annotated.elan(more)})) == SPANS
    assert "was read from 'A', 'B'." in caplog.text
    assert spans(read({}, tiers="fr@*")) == [
        (0.5, 1.75, "dis café", "Ann"),
        (2, 3.5, "non merci", "Bob"),
    ]


def test_joining_stops_at_the_length_a_pause_a_speaker_or_an_ignored_span(read):
    lines = ["A 0 1 a", "A 1 2 b", "A 2 4 c", "A 5.5 6 d", "B 6 7 e"]
    lines += ["B 7 7.2 IGNORE_TIME_SEGMENT_IN_SCORING", "B 7.2 8 <unk> f", "B 8.5 9 g"]
    table = read({"talk.stm": "".join(f"talk 1 {line}\n" for line in lines)}, join_seconds=3)
    assert table["text"].to_pylist() == ["a b", "c", "d", "e", "<unk> f g"]
    assert table["duration"].to_pylist() == [2, 2, 0.5, 1, 1.8]


def test_one_stm_names_recordings_and_sides(read, tmp_path):
    (tmp_path / "sph").mkdir()
    for name in "call", "mix":
        soundfile.write(tmp_path / f"sph/{name}.wav", np.zeros((8000, 2)), 8000)
    files = {"stm/all.stm": "call A x 0 1 so\ncall B y 0 1 no\nmix 1 z 0 1 go\n"}
    for source in "", "stm/all.stm":
        table = read(files, "", source)
        assert [wav["channel"] for wav in table["wav"].to_pylist()] == [0, 1, None]
        assert table["id"].to_pylist() == ["call-00000000", "call-00000000-2", "mix-00000000"]


def test_folders_name_splits_and_speakers(read, caplog):
    files = {"srt/test/ann/1.srt": cues("so"), "srt/train/bob/1.srt": cues("no")}
    columns = read(files, "wav/test/ann/1.wav wav/train/bob/1.wav wav/train/bob/1.ogg").to_pydict()
    assert columns["id"] == ["test/ann/1-00000000", "train/bob/1-00000000"] and not caplog.text
    assert [columns[name] for name in ("text", "speaker", "split")] == [
        ["so", "no"],
        ["ann", "bob"],
        ["test", "train"],
    ]


def test_what_is_left_out_is_named(read, caplog):
    files = {"ann/1.labels.txt": AUDACITY + "3.6\t3.6\tclick", "ann/2.srt": SRT}
    assert len(read(files, "ann/1.wav bob/2.wav")) == 2
    assert "left out, such as bob/2.wav" in caplog.text and "at 3.600 s" in caplog.text


def test_several_files_for_a_recording(read, caplog):
    assert (
        spans(read({"talk.en.srt": cues("so"), "talk.de.srt": cues("na"), "talk.vtt": VTT}))
        == SPANS
    )
    assert "2 annotation files were not used" in caplog.text
    with pytest.raises(InputError, match="both annotate it"):
        read({}, spans_from="srt")
    assert read({}, spans_from="de.srt")["text"].to_pylist() == ["na"]


@pytest.mark.parametrize(
    ("files", "audio", "ending", "texts"),
    [
        ({"talk.txt": "all of it", "talk.srt": SRT}, "talk.wav", "srt", ["all of it"]),
        ({"talk.txt": "0.5\t1.0\tso\n2.0\t3.0\tno"}, "talk.wav", "txt", ["so no"]),
        ({"talk.srt": SRT}, "a.wav b.wav talk.wav", ".SRT", None),
        ({"talk_labels.txt": AUDACITY}, "talk.wav", "_labels.txt", None),
    ],
)
def test_other_folders_stay_whole_unless_asked(read, tmp_path, files, audio, ending, texts):
    columns = read(files, audio).to_pydict()
    assert columns["wav"] == [str(tmp_path / name) for name in audio.split()]
    assert columns.get("text") == texts
    assert len(spans(read({}, spans_from=ending))) == 2


def test_check_points_to_the_subtitles_and_prepare_keeps_the_spans(read, tmp_path, capsys):
    read({"in/talk.txt": "all of it", "in/talk.srt": SRT}, "in/talk.wav")
    record(tmp_path / "in/talk.wav", 70, rate=8000)
    folder, out = str(tmp_path / "in"), str(tmp_path / "all.csv")
    assert main(["check", folder, "--quick"]) == 0
    assert "with --spans_from srt" in capsys.readouterr().out
    assert main(["check", folder, "--spans_from", "srt", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["utterances"], report["speakers"], report["problems"]) == (2, 2, [])
    assert main(["prepare", folder, out, "--spans-from", "srt"]) == 0
    assert spans(read_manifest(out)) == SPANS
