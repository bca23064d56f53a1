"""Find the transcripts of a folder's audio: a file for each recording, or lists of them."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path

from motet.core.data.manifests.encoding import read_bytes, to_utf8
from motet.core.data.manifests.headers import header_of
from motet.core.data.manifests.kaldi import read_pairs
from motet.core.data.manifests.units import SAMPLE_RATES
from motet.core.data.segment import OVERHANG_SECONDS
from motet.core.data.tables import AUDIO_FILE

logger = logging.getLogger(__name__)

SUFFIXES = (".txt", ".lab", ".normalized.txt")
FILES_SEARCHED = 200
# HTK counts in steps of 100 ns.
STEPS_A_SECOND = (*SAMPLE_RATES, 10**7)
_TEXT_FOLDER = re.compile(r"(?i)txts?|texts?|labs?|trans(cript(ion)?s?)?|prompts")
_LIST = re.compile(
    r"(?i)(.*[-_.])?(trans|transcripts?|transcriptions?|text|prompts|sentences|line_index)"
    r"([-_].*\.(txt|tsv)|\.txt|\.tsv|)|txt\.done\.data"
)
_ANNOTATION = re.compile(r"(?i)\.(txt|lab|trn|wrd|textgrid|eaf|trs|cha|srt|vtt|stm|ctm)$")
_TEXT_FILE = re.compile(r"(?i)\.(txt|trn|stm|ctm|mlf|list|transcription|[ct]sv|jsonl?)$")
_TIMED = re.compile(r"(\d+(?:\.\d+)?)\s+(\d+(?:\.\d+)?)(?:\s+(.*))?")
_FESTIVAL = re.compile(r'\(\s*(\S+)\s+"(.*)"\s*\)')
_LISTED = re.compile(r"([^|\t]+?)\s*[|\t]\s*([^|\t]*)|([^\s:|]+)(?::\s*|\s+)([^|\t]*)")
_ID = re.compile(r"[^\W\d][_-]?\d|\d[_-]\d")
_MICROPHONE = re.compile(r"_mic\d$")


def find_transcripts(
    root: Path, audio: list[Path], others: list[Path]
) -> tuple[dict[Path, str], list[Path]]:
    """Each recording's text among the `others`, the files that aren't audio, and the unused."""
    texts = _from_librispeech(audio, [path for path in others if path.name.endswith(".trans.txt")])
    files = transcript_files(root, audio, others, known=texts)
    texts |= {path: _read_transcript(file, path) for path, file in files.items()}
    used = set(files.values())
    unused = [path for path in others if path not in used and not path.name.endswith(".trans.txt")]
    if len(texts) < len(audio):
        lists = [path for path in unused if _LIST.fullmatch(path.name)]
        below = _by_folder(audio if lists else [])
        # A list that lies deeper is nearer to its recordings, and has the last word.
        listed: dict[Path, str] = {}
        for path in sorted(lists, key=lambda path: len(path.parts)):
            if found := _from_list(path, next(filter(None, map(below.get, path.parents)), [])):
                listed |= found
                used.add(path)
        texts = listed | texts
        unused = [path for path in unused if path not in used]
    return texts, unused


def transcript_files(
    root: Path, audio: list[Path], others: list[Path], known: Container[Path] = ()
) -> dict[Path, Path]:
    """Each recording's own file of text. For the `known`, only one beside them counts."""
    files = _files_beside(audio, others)
    if lacking := [path for path in audio if path not in files and path not in known]:
        files |= _files_in_text_folders(root, lacking, others)
    return files


def _from_librispeech(audio: list[Path], lists: list[Path]) -> dict[Path, str]:
    listed = {
        (path.parent, row["id"]): row["text"]
        for path in lists
        for row in read_pairs(path, "text").table.to_pylist()
    }
    keys = ((path, (path.parent, path.stem)) for path in audio if listed)
    return {path: listed[key] for path, key in keys if key in listed}


def _files_beside(audio: list[Path], others: list[Path]) -> dict[Path, Path]:
    by_name = {str(path).lower(): path for path in others}
    found = {}
    for path in audio if others else ():
        whole = str(path).lower()
        for name in (base + end for end in SUFFIXES for base in (whole.rpartition(".")[0], whole)):
            if name in by_name:
                found[path] = by_name[name]
                break
    return found


def _files_in_text_folders(root: Path, audio: list[Path], others: list[Path]) -> dict[Path, Path]:
    """As in VCTK, where txt/p1/a.txt belongs to wav48/p1/a.wav and to wav48/p1/a_mic1.flac."""

    def keys(path: Path, stem: str) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Each folder on the way to the file, with the file's place if that one is left out."""
        folders = path.relative_to(root).parent.parts
        for place, name in enumerate(folders):
            yield name, (*folders[:place], *folders[place + 1 :], stem)
        yield "", (*folders, stem)

    by_place = {
        key: path
        for path in others
        if path.suffix.lower() in SUFFIXES
        for name, key in keys(path, path.stem)
        if _TEXT_FOLDER.fullmatch(name)
    }
    return {
        path: by_place[key]
        for path in (audio if by_place else ())
        for stem in (_MICROPHONE.sub("", path.stem), path.stem)
        for _, key in keys(path, stem)
        if key in by_place
    }


def _read_transcript(file: Path, audio: Path) -> str:
    """Without its id, and the times that TIMIT, HTK and Audacity put before each line."""
    lines = _lines(file)
    timed = [match for line in lines if (match := _TIMED.fullmatch(line))]
    if timed and len(timed) == len(lines) and _are_times(timed, audio):
        lines = [match[3] or "" for match in timed]
    words = " ".join(lines).split()
    # A recording may be named after its word, but an id has a digit and stands before a text.
    has_id = len(words) > 1 and words[0] in (audio.stem, audio.name) and _ID.search(words[0])
    return " ".join(words[1:] if has_id else words)


def _are_times(lines: list[re.Match[str]], audio: Path) -> bool:
    """A sentence too may begin with two numbers, but hardly with ones that span its recording."""
    spans = [(float(line[1]), float(line[2])) for line in lines]
    if any(end < start for start, end in spans) or any(b < a for a, b in pairwise(spans)):
        return False
    if len(lines) > 1:
        return True
    if not lines[0][3] or not (info := header_of(audio)):
        return False
    [(start, end)], latest = spans, info.duration + OVERHANG_SECONDS
    if "." in lines[0][2] or "\t" in lines[0][0]:
        return end <= latest or start == 0
    if end <= latest * info.sample_rate and end - start >= info.frames / 2:
        return True
    return start == 0 and any(0.8 <= end / steps / info.duration <= 1.1 for steps in STEPS_A_SECOND)


def _by_folder(audio: list[Path]) -> dict[Path, list[Path]]:
    """The recordings under each folder, at any depth."""
    below = defaultdict(list)
    for path in audio:
        for folder in path.parents:
            below[folder].append(path)
    return below


def _from_list(path: Path, audio: list[Path]) -> dict[Path, str]:
    """Lines of an id and a text. A list of more columns, or of several lines an id, gives none."""
    by_stem = defaultdict(list)
    for each in audio:
        by_stem[each.stem].append(each)
    texts: dict[Path, str] = {}
    for line in _lines(path):
        if not (match := _FESTIVAL.fullmatch(line) or _LISTED.fullmatch(line)):
            continue
        key, text = (group for group in match.groups() if group is not None)
        key = AUDIO_FILE.sub("", key.replace("\\", "/"))
        found = by_stem.get(key.rpartition("/")[2], [])
        if len(found) > 1:
            found = [each for each in found if each.with_suffix("").match(key)]
        if len({each.parent for each in found}) > 1:
            continue
        timed = _TIMED.fullmatch(text)
        if found and (found[0] in texts or (timed and "." in timed[2])):
            return {}
        texts |= dict.fromkeys(found, " ".join(text.split()))
    return texts


def warn_of_unused(root: Path, untranscribed: list[Path], unused: list[Path]) -> None:
    if not untranscribed or not unused:
        return
    stems = {path.stem for path in untranscribed}
    named = [p for p in unused if _ANNOTATION.search(p.name) and p.name.split(".")[0] in stems]
    candidates = (p for p in unused if _TEXT_FILE.search(p.name) or _LIST.fullmatch(p.name))
    found = named or [p for p in islice(candidates, FILES_SEARCHED) if _mentions(p, stems)]
    if found:
        logger.warning(
            "%s: %d recordings have no text, and files that look like transcripts were not used: "
            "%s. If one is a manifest, name it in the folder's place. If they have times, see "
            "--spans_from or `motet segment`. Otherwise list the recordings in a metadata.csv "
            "with the columns file and text.",
            root,
            len(untranscribed),
            ", ".join(str(path.relative_to(root)) for path in found[:5])
            + " ..." * (len(found) > 5),
        )


def _mentions(path: Path, stems: set[str]) -> bool:
    """Whether many of the file's first lines name a recording, and say more than that."""
    head = ""
    with suppress(OSError), path.open("rb") as file:
        head = file.read(1 << 14).replace(b"\0", b"").decode(errors="ignore")
    lines = [line for line in head.splitlines() if re.search(r"\S[\s,;|:]+\S", line)]
    counts = Counter(not stems.isdisjoint(re.findall(r"[\w-]+", line)) for line in lines)
    return 4 * counts[True] > counts[False]


def _lines(path: Path) -> list[str]:
    text = to_utf8(read_bytes(path), path).decode()
    return [line.strip() for line in re.split(r"[\r\n]+", text) if line.strip()]
