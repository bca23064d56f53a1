"""Kaldi's data folders: files of `key value` lines, joined by key."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data.manifests.encoding import as_array, read_bytes, to_utf8
from motet.core.data.manifests.headers import sample_headers, search_size
from motet.core.data.manifests.paths import Locator
from motet.core.data.manifests.raw import Raw, shorten
from motet.core.data.manifests.standard import refuse_duplicates
from motet.core.data.tables import codes_of, first_true, with_column

logger = logging.getLogger(__name__)

FILES = {"text": "text", "utt2spk": "speaker", "utt2dur": "duration", "utt2lang": "language"}
SIDES = "reco2file_and_channel"
ALL_FILES = ["segments", "reco2dur", SIDES, *FILES]


def find(folder: Path, name: str) -> Path | None:
    return next((path for path in (folder / name, folder / f"{name}.gz") if path.is_file()), None)


def read_kaldi(scp: Path, locator: Locator) -> Raw:
    recordings = read_pairs(scp, "wav")
    _refuse_commands(recordings)
    recordings = _with_channels(recordings, find(scp.parent, SIDES), locator)
    segments = find(scp.parent, "segments")
    raw = _read_segments(segments, recordings) if segments else recordings
    table = raw.table
    files = {**FILES, "utt2dur": ""} if segments else {"reco2dur": "duration", **FILES}
    for name, column in files.items():
        if column and (path := find(scp.parent, name)):
            table = with_column(table, column, _join(table["id"], read_pairs(path, column)))
    return Raw(table, raw.path, raw.numbers, "line")


def read_pairs(path: Path, name: str) -> Raw:
    text = as_array(to_utf8(read_bytes(path), path)).cast(pa.large_string())
    lines = pc.ascii_trim_whitespace(pc.split_pattern(text, "\n").flatten())
    filled = pc.not_equal(lines, "")
    pairs = pc.extract_regex(lines.filter(filled), rf"(?s)^(?P<id>\S+)\s*(?P<{name}>.*)")
    numbers = np.flatnonzero(filled.to_numpy(zero_copy_only=False)) + 1
    return Raw(pa.Table.from_struct_array(pairs), path, numbers, "line")


def _refuse_commands(recordings: Raw) -> None:
    ids, wavs = recordings.table.columns
    if (row := first_true(pc.match_substring_regex(wavs, r"\|$"))) is not None:
        raise recordings.error(
            row,
            f"'{ids[row]}' is a command, {shorten(wavs[row].as_py())}, and Motet never runs one. "
            "If it only decodes a file, put that file's path in its place. Otherwise run it "
            "yourself, save its output as a WAV file, and list that.",
        )
    if (row := first_true(pc.match_substring_regex(wavs, r"\.ark:\d+$"))) is not None:
        raise recordings.error(
            row, f"'{ids[row]}' lies in a Kaldi archive. Write it to a file with Kaldi's wav-copy."
        )


def _with_channels(recordings: Raw, sides: Path | None, locator: Locator) -> Raw:
    """Kaldi reads channel 0, unless two recordings are the sides of one telephone call."""
    ids, wavs = recordings.table.columns
    files = locator.resolve(wavs, recordings.name)
    heard = sample_headers(files, np.arange(len(files)), search_size(len(files)))
    if all(info.channels == 1 for _, info in heard):
        return recordings
    channels = np.zeros(len(files), int)
    if sides:
        is_second = pc.match_substring_regex(_join(ids, read_pairs(sides, "side")), r"\s[B2]$")
        codes = codes_of(files)
        channels[is_second.fill_null(False).to_numpy() & (np.bincount(codes)[codes] > 1)] = 1
    column = pa.array(channels).cast(pa.large_string())
    return replace(recordings, table=with_column(recordings.table, "channel_selector", column))


def _read_segments(path: Path, recordings: Raw) -> Raw:
    refuse_duplicates(recordings, recordings.table["id"])
    raw = read_pairs(path, "rest")
    # An end of -1 is the recording's end.
    form = r"^(?P<key>\S+)\s+(?P<start>\S+)\s+(?:-1(?:\.0*)?|(?P<end>\S+))(?:\s+(?P<channel>\d+))?$"
    parts = pc.extract_regex(raw.table["rest"], form)
    if (row := first_true(parts.is_null())) is not None:
        raise raw.error(row, "a segment is written as: utterance recording start end")
    keys, starts, ends, channels = parts.flatten()
    places = pc.index_in(keys, recordings.table["id"])
    if (row := first_true(places.is_null())) is not None:
        raise raw.error(row, f"the recording '{keys[row]}' is not in {recordings.name}.")
    columns = {
        "id": raw.table["id"],
        "wav": recordings.table["wav"].take(places),
        "start_seconds": starts,
        "end_seconds": ends,
    }
    if "channel_selector" in recordings.table.column_names:
        defaults = recordings.table["channel_selector"].take(places)
        channels = pc.if_else(pc.equal(channels, ""), defaults, channels)
    if first_true(pc.not_equal(channels, "")) is not None:
        columns["channel_selector"] = channels
    return Raw(pa.table(columns), path, raw.numbers, "line")


def _join(ids: pa.ChunkedArray, pairs: Raw) -> pa.ChunkedArray:
    keys, values = pairs.table.columns
    if keys.equals(ids):
        return values
    refuse_duplicates(pairs, keys)
    if unmatched := keys.filter(pc.invert(pc.is_in(keys, ids))):
        logger.warning(
            "%s names %d utterances that have no audio, such as '%s'.",
            *(pairs.name, len(unmatched), unmatched[0]),
        )
    return values.take(pc.index_in(ids, keys))
