"""A run's worst transcripts, aligned word by word, with their audio in the page."""

import base64
import io
from pathlib import Path
from typing import Any

import soundfile

from motet.core.data.audio import read_samples
from motet.core.metrics import analysis
from motet.core.metrics.alignment import Alignment, Edit, counted
from motet.core.report.markup import Markup, tag
from motet.core.runs.reading import Run, read_records, stage_of
from motet.utils.errors import InputError

LONGEST_SECONDS = 40
MP3_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
KINDS = {"S": "substitution", "D": "deletion", "I": "insertion"}


def worst_utterances(run: Run, count: int, with_audio: bool) -> Markup | None:
    records = read_records(run.folder / "predictions_test.jsonl")
    if not records or not count:
        return None
    sources = {
        Alignment(row.get("id", ""), row.get("reference") or "", row.get("hypothesis") or ""): row
        for row in records
    }
    wrong = analysis.worst(list(sources))
    split = "validation" if run.metrics and stage_of(run.metrics[-1]) == "final valid" else "test"
    tally = f"{len(wrong):,} of {counted(len(records), f'{split} utterance')} with errors."
    rows = [
        _row(alignment, _player(sources[alignment].get("wav"), run) if with_audio else None)
        for alignment in wrong[:count]
    ]
    return tag("div", tag("p", tally, class_="note"), rows, class_="card")


def _row(alignment: Alignment, player: Markup | None) -> Markup:
    tally = f"{counted(alignment.errors, 'error')} in {counted(alignment.words, 'word')}"
    return tag(
        "div",
        tag("div", tag("b", alignment.id), tag("small", tally), class_="who"),
        tag("div", map(_column, alignment), class_="words", dir="auto"),
        player,
        class_="utterance",
    )


def _column(edit: Edit) -> Markup:
    said, heard = (tag("span", word or "∅") for word in (edit.reference, edit.hypothesis))
    if kind := KINDS.get(edit.operation):
        return tag("span", said, heard, class_=kind, title=kind)
    return tag("span", said, heard)


def _player(source: Any, run: Run) -> Markup | None:
    if not source:
        return None
    try:
        samples, rate = read_samples(_located(source, run), duration=LONGEST_SECONDS)
    except (InputError, OSError) as error:
        return tag("small", "audio not available", title=error)
    is_mp3 = rate in MP3_RATES and "MP3" in soundfile.available_formats()
    format, media_type = ("MP3", "audio/mpeg") if is_mp3 else ("WAV", "audio/wav")
    encoded = io.BytesIO()
    soundfile.write(encoded, samples.mean(axis=1).clip(-1, 1), rate, format=format)
    content = base64.b64encode(encoded.getvalue()).decode()
    return tag("audio", controls="", preload="metadata", src=f"data:{media_type};base64,{content}")


def _located(source: Any, run: Run) -> Any:
    """A relative path was relative to where the run started: most likely a folder above it."""
    if isinstance(source, dict):
        return {**source, "file": _located(source.get("file"), run)}
    places = (folder / str(source) for folder in (Path(), *run.folder.resolve().parents))
    return next((place for place in places if place.is_file()), source)
