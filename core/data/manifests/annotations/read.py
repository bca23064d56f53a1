"""Read an annotation file that was named, or those of a folder's recordings."""

import glob
import logging
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from motet.core.data.manifests.annotations.formats import (
    FORMATS,
    bare_name,
    is_annotation,
    parse,
    suffix_of,
)
from motet.core.data.manifests.annotations.options import NO_SPANS, current_options
from motet.core.data.manifests.annotations.recordings import Recordings
from motet.core.data.manifests.annotations.rows import Sources, table_of_spans
from motet.core.data.manifests.annotations.spans import Annotation
from motet.core.data.manifests.encoding import Content, read_bytes, to_utf8
from motet.core.data.manifests.paths import AUDIO_FOLDERS, Locator
from motet.core.data.manifests.raw import Raw
from motet.core.data.tables import AUDIO_FILE
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)

UNIT = "span"
# These name their recordings inside.
NAMING = (".stm", ".rttm", ".eaf")


def read_annotation(data: Content, path: Path, locator: Locator) -> Raw | None:
    """None if the file is no annotation."""
    if not is_annotation(path, data):
        if (suffix := suffix_of(path)) in FORMATS and suffix != ".txt":
            raise InputError(f"{path} doesn't hold {FORMATS[suffix].title}, despite its name.")
        return None
    annotation, root = parse(path, data), locator.root
    # TED-LIUM has stm/ beside sph/.
    names = (*AUDIO_FOLDERS[1:], "sph")
    folders = [root, *(parent / name for parent in (root, root.parent) for name in names)]
    audio = (file for folder in folders for file in folder.glob("[!.]*"))
    recordings = Recordings({file for file in audio if AUDIO_FILE.search(file.name)})
    sources: Sources = {}
    for name, found in recordings.of(path, annotation, _ending()).items():
        if not found:
            raise InputError(
                f"{path}: no recording named '{name or path.stem}' was found in {root}. "
                "Give it that name, or give its folder as --data_root."
            )
        if sources.setdefault(found, (path, name)) != (path, name):
            raise InputError(f"{path}: '{sources[found][1]}' and '{name}' both name {found}.")
    return Raw(table_of_spans(path, sources, {path: annotation}), path, unit=UNIT)


def read_beside(
    root: Path, audio: list[Path], others: list[Path], has_text: bool
) -> pa.Table | None:
    """The spans of a folder's audio, or None if its recordings are to stay whole.

    Unless spans are asked for, they do where the folder has other text, or most have no annotation.
    """
    ending = _ending()
    if ending == NO_SPANS or (has_text and not ending):
        return None
    candidates = _candidates(others, ending)
    recordings = Recordings(audio if candidates else ())
    files, claims = _read_all(candidates, recordings, ending)
    if not claims or (not ending and 2 * len(claims) < len(recordings.all)):
        if ending:
            logger.warning("%s has no annotations ending in '%s', so it is not cut.", root, ending)
        return None
    sources = {recording: _best(recording, claims[recording]) for recording in claims}
    # Rows without text would be trained as silence beside those that have it.
    sources = {k: v for k, v in sources.items() if suffix_of(v[0]) != ".rttm"} or sources
    used = {file: _or_raise(files[file]) for file, _ in sources.values()}
    unused = [file for file in files if file not in used]
    _warn_of_rest(root, [path for path in recordings.all if path not in sources], unused)
    return table_of_spans(root, sources, used)


def read_annotated(
    root: Path, audio: list[Path], others: list[Path]
) -> tuple[list[dict[str, Any]], dict[Path, InputError]]:
    """The spans of whichever recordings have annotations, and the faults of the bad ones."""
    if (ending := _ending()) == NO_SPANS or not audio:
        return [], {}
    files, claims = _read_all(_candidates(others, ending), Recordings(audio), ending)
    sources, used, faults = {}, {}, {}
    for recording, own in claims.items():
        try:
            file, name = _best(recording, own)
            used[file], sources[recording] = _or_raise(files[file]), (file, name)
        except InputError as error:
            faults[recording] = error
    return table_of_spans(root, sources, used).to_pylist() if sources else [], faults


def is_declined(file: Path) -> bool:
    """Whether this is an annotation by its name, and recordings are wanted whole."""
    return _ending() == NO_SPANS and suffix_of(file) in FORMATS.keys() - {".txt"}


def ending_beside(audio: Path) -> str | None:
    """What --spans_from would cut this recording by."""
    for file in sorted(audio.parent.glob(f"{glob.escape(audio.stem)}.*")):
        with suppress(InputError):
            if suffix_of(file) in FORMATS and is_annotation(file, to_utf8(read_bytes(file), file)):
                return file.suffix[1:]
    return None


def _ending() -> str:
    return (current_options().spans_from or "").lower().lstrip("*")


def _candidates(files: list[Path], ending: str) -> list[Path]:
    return [f for f in files if suffix_of(f) in FORMATS and bare_name(f).endswith(ending)]


def _read_all(
    candidates: list[Path], recordings: Recordings, ending: str
) -> tuple[dict[Path, Annotation | InputError], dict[Path, list[tuple[Path, str]]]]:
    """Each file's content or fault, and each recording's files. A fault counts if it's used."""
    files: dict[Path, Annotation | InputError] = {}
    claims = defaultdict(list)
    for file in candidates:
        own = recordings.named_like(file, ending)
        if not own and suffix_of(file) not in NAMING:
            continue
        found: dict[str, Path | None] = {"": own}
        try:
            if not is_annotation(file, data := to_utf8(read_bytes(file), file)):
                continue
            files[file] = annotation = parse(file, data)
            found = recordings.of(file, annotation, ending)
        except InputError as error:
            files[file] = error
        if not own and isinstance(fault := files[file], InputError):
            logger.warning("%s So it was not used.", fault)
        if (lacking := [name for name in found if not found[name]]) and len(found) > 1:
            logger.warning(
                "%s names %d recordings that were not found, such as '%s'.",
                *(file, len(lacking), lacking[0]),
            )
        for name, recording in found.items():
            if recording:
                claims[recording].append((file, name))
    return files, claims


def _or_raise(annotation: Annotation | InputError) -> Annotation:
    if isinstance(annotation, InputError):
        raise annotation
    return annotation


def _best(recording: Path, claims: list[tuple[Path, str]]) -> tuple[Path, str]:
    suffix = min((suffix_of(file) for file, _ in claims), key=list(FORMATS).index)
    best, *rivals = (claim for claim in claims if suffix_of(claim[0]) == suffix)
    if rivals:
        first, second = best[0], rivals[0][0]
        raise InputError(
            f"{recording} is ambiguous: {first} and {second} both annotate it. Choose by the end "
            "of their names, as in --spans_from en.srt, or move one away."
        )
    return best


def _warn_of_rest(root: Path, left_out: list[Path], unused: list[Path]) -> None:
    for path in left_out[:1]:
        logger.warning(
            "%s: %d recordings without annotations were left out, such as %s. "
            "With --spans_from none, all are read whole.",
            *(root, len(left_out), path.relative_to(root)),
        )
    for path in unused[:1]:
        logger.warning(
            "%s: %d annotation files were not used, such as %s. Choose with --spans_from.",
            *(root, len(unused), path.relative_to(root)),
        )
