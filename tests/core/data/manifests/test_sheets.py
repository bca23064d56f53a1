import datetime
import gzip
import re

import openpyxl
import pytest

from motet.core.data import DynamicItemDataset, mapped, read_manifest
from motet.utils.errors import InputError
from tests.core.data.corpus import read_written, record

SHEET = "file,duration,text\na.wav,1.5,café\nb.wav,2,NA\n"
SAVED = {
    "plain": SHEET,
    "bom and crlf": "\ufeff" + SHEET.replace("\n", "\r\n"),
    "cr": SHEET.replace("\n", "\r"),
    "no last newline": SHEET.strip(),
    "ctrl-z": SHEET + "\x1a",
    "trailing nuls": SHEET + "\0\0",
    "tabs": SHEET.replace(",", "\t"),
    "pipes": SHEET.replace(",", "|"),
    "decimal commas": SHEET.replace(",", ";").replace("1.5", "1,5"),
    "sep line": "sep=~\n" + SHEET.replace(",", "~"),
    "titles": "Recordings, spring\nSpeaker,Ann\n\n" + SHEET,
    "empty rows": SHEET.replace("\nb", "\n\n,,\n  \nb") + "\n\n",
    "comment": SHEET.replace("\nb", "\n# second day\nb"),
    "total": SHEET + "Total,3.5,\n\nExported today\n",
    "joined": SHEET.replace("\nb", "\n\ufefffile,duration,text\nb"),
    "trailing separators": SHEET.replace("\n", ",\n"),
    "padding": ' File , Duration (s) ,TRANSCRIPT\n a.wav , 1.5 , "café" \nb.wav, 2, NA\xa0\n',
    "other names": "Audio Path,length,Sentence\na.wav,1.5,café\nb.wav,2,NA\n",
    "audio by its values": SHEET.replace("file", "Datei"),
    "milliseconds": 'file,duration[ms],text\na.wav,"1,500",café\nb.wav,2000,NA\n',
    "units row": "file,duration,text\n,(ms),\na.wav,1500,café\nb.wav,2000,NA\n",
    "clock and suffix": "file,duration,text\na.wav,0:01.5,café\nb.wav,2 s,NA\n",
    "excel formula text": SHEET.replace("NA", '="NA"'),
    "gzip": gzip.compress(SHEET.encode()),
    **{name: SHEET.encode(name) for name in ("utf-16", "utf-16-be", "utf-32", "cp1252")},
}


@pytest.mark.usefixtures("read_or_mapped")
@pytest.mark.parametrize("form", SAVED)
def test_a_sheet_reads_the_same_however_it_was_saved(tmp_path, form):
    columns = read_written(tmp_path, SAVED[form])
    assert columns["id"] == ["a", "b"]
    assert columns["wav"] == [f"{tmp_path}/a.wav", f"{tmp_path}/b.wav"]
    assert (columns["duration"], columns["text"]) == ([1.5, 2], ["café", "NA"])


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(
    "text",
    [
        "null",
        "007",
        "$5",
        "{laugh}",
        "$data_root",
        "1e3",
        "=1+1",
        '"So" he said',
        '5" of rain',
        '"',
    ],
)
def test_text_stays_text(tmp_path, separator, text):
    sheet = f"ID,wav,wrd,spk_id\n007,a.wav,{text},01\n8,b.wav,x,NA\n".replace(",", separator)
    columns = read_written(tmp_path, sheet)
    assert columns["text"] == columns["wrd"] == [text, "x"]
    assert (columns["id"], columns["speaker"]) == (["007", "8"], ["01", "NA"])


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Müller’s größe – ¿qué? “déjà”"),
        ("cp1250", "zażółć gęślą jaźń"),
        ("cp1250", "příliš žluťoučký kůň"),
        ("cp1254", "yağmurlu bir kış günü"),
        ("mac_roman", "le café était déjà fermé"),
        ("cp850", "schöne Grüße aus Köln"),
        ("cp1251", "привет, как дела у тебя сегодня вечером"),
        ("cp1253", "καλημέρα, τι κάνεις σήμερα το πρωί"),
        ("cp932", "こんにちは、今日はいい天気ですね"),
        ("gb18030", "今天天气很好，我们一起去公园散步吧"),
        ("cp949", "안녕하세요 오늘 날씨가 정말 좋네요"),
    ],
)
def test_code_pages_are_recognized_and_the_guess_is_stated(tmp_path, caplog, encoding, text):
    assert read_written(tmp_path, f"file;text\na.wav;{text}\n".encode(encoding))["text"] == [text]
    stated = re.search(r"read as (\S+)", caplog.text)[1]
    assert text.encode(encoding).decode(stated) == text


def test_the_encoding_can_be_named_even_for_a_sheet_that_is_cached(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "SMALL_BYTES", 0)
    (path := tmp_path / "m.csv").write_bytes(b"id,text\nu,\xe4\xe0\n")
    for encoding, text in ("cp1251", "да"), ("cp1252", "äà"):
        assert DynamicItemDataset.from_manifest(path, encoding=encoding).column("text") == [text]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a.wav,hello\nb.wav,there\n", "no row that names its columns"),
        ("Title\n\nfile,text\na.wav,x\nb.wav,well, no\n", "row 5 has 3 cells under 2"),
        ('file,text\na.wav,"so\nb.wav,he said"\n', "row 2: a double quote opens"),
        ("file,text,text\na.wav,x,y\n", "two columns named 'text'"),
        ("file,sentence,transcript\na.wav,x,y\n", "ambiguous: 'sentence' and 'transcript'"),
        ("id,file\nu,a.wav\n\nu,b.wav\n", "row 4: duplicate id 'u', as in row 2"),
        ("id,file,text\nu,,x\nv,b.wav,y\n", "row 2: no audio file"),
        ("file,duration\na.wav,1\nb.wav,long\n", "row 3: duration 'long' is not a number"),
        ("file,duration\na.wav,-1\n", "duration can't be '-1'"),
        ("file;duration\na.wav;1.5\nb.wav;1,234\n", "'1,234' is ambiguous"),
        ("file,start,end\na.wav,0,16000\n", "seconds, milliseconds or samples"),
        ("file,start,end\na.wav,2,1\n", "ends before it starts"),
        ("file,start,end\na.wav,#N/A,1\n", "start '#N/A' is not a number"),
        ("speaker,age\nann,30\n", "no column of audio files"),
        ("wav\n$corpus/a.wav\n", r"begin with \$corpus"),
        ("file,text\na.wav,é\n".encode() + b"b.wav,\xe9\n", "line 3 is not UTF-8"),
        (b"file,text\na.wav,x\0y\n" + b"b.wav,y\n", "line 2 holds a NUL"),
        (gzip.compress(SHEET.encode(), mtime=0)[:-9], "damaged gzip"),
        (b"PK\x03\x04 no workbook", "can't be read as a workbook"),
    ],
)
@pytest.mark.usefixtures("read_or_mapped")
def test_what_is_ambiguous_or_broken_is_refused_with_the_reason(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_written(tmp_path, content)


@pytest.mark.parametrize(
    ("names", "cells", "segment"),
    [
        ("start,end", "0.5,2", {"offset": 0.5, "duration": 1.5}),
        ("Start Time,End Time", "0:00.5,00:00:02", {"offset": 0.5, "duration": 1.5}),
        ("start_ms,end_ms", "500,2000", {"offset": 0.5, "duration": 1.5}),
        ("start,end,duration", "500,2000,1.5", {"offset": 0.5, "duration": 1.5}),
        ("offset,duration", "0.5,1.5", {"offset": 0.5, "duration": 1.5}),
        ("start,stop", "8000,32000", {"start": 8000, "stop": 32000}),
        (
            "start,end,duration,channel",
            "8000,32000,1.5,A",
            {"start": 8000, "stop": 32000, "channel": 0},
        ),
    ],
)
def test_segments_in_any_unit(tmp_path, names, cells, segment):
    path = record(tmp_path / "a.wav", 3)
    columns = read_written(tmp_path, f"file,{names}\na.wav,{cells}\n", measure=True)
    assert (columns["wav"], columns["duration"]) == ([{"file": str(path), **segment}], [1.5])


def test_a_date_of_recording_and_a_kind_of_channel_are_no_segment(tmp_path):
    columns = read_written(tmp_path, "file,start_time,channel\na.wav,2024-01-02 10:00,phone\n")
    assert columns["wav"] == [f"{tmp_path}/a.wav"]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook(tmp_path):
    rows = [
        ["My recordings"],
        [],
        [None, "File", "Transcript", "Speaker", "Duration"],
        [None, "a.wav", "007", 12, 1.5],
        [],
        [None, "b.wav", 42, True, datetime.time(0, 1, 2)],
    ]
    path = workbook(tmp_path / "any.name", notes=[["Text"], ["is checked"]], data=rows)
    assert read_manifest(path).select(["id", "text", "speaker", "duration"]).to_pylist() == [
        {"id": "a", "text": "007", "speaker": "12", "duration": 1.5},
        {"id": "b", "text": "42", "speaker": "TRUE", "duration": 62},
    ]
    with pytest.raises(InputError, match="'train' and 'test' both hold a table"):
        read_manifest(workbook(path, train=rows, test=rows))


def test_a_far_cell_is_refused_before_the_sheet_is_read(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "file", "x"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="cells, the limit"):
        read_manifest(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    "sheet",
    [
        "file,text,\na.wav,so,\nb.wav,well,no\n",
        "file;text;speaker;;\na.wav;so;mia;;\nb.wav;well; no;tom;\n",
    ],
)
def test_a_text_that_spills_into_a_column_without_a_name_is_refused(tmp_path, sheet):
    with pytest.raises(InputError, match="row 3: a cell lies beyond the last named column"):
        read_written(tmp_path, sheet)


def test_a_text_that_spills_into_a_named_column_gets_a_warning(tmp_path, caplog):
    read_written(tmp_path, "file, text, note\na.wav, so, loud\n")
    assert not caplog.text
    read_written(tmp_path, "file,text,note\na.wav,so,\nb.wav,well, no\n")
    assert "run on into the next column in 'b.wav,well, no'" in caplog.text


@pytest.mark.parametrize(
    "sheet", ["file,text,\na,so,1\nb,no,2\n", "file\ttext\t\na\tso\t1\nb\tno\t\n"]
)
def test_what_is_likely_a_column_without_a_name_gets_only_a_warning(tmp_path, caplog, sheet):
    assert read_written(tmp_path, sheet)["text"] == ["so", "no"]
    assert "row 2: a cell lies beyond" in caplog.text
