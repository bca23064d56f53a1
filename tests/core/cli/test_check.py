import json
import shutil

import pytest

from motet.core.cli import main
from tests.core.data.corpus import cut_in_half, record


def check(capsys, *arguments):
    status = main(["check", *map(str, arguments), "--json"])
    report = json.loads(capsys.readouterr().out)
    return (
        status,
        report,
        [(p["severity"], p["kind"], p["row"], p["id"]) for p in report["problems"]],
    )


@pytest.fixture
def sheet(tmp_path):
    record(tmp_path / "a.wav", 1.5)
    record(tmp_path / "b.flac", 2.5, rate=8000)
    (path := tmp_path / "a.csv").write_text(
        "id,file,text,speaker\na,a.wav,go on,ann\nb,b.flac,é,bob\n"
    )
    return path


def test_a_sound_corpus(sheet, capsys):
    status, report, problems = check(capsys, sheet)
    assert (status, problems) == (0, [])
    assert [report[key] for key in ("utterances", "seconds", "speakers", "words")] == [2, 4, 2, 3]
    assert main(["check", str(sheet)]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    for part in ("speakers 2", "16000 Hz (1), 8000 Hz (1)", "g n o é", "1-2 s 1 #", "No problems."):
        assert part in printed


def test_each_problem_has_its_row_and_id(sheet, tmp_path, capsys):
    (tmp_path / "empty.wav").touch()
    cut_in_half(record(tmp_path / "cut.flac", 3))
    record(tmp_path / "silent.wav", pitch=0)
    sheet.write_text(
        "A title\nid,file,duration,text,speaker\n"
        "u1,gone.wav,,x,ann\nu2,empty.wav,,x,ann\n\nu3,cut.flac,,x,ann\nu4,silent.wav,,x,ann\n"
        "u5,a.wav,9,x,ann\nu5,b.flac,2.5,x,ann\nu6,,,x,ann\nu7,a.wav,,,Ann\nu\x1b8,a.wav,,cafÃ©,ann\n"
    )
    status, report, problems = check(capsys, sheet)
    assert status == 1
    assert problems == [
        ("error", "missing audio", 3, "u1"),
        ("error", "empty audio", 4, "u2"),
        ("error", "truncated audio", 6, "u3"),
        ("warning", "silent audio", 7, "u4"),
        ("warning", "wrong duration", 8, "u5"),
        ("error", "duplicate id", 9, "u5"),
        ("error", "missing audio", 10, "u6"),
        ("warning", "empty text", 11, "u7"),
        ("warning", "similar speaker", 11, "u7"),
        ("warning", "garbled text", 12, "u\x1b8"),
    ]
    assert report["problems"][0]["path"] == f"{tmp_path}/gone.wav"
    main(["check", str(sheet), "--quick"])
    printed = capsys.readouterr().out
    assert f"error: {sheet}, row 3, id u1: missing audio: {tmp_path}/gone.wav" in printed
    assert "\x1b" not in printed and "silent audio" not in printed


def test_splits_that_overlap_get_warnings(sheet, tmp_path, capsys):
    shutil.copy(tmp_path / "a.wav", tmp_path / "copy.wav")
    record(tmp_path / "new.wav", pitch=100)
    (other := tmp_path / "b.csv").write_text(
        "id,file,text,speaker\nx,copy.wav,hm,cy\na,new.wav,no,bob\n"
    )
    status, report, problems = check(capsys, sheet, other)
    assert (status, report["utterances"], report["speakers"]) == (0, 4, 3)
    assert problems == [
        ("warning", "shared utterance", 2, "x"),
        ("warning", "shared speaker", 3, "a"),
    ]


def test_a_sheet_with_nothing_to_learn_gets_a_warning(sheet, capsys):
    sheet.write_text("file,said\na.wav,go\n")
    status, report, problems = check(capsys, sheet)
    assert (status, problems) == (0, [("warning", "no text or label", None, None)])
    assert "said" in report["problems"][0]["message"]
    shutil.copy(sheet.with_name("a.wav"), sheet.with_name("copy.wav"))
    for sound in "file,Sentence\na.wav,go", "file,Class\na.wav,go", "noisy,clean\na.wav,copy.wav":
        sheet.write_text(sound)
        assert check(capsys, sheet)[2] == []


def test_an_unreadable_manifest_does_not_hide_the_others(sheet, tmp_path, capsys):
    (tmp_path / "wav.scp").write_text("a sox a.sph -t wav - |\n")
    status, report, problems = check(capsys, tmp_path, sheet)
    assert (status, report["utterances"]) == (1, 2)
    assert problems == [("error", "unreadable manifest", None, None)]


def test_a_wrong_root_is_pointed_out(sheet, capsys):
    assert main(["check", str(sheet), "--data_root", "/elsewhere"]) == 1
    assert "give --data_root" in capsys.readouterr().out


def test_an4(real_data, capsys):
    source = real_data / "manifests/kaldi_an4_test"
    status, report, problems = check(capsys, source, "--data_root", real_data)
    assert (status, problems) == (0, [])
    assert [report[key] for key in ("utterances", "speakers", "words")] == [130, 10, 773]


def test_what_may_be_misread_is_a_problem(sheet, tmp_path, capsys):
    sheet.write_text("id,file,text,von,bis\nu,a.wav,so,0,1\nv,a.wav,well,1,1.5\n")
    assert check(capsys, sheet)[2] == [("warning", "same audio", 3, "v")]
    sheet.write_bytes("file,text\na.wav,déjà vu\n".encode("cp1252"))
    assert check(capsys, sheet)[2] == [("warning", "uncertain reading", None, None)]
    assert check(capsys, sheet, "--encoding", "cp1252")[2] == []
    sheet.unlink()
    (tmp_path / "a.srt").write_text("1\n")
    main(["check", str(tmp_path)])
    assert "were not used: a.srt" in capsys.readouterr().out


def test_a_long_utterance_gets_a_warning(sheet, tmp_path, capsys):
    record(tmp_path / "a.wav", 70, rate=8000)
    assert check(capsys, sheet, "--quick")[2] == [("warning", "long utterance", 2, "a")]


@pytest.mark.parametrize("stated_bytes", [0, 8000])
def test_a_wrong_header_is_reported_once(sheet, tmp_path, capsys, stated_bytes):
    data = bytearray((tmp_path / "a.wav").read_bytes())
    data[4:8], data[40:44] = (n.to_bytes(4, "little") for n in (stated_bytes + 36, stated_bytes))
    (tmp_path / "a.wav").write_bytes(data)
    sheet.write_text("id,file,text,start,end\nu,a.wav,so,0,1\nv,a.wav,well,1,1.5\n")
    assert check(capsys, sheet, "--quick")[2] == [("warning", "wrong header", 2, "u")]


@pytest.mark.parametrize(
    ("column", "values", "kind"),
    [
        ("text", ["a.txt", "b.txt"], "odd text"),
        ("text", ["[00:00.0 --> 00:01.5] go", "2.50 stop"], "odd text"),
        ("text", ["- go", "- stop"], "odd text"),
        ("text", ["go", "#NAME?"], "empty text"),
        ("label", ["1", "1.0"], "similar label"),
        ("text", ["9:30 is late", "none"], None),
    ],
)
def test_values_that_were_hardly_meant_so(sheet, capsys, column, values, kind):
    sheet.write_text(f"file,{column}\na.wav,{values[0]}\nb.flac,{values[1]}\n")
    assert [problem[1] for problem in check(capsys, sheet)[2]] == [kind] * bool(kind)


@pytest.mark.parametrize(
    ("seconds", "text", "is_impossible"),
    [
        (1, "the rain is due at noon", False),
        (1, "the rain is due at noon " * 3, True),
        (1, "so [someone coughs and a door slams] <unintelligible speech> it goes", False),
        (1, "今天下午会下雨", False),
        (1, "今天下午会下雨" * 3, True),
        (12, "今天下午会下雨", False),
        (12, "ฝนจะตกตอนบ่ายวันนี้", False),
        (12, "rain", True),
        (5, "a", False),
    ],
)
def test_impossible_speaking_rates(sheet, tmp_path, capsys, seconds, text, is_impossible):
    record(tmp_path / "a.wav", seconds, rate=8000)
    sheet.write_text(f"file,text\na.wav,{text}\n", encoding="utf-8")
    assert check(capsys, sheet)[2] == [("warning", "speaking rate", 2, "a")] * is_impossible
