"""`motet check --model`."""

import base64
import io
import json
import re
from pathlib import Path

import pytest
import soundfile

from motet.core.data import write_manifest
from tests.core.inference.tones import say

SAID_AND_WRITTEN = {
    "right": ("do re mi fa", "Do, re — mi fa!"),
    "halved": ("fa mi re do", "fa mi"),
    "<b>swapped": ("do do do", "re <script>mi</script>"),
    "slip": ("do re mi fa mi", "do re mi fa me"),
}


@pytest.fixture
def check(motet, exported):
    rows = []
    for number, (name, (said, text)) in enumerate(SAID_AND_WRITTEN.items()):
        soundfile.write(f"{number}.wav", say(said)[0], 16000)
        rows.append({"id": name, "wav": f"{number}.wav", "text": text})
    write_manifest("all.csv", rows)
    return lambda *flags: motet("check", "all.csv", "--model", exported, *flags)


def test_all_utterances_are_ranked_but_those_with_an_error(check):
    status, out, _ = check("--json")
    ranked = [(each["id"], each["row"], each["mismatch"]) for each in json.loads(out)["mismatches"]]
    assert status == 0
    assert ranked == [
        ("<b>swapped", 4, 1),
        ("halved", 3, 0.5),
        ("slip", 5, pytest.approx(0.1)),
        ("right", 2, 0),
    ]
    Path("1.wav").unlink()
    status, out, _ = check("--json")
    assert (status, len(json.loads(out)["mismatches"])) == (1, 3)


def test_the_page_plays_the_worst_and_keeps_text_as_text(check, model):
    _, out, _ = check("--worst", 2)
    assert re.search(r"0.50 +halved +'fa mi' +'fa mi re do'\nListen to them: mismatches.html", out)
    assert "mismatched text: The mismatch is over 0.3 in 2 of its rows." in out
    page = Path("mismatches.html").read_text()
    assert "&lt;b&gt;swapped" in page and "<script" not in page
    sounds = [base64.b64decode(data) for data in re.findall(r'<audio[^>]*base64,([^"]+)', page)]
    heard = [model.transcribe(*soundfile.read(io.BytesIO(sound))) for sound in sounds]
    assert heard == ["do do do", "fa mi re do"]


def test_only_motets_own_page_is_replaced(check):
    assert check()[0] == check("--worst", 1)[0] == 0
    Path("mismatches.html").write_text("mine")
    status, _, err = check()
    assert status == 2 and "Choose another --report" in err
    assert Path("mismatches.html").read_text() == "mine"


def test_bad_arguments(check, motet, exported):
    assert check("--worst", 0)[0] == motet("check", "all.csv", "--report", "page.html")[0] == 2
    Path("all.csv").write_text("wav\n0.wav\n")
    status, out, _ = check()
    assert status == 1 and "nothing to compare" in out and not Path("mismatches.html").exists()
