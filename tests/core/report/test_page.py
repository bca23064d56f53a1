import html
import json
import os
import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from motet.core.cli import main
from motet.core.report import charts, columns
from tests.core.report.sample import write_lines, write_predictions, write_run, write_run_by_steps

SCRIPT = "<script>document.title='ran'</script>"
# The report has no script of its own, so a page around it looks in and prints what it sees.
PROBE = """<meta charset="utf-8"><iframe width="1200" height="900" srcdoc="%s"></iframe><pre></pre>
<script>onload = () => {
  const page = frames[0].document, all = query => [...page.querySelectorAll(query)];
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    injected: all("script, img").length,
    text: page.body.textContent,
    fetched: frames[0].performance.getEntriesByType("resource").map(entry => entry.name),
    curves: all("svg path").filter(path => path.getBBox().width > 0).length,
    seconds: all("audio").map(audio => Math.round(audio.duration)),
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  });
};</script>"""


def report(tmp_path, *arguments):
    assert main(["report", *map(str, arguments), "-o", str(tmp_path / "report.html")]) == 0
    return (tmp_path / "report.html").read_text(encoding="utf-8")


def seen_in_chromium(page, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on the PATH")
    probe = tmp_path / "probe.html"
    probe.write_text(PROBE % html.escape(page), encoding="utf-8")
    command = [
        chromium,
        *["--no-sandbox"] * (os.geteuid() == 0),
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        probe.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120)
    return json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", dom.stdout, re.DOTALL)[1]))


def test_chromium_draws_curves_loads_audio_and_shows_markup_as_text(tmp_path):
    first = write_run(tmp_path / "<img src=x>", state="failed", cause=SCRIPT)
    second = write_run(tmp_path / "b", lr=f'">{SCRIPT}')
    write_predictions(first, [(SCRIPT, f"say {SCRIPT}", "say </span>&amp;"), ("u", "a", "a")])
    write_predictions(second, [("u", "word " * 200, "")], rate=17000)
    page = report(tmp_path, first, second)
    for folder in first, second:
        shutil.rmtree(folder)

    seen = seen_in_chromium(page, tmp_path)
    assert f"saysay{SCRIPT}</span>&amp;" in seen.pop("text")
    assert seen == {
        "title": "2 runs · Motet",
        "injected": 0,
        "fetched": [],
        # Two of loss and one each of WER and speed for a run, and the one numeric rate.
        "curves": 9,
        "seconds": [2, 2],
        "overflows": False,
    }


def test_the_worst_come_first_and_audio_can_be_left_out(tmp_path):
    run = write_run(tmp_path / "run")
    write_predictions(run, [("slip", "a b", "a"), ("mess", "a b", "c d e"), ("bad", "a b", "")])
    page = report(tmp_path, run, "--worst", 2, "--no-audio")
    assert re.findall('"who"><b>(.*?)<', page) == ["mess", "bad"]
    assert "<audio" not in page
    (run / "tone.wav").unlink()
    assert report(tmp_path, run).count("audio not available") == 3


def test_the_shares_of_time_add_up(tmp_path):
    page = report(tmp_path, write_run(tmp_path / "run"))
    shares = dict(re.findall(r'title="(\w+): [\d.]+ s, ([\d.]+)%"', page))
    assert shares == {"compute": "50.0", "data": "20.0", "saving": "10.0", "evaluation": "20.0"}


def test_a_run_that_failed_at_once_has_a_page(tmp_path):
    (tmp_path / "status.json").write_text('{"state": "failed", "cause": "The disk is full."}')
    assert "The disk is full." in report(tmp_path, tmp_path)


def test_only_a_page_is_overwritten(tmp_path, capsys):
    run = write_run(tmp_path / "run")
    assert main(["report", str(run), "-o", str(run / "metrics.jsonl")]) == 2
    assert "would overwrite" in capsys.readouterr().err


@given(st.lists(st.none() | st.floats(width=32), max_size=5), st.booleans())
def test_any_scores_stay_within_the_chart(values, from_zero):
    figure = charts.chart("loss", [charts.Curve("", "", list(enumerate(values)))], from_zero)
    for height in re.findall(r'cy="(.*?)"', figure or ""):
        assert charts.TOP <= float(height) <= charts.BOTTOM


def test_updates_and_named_sets_have_their_own_charts_and_utterances(tmp_path):
    run = write_run_by_steps(tmp_path / "run")
    for name in ("clean", "other"):
        write_lines(run / f"predictions_{name}.jsonl", [{"id": f"{name}-1", "reference": "a"}])
    page = report(tmp_path, run)
    by_stage = ["loss", "WER clean", "WER other"]
    by_update = ["loss", "learning rate", "gradient norm", "ctc"]
    speed = ["updates a second", "audio seconds a second", "memory in GB"]
    assert re.findall('aria-label="(.*?) by update"', page) == [*by_stage, *by_update, *speed]
    assert "run valid, update 500: 48.00" in page
    assert re.findall("Not finite[^<]*", page) == ["Not finite at update 500."]
    assert re.findall('"who"><b>(.*?)<', page) == ["clean-1", "other-1"]


def test_thinning_keeps_spikes_across_chunks_of_a_file_that_is_being_written(tmp_path, monkeypatch):
    path = write_run_by_steps(tmp_path / "run", 3000) / "steps.jsonl"
    with path.open("a") as file:
        file.write('{"optimizer_step": 3001, "lo')
    monkeypatch.setattr(columns, "CHUNK_BYTES", 9999)
    loss = columns.read_columns(path)["loss"]
    means, extremes = loss.thinned()
    assert loss.steps.tolist() == list(range(1, 3001))
    assert (1000, 19.0) in extremes
    assert len(means) == len(extremes) / 2 == columns.BUCKETS


def test_a_sweeps_overview_says_what_its_trials_are_and_which_is_best(tmp_path):
    write_run(tmp_path / "sweep/a", lr=0.1, state="pruned", cause="Behind.", stage="train", steps=9)
    write_run(tmp_path / "sweep/b", lr=0.2)
    write_lines(tmp_path / "sweep/sweep.json", [{"best": {"trial": "b"}}])
    page = report(tmp_path, tmp_path / "sweep")
    rows = [" ".join(re.sub("<.*?>", " ", row).split()) for row in re.findall("<tr>.*?</tr>", page)]
    assert rows[1].startswith("a 0.1 pruned 12.50 0.500 14.00 epoch 3 of 3, 30 updates")
    assert rows[2].startswith("b best 0.2 finished")
    assert 'title="Behind."' in page and "<pre" not in page
