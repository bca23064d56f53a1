"""A run's worst transcripts, aligned word by word, with their audio in the page."""

import base64
import io
from contextlib import suppress
from typing import Any

import soundfile

from motet.core.data.audio import read_samples
from motet.core.metrics import analysis
from motet.core.metrics.alignment import Alignment, Edit, counted
from motet.core.report.markup import Markup, tag
from motet.core.runs.reading import Run, read_records, stage_of
from motet.core.runs.records import Record
from motet.utils.errors import InputError

LONGEST_SECONDS = 40
MP3_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
KINDS = {"S": "substitution", "D": "deletion", "I": "insertion"}


def worst_utterances(run: Run, count: int, with_audio: bool) -> list[Markup]:
    """A list for each test set that has predictions."""
    tests = [record for record in run.metrics if record.get("stage") == "test"]
    stood_in = tests and stage_of(tests[-1]) == "final valid"
    sets = {"test": "validation" if stood_in else "test"}
    sets |= {r["split"]: f"“{r['split']}”" for r in tests if r.get("split") not in (None, "test")}
    return [
        _listing(run, records, title, count, with_audio)
        for name, title in sets.items()
        if count and (records := read_records(run.folder / f"predictions_{name}.jsonl"))
    ]


def _listing(run: Run, records: list[Record], title: str, count: int, with_audio: bool) -> Markup:
    sources = {
        Alignment(row.get("id", ""), row.get("reference") or "", row.get("hypothesis") or ""): row
        for row in records
    }
    wrong = analysis.worst(list(sources))
    tally = f"{len(wrong):,} of {counted(len(records), f'{title} utterance')} with errors."
    rows = [
        _row(each, sources[each].get("wav") if with_audio else None, run) for each in wrong[:count]
    ]
    return tag("div", tag("p", tally, class_="note"), rows, class_="card")


def _row(alignment: Alignment, source: Any, run: Run) -> Markup:
    tally = f"{counted(alignment.errors, 'error')} in {counted(alignment.words, 'word')}"
    return utterance(alignment, tally, player(_located(source, run)) if source else None)


def utterance(alignment: Alignment, tally: str, audio: Markup | None) -> Markup:
    return tag(
        "div",
        tag("div", tag("b", alignment.id), tag("small", tally), class_="who"),
        tag("div", map(_column, alignment), class_="words", dir="auto"),
        audio,
        class_="utterance",
    )


def _column(edit: Edit) -> Markup:
    said, heard = (tag("span", word or "∅") for word in (edit.reference, edit.hypothesis))
    if kind := KINDS.get(edit.operation):
        return tag("span", said, heard, class_=kind, title=kind)
    return tag("span", said, heard)


def player(source: Any) -> Markup:
    try:
        samples, rate = read_samples(source, duration=LONGEST_SECONDS)
    except (InputError, OSError) as error:
        return tag("small", "audio not available", title=error)
    is_mp3 = rate in MP3_RATES and "MP3" in soundfile.available_formats()
    format, media_type = ("MP3", "audio/mpeg") if is_mp3 else ("WAV", "audio/wav")
    encoded = io.BytesIO()
    soundfile.write(encoded, samples.mean(axis=1).clip(-1, 1), rate, format=format)
    content = base64.b64encode(encoded.getvalue()).decode()
    return tag("audio", controls="", preload="metadata", src=f"data:{media_type};base64,{content}")


def _located(source: Any, run: Run) -> Any:
    if isinstance(source, dict):
        return {**source, "file": _located(source.get("file"), run)}
    with suppress(OSError):  # The player then says why it has no audio.
        return run.locate(str(source)) or source
    return source
