"""`motet segment`: long recordings to a manifest of utterances."""

import argparse
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from motet.core.cli.inputs import add_model_options, open_model
from motet.core.cli.terminal import printable, table, warn
from motet.core.data import audio_info, write_manifest
from motet.core.data.manifests.annotations.options import spans_by_default
from motet.core.data.manifests.forms import files_behind, locate
from motet.core.data.manifests.raw import shorten
from motet.core.data.manifests.write import FORMATS, format_of
from motet.core.data.segment import Segment
from motet.core.evaluation.mismatch import MAX_MISMATCH
from motet.core.inference.ctc import CTCRecognizer
from motet.core.inference.recognizer import Recognizer
from motet.core.metrics.alignment import counted
from motet.core.segmenting.by_text import MISMATCHED, UNSPOKEN, LeftOut
from motet.core.segmenting.cuts import Lengths
from motet.core.segmenting.segmenter import MODEL_LABELLED, Segmenter
from motet.core.segmenting.sources import Row, Source, read_sources
from motet.utils.errors import InputError
from motet.utils.outputs import WrittenFiles, refuse_inputs
from motet.utils.stores.urls import location

# A larger share of badly fitting text is more likely the model's fault than the text's.
MOST_MISMATCHED = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", type=location, help="a recording, a folder or a manifest")
    add("out", metavar="OUT", type=Path, help="the manifest to write, such as utterances.csv")
    add("--model", help="a CTC model to align text; without text, any recognizer to transcribe")
    add("--min_seconds", metavar="S", type=float, default=1.0, help="of an utterance (1)")
    add("--max_seconds", metavar="S", type=float, default=20.0, help="of an utterance (20)")
    add(
        "--max_mismatch",
        metavar="SHARE",
        type=float,
        default=MAX_MISMATCH,
        help=f"leave out text whose character error rate is higher ({MAX_MISMATCH})",
    )
    add("--ignore_text", action="store_true", help="cut as if the recordings had no text")
    add("--data_root", type=location, help="where a manifest's audio paths start")
    add("--language", metavar="CODE", help="for Whisper; detected by default")
    add(
        "--force", action="store_true", help="replace a manifest that is not Motet's, or was edited"
    )
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    if not 0 <= args.min_seconds < args.max_seconds < math.inf or args.max_seconds < 1:
        raise InputError("--max_seconds is at least 1, and --min_seconds from 0 to under that.")
    if not 0 <= args.max_mismatch <= 1:
        raise InputError("--max_mismatch is a share from 0 to 1, such as 0.3.")
    with spans_by_default(not args.ignore_text):
        sources = read_sources(args.source, args.data_root)
    if args.ignore_text:
        sources = [source.without_text() for source in sources]
    _check_output(args)
    lengths = Lengths(args.min_seconds, args.max_seconds)
    segmenter = Segmenter(_model_for(sources, args), lengths, args.max_mismatch)
    if not all(source.turns or source.fault for source in sources):
        _ = segmenter.detector  # If it is missing, say so before the long work.

    rows: list[Row] = []
    left_out: list[tuple[str, LeftOut]] = []
    durations = []
    for source in tqdm(sources, unit="recording", leave=False, disable=None):
        try:
            duration = audio_info(source.audio).duration
            own, lost = segmenter.segment(source)
        except InputError as error:
            warn(f"{source.id}: {error}")
            continue
        durations.append(duration)
        rows += own
        left_out += [(source.id, part) for part in lost]
        if not own:
            warn(f"{Segment.of(source.audio).file} gave no utterance.")
    if reused := segmenter.cache.reused:
        warn(f"took {counted(reused, 'recording')} from an earlier run.")
    if rows:
        _write(args.out, rows, args.force)
    print("\n".join(_summary(args.out, rows, left_out, durations)))
    return int(not rows or len(durations) < len(sources))


def _check_output(args: argparse.Namespace) -> None:
    out: Path = args.out
    if not format_of(out) or out.is_dir():
        raise InputError(
            f"OUT is a manifest's name, which ends in .{', .'.join(FORMATS)}. A transcript needs "
            "no argument: it is found beside its recording."
        )
    refuse_inputs([out], [args.source, *files_behind(locate(args.source))], "OUT")
    if out.exists() and not (args.force or out in WrittenFiles(out.parent)):
        raise InputError(
            f"{out} is already there, and Motet didn't write it or it was changed since. "
            "--force replaces it."
        )


def _model_for(sources: list[Source], args: argparse.Namespace) -> Recognizer | None:
    model: Recognizer | None = open_model(args, "transcribe") if args.model else None
    if any(source.turns for source in sources) and not isinstance(model, CTCRecognizer):
        raise InputError(
            f"{args.source} has text, and aligning it needs a CTC model of its language, as in "
            "--model facebook/wav2vec2-base-960h for English. Or pass --ignore_text."
        )
    return model


def _write(out: Path, rows: list[Row], force: bool) -> None:
    names = dict.fromkeys(name for row in rows for name in row if row[name] is not None)
    with WrittenFiles(out.parent).writing(out, force) as temporary:
        write_manifest(temporary, [{name: row.get(name) for name in names} for row in rows])


def _summary(
    out: Path, rows: list[Row], left_out: list[tuple[str, LeftOut]], durations: list[float]
) -> Iterator[str]:
    kept = sum(row["duration"] for row in rows)
    yield printable(
        f"{out if rows else 'Nothing was written'}: {counted(len(rows), 'utterance')}, "
        f"{_clock(kept)} of {_clock(sum(durations))} in {counted(len(durations), 'recording')}."
    )
    if labelled := sum(row.get("text_source") == MODEL_LABELLED for row in rows):
        yield f"{MODEL_LABELLED.capitalize()}, and so marked: {counted(labelled, 'transcript')}."
    by_reason = defaultdict(list)
    for name, part in left_out:
        by_reason[part.reason].append((name, part))
    lines = [("left out", "time", "words", "such as")]
    for reason, found in by_reason.items():
        name, largest = max(found, key=lambda each: each[1].end - each[1].start)
        seconds = "-" if reason == UNSPOKEN else _clock(sum(x.end - x.start for _, x in found))
        words = f"{sum(part.words for _, part in found) or '-'}"
        text = f": {shorten(str(largest.text))}" if largest.text else ""
        lines.append((reason, seconds, words, f"{name} at {_clock(largest.start)}{text}"))
    if left_out:
        yield table(lines)
    if sum(part.end - part.start for _, part in by_reason[MISMATCHED]) > MOST_MISMATCHED * kept:
        yield "If the text is right and the model weak on this speech, raise --max_mismatch."


def _clock(seconds: float) -> str:
    whole = round(seconds)
    return f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}"
