"""Recognize an annotation file by its name and its first lines, and hand it to its reader."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from motet.core.data.manifests.annotations.elan import read_elan
from motet.core.data.manifests.annotations.lines import read_audacity, read_rttm, read_stm
from motet.core.data.manifests.annotations.spans import Annotation
from motet.core.data.manifests.annotations.subtitles import read_subtitles
from motet.core.data.manifests.annotations.textgrid import read_textgrid
from motet.core.data.manifests.encoding import Content
from motet.core.data.manifests.raw import shorten
from motet.utils.errors import InputError

HEAD_BYTES = 1 << 16


class Format(NamedTuple):
    title: str
    sign: bytes
    read: Callable[[str, Path], Annotation]


# Of a recording's several files, the first of these is read: it is the likeliest original.
FORMATS = {
    ".eaf": Format("an ELAN file", rb"<ANNOTATION_DOCUMENT", read_elan),
    ".textgrid": Format("a TextGrid in text form", rb'"ooTextFile', read_textgrid),
    ".stm": Format("an STM file", rb"(?m)^\s*(;;|(\S+\s+){3}[\d.,]+\s+[\d.])", read_stm),
    ".vtt": Format("WebVTT subtitles", rb"WEBVTT|-->", read_subtitles),
    ".srt": Format("SubRip subtitles", rb"-->", read_subtitles),
    ".txt": Format("Audacity labels", rb'(?m)\A\s*("?\d+[.,]\d+"?([ \t]+|$)){2}', read_audacity),
    ".rttm": Format("an RTTM file", rb"SPEAKER\s|SPKR-INFO\s", read_rttm),
}


def bare_name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz")


def suffix_of(path: Path) -> str:
    return "." + bare_name(path).rpartition(".")[2] if "." in path.name else ""


def is_annotation(path: Path, data: Content) -> bool:
    """`data` is the file's content, as UTF-8."""
    form = FORMATS.get(suffix_of(path))
    return bool(form and re.search(form.sign, data[:HEAD_BYTES]))


def parse(path: Path, data: Content) -> Annotation:
    text = re.sub(r"\r*\n|\r", "\n", data[:].decode().replace("\ufeff", ""))
    annotation = FORMATS[suffix_of(path)].read(text, path)
    for span in (span for tier in annotation.tiers for span in tier.spans):
        if not 0 <= span.start <= span.end < math.inf:
            raise InputError(
                f"{path}: a span can't run from {span.start:.3f} s to {span.end:.3f} s. "
                f"Correct the times of {shorten(span.text or span.speaker)}."
            )
    return annotation
