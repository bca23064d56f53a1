"""From the spans of recordings to a manifest's rows."""

import logging
import os
from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow as pa

from motet.core.data.manifests.annotations.options import current_options
from motet.core.data.manifests.annotations.spans import Annotation, Span, joined
from motet.core.data.manifests.annotations.tiers import spans_of_tiers
from motet.core.data.manifests.headers import header_of
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)

# By recording: its annotation file, and the name that its spans have there.
Sources = dict[Path, tuple[Path, str]]


def table_of_spans(where: Path, sources: Sources, files: dict[Path, Annotation]) -> pa.Table:
    """The rows are in the order of the recordings, and then of time."""
    options = current_options()
    tiers = {file: files[file].tiers for file, _ in sources.values()}
    by_source: dict[tuple[Path, str], list[Span]] = {source: [] for source in sources.values()}
    for file, spans in spans_of_tiers(tiers, options.tiers).items():
        for span in spans:
            by_source.get((file, span.recording), []).append(span)
    rows, empty, points = [], [], []
    for audio, name in _names_of(sorted(sources)).items():
        file, _ = sources[audio]
        spans = sorted(by_source[sources[audio]], key=lambda span: span[:2])
        points += [(file, span) for span in spans if span.start == span.end and span.text != ""]
        spans = joined([span for span in spans if span.start < span.end], options.join_seconds or 0)
        spans = [span for span in spans if span.text != ""]
        rows += _rows(audio, name, spans, _origin(audio, files[file]))
        empty += [file] * (not spans)
    if not rows:
        raise InputError(f"{where} has no span with a length and a text.")
    for file in empty[:1]:
        logger.warning(
            "%s: %d recordings were left out because no span of theirs has text, as in %s.",
            *(where, len(empty), file.name),
        )
    for file, span in points[:1]:
        logger.warning(
            "%s: %d spans without a length were left out, such as the one at %.3f s in %s.",
            *(where, len(points), span.start, file.name),
        )
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    return pa.table({key: values for key, values in columns.items() if any(values)})


def _rows(audio: Path, name: str, spans: list[Span], origin: float) -> list[dict[str, Any]]:
    channels, seen = _channels(audio, {span.channel for span in spans}), Counter[str]()
    rows = []
    for span in spans:
        offset = round(origin + span.start, 6)
        wav = {"file": str(audio), "offset": offset, "duration": round(span.end - span.start, 6)}
        if span.channel in channels:
            wav["channel"] = channels[span.channel]
        seen[id := f"{name}-{round(offset * 1000):08d}"] += 1
        id += f"-{seen[id]}" * (seen[id] > 1)
        rows.append({"id": id, "wav": wav, "text": span.text, "speaker": span.speaker})
    return rows


def _names_of(audio: list[Path]) -> dict[Path, str]:
    """The stems, with their folders if any collide."""
    if len({path.stem for path in audio}) == len(audio):
        return {path: path.stem for path in audio}
    common = os.path.commonpath(audio)
    return {path: path.relative_to(common).with_suffix("").as_posix() for path in audio}


def _origin(audio: Path, annotation: Annotation) -> float:
    """That of the link to this file, or to its stem. A renamed recording has the first link's."""
    links = sorted(
        annotation.media, key=lambda name: (name != audio.name, Path(name).stem != audio.stem)
    )
    return annotation.media[links[0]] if links else 0.0


def _channels(audio: Path, names: set[str]) -> dict[str, int]:
    """Tools write 1 or A for a recording's mix too, so channels count only if another is named."""
    first = 0 if "0" in names else 1
    numbers = {name: int(name) - first for name in names if name.isdecimal()}
    numbers |= {name: "AB".index(name.upper()) for name in names if name.upper() in ("A", "B")}
    highest = max(numbers.values(), default=0)
    return numbers if highest and (info := header_of(audio)) and info.channels > 1 else {}
