"""What the verbs that use a model share: their arguments, and recordings with ids."""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from motet.core.cli.terminal import warn
from motet.core.data.manifests.annotations.options import spans_by_default
from motet.core.runs.contents import RECORDS, read_environment, read_object
from motet.utils.errors import InputError
from motet.utils.files import is_stream
from motet.utils.outputs import WrittenFiles
from motet.utils.stores.urls import location, plain_name
from motet.utils.tuning import PRECISIONS, tune_process

T = TypeVar("T")


class Input(NamedTuple):
    id: str
    audio: Any
    source: Path


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", help="a model folder, a finished run, or a Hugging Face name or folder"
    )
    parser.add_argument(
        "inputs", nargs="+", type=location, help="audio files, folders, manifests or shards"
    )
    parser.add_argument("--data_root", type=location, help="where a manifest's audio paths start")
    add_model_options(parser)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:N or mps; the best by default")
    parser.add_argument("--batch_seconds", type=float, help="most audio in one pass")
    parser.add_argument("--chunk_seconds", type=float, help="longer recordings are cut up")
    parser.add_argument("--trust_code", action="store_true", help="let the model run its own code")


def add_recognizer_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--hotwords", type=Path, metavar="FILE", help="words and phrases to prefer, one a line")
    add("--hotword_weight", type=float, metavar="W", help="their bonus for each letter")
    add("--precision", choices=PRECISIONS, help="by default bf16 on a GPU that has it, else fp32")
    add("--chunk_ms", type=int, help="what a streaming model hears at a time; 0 is everything")


def open_model(args: argparse.Namespace, method: str | None = None) -> Any:
    """The model that the arguments name, which must have `method` if one is given."""
    from motet.core.inference import load_model

    tune_process()
    language = getattr(args, "language", None)
    model = load_model(
        args.model, device=args.device, trust_code=args.trust_code, language=language
    )
    if method and not hasattr(model, method):
        raise InputError(f"{args.model} is a {model.title.lower()}, which can't {method}.")
    if language and method == "transcribe" and not model.settings.get("language"):
        warn("--language is left out: only a Whisper in Hugging Face's format takes one.")
    for name in ("batch_seconds", "chunk_seconds"):
        if (value := getattr(args, name)) is not None:
            setattr(model, name, value)
    if "hotwords" in args:
        _set_recognizer_options(model, args)
    return model


def _set_recognizer_options(model: Any, args: argparse.Namespace) -> None:
    if args.hotword_weight is not None and not args.hotwords:
        raise InputError("--hotword_weight needs --hotwords FILE.")
    if hasattr(model, "transcribe"):
        model.precision = args.precision
        model.set_hotwords(args.hotwords, args.hotword_weight)
        if args.chunk_ms is not None:
            model.chunk_ms = args.chunk_ms
    elif args.hotwords or args.precision or args.chunk_ms is not None:
        raise InputError(
            f"--hotwords, --precision and --chunk_ms are for recognizers, but {args.model} is a "
            f"{model.title.lower()}."
        )


class Inputs:
    """Recordings from files, folders and manifests. A bad one is reported, and the rest go on."""

    def __init__(
        self, paths: Sequence[Path], data_root: Path | None, results: WrittenFiles | None = None
    ) -> None:
        """`results` are the command's earlier outputs, which a folder around them doesn't list."""
        self.paths, self.failures = paths, 0
        found = []
        for path in paths:
            try:
                listed = _listed_in(path, data_root)
                if results and path.resolve() in results.folder.resolve().parents:
                    listed = [item for item in listed if Path(str(item.audio)) not in results]
                found += listed
            except InputError as error:
                self.fail(str(error))
        self.items = _with_distinct_ids(found)

    @property
    def audios(self) -> list[Any]:
        return [item.audio for item in self.items]

    @property
    def exit_status(self) -> int:
        return 1 if self.failures else 0

    def paths_read(self, model: str) -> Iterator[Path]:
        """The files and folders that the command reads, which no output may replace."""
        from motet.core.data.manifests import forms
        from motet.core.data.members import container_of
        from motet.core.data.segment import Segment
        from motet.core.inference.folder import DESCRIPTION, HUB_CONFIG

        folders = Path(model), Path(model, "model")
        yield from (folder for folder in folders if (folder / DESCRIPTION).exists())
        if Path(model, HUB_CONFIG).is_file():
            yield Path(model)
        for audio in self.audios:
            with suppress(InputError):  # It is reported in its turn.
                yield Path(container_of(Segment.of(audio).file))
        for path in self.paths:
            yield path
            with suppress(InputError):
                yield from forms.files_behind(forms.locate(path))

    def paired_with(self, results: Iterable[T | InputError]) -> Iterator[tuple[str, T]]:
        """Each id with its result, and a progress bar if the results go elsewhere."""
        from tqdm import tqdm

        is_shown = sys.stderr.isatty() and not sys.stdout.isatty()
        bar = tqdm(results, total=len(self.items), unit="file", leave=False, disable=not is_shown)
        for result, item in zip(bar, self.items, strict=True):
            if isinstance(result, InputError):
                bar.clear()
                self.fail(f"{item.id}: {result}")
            else:
                yield item.id, result

    def fail(self, message: str) -> None:
        """Report a recording that gets no result."""
        self.failures += 1
        warn(message)


def file_name(name: str) -> str:
    """An id as a file's name, escaped so that it can't lead out of the folder."""
    return "".join(quote(letter, safe="") if letter in "/\\%\0" else letter for letter in name)


def refuse_data(output: Path, flag: str = "--output") -> None:
    """Raise if a text output would replace a manifest, or a part of a run or a model.

    That happens after `-o sheets/*.csv`, where the shell puts the first input in its place.
    """
    if is_stream(output) or not output.is_file() or output in WrittenFiles(output.parent):
        return
    if _is_manifest(output):
        raise InputError(f"{output} is a manifest, so {flag} won't replace it.")
    folder, name = output.resolve().parent, output.resolve().name
    own = list(RECORDS) if read_environment(folder) else []
    for index in "model.json", "checkpoint.json", "export.json":
        if files := read_object(folder / index).get("files"):
            own += [index, *files]
    if name in own:
        raise InputError(f"{output} belongs to a run or a model, so {flag} won't replace it.")


def _is_manifest(path: Path) -> bool:
    """Whether a file lists audio. Transcripts do too in a way, but not by the files' names."""
    from motet.core.data.manifests.folders import MANIFEST_SUFFIXES
    from motet.core.data.tables import AUDIO_SUFFIX

    with suppress(InputError, OSError), path.open(errors="ignore") as file:
        is_named_so = path.suffix.lower() in (*MANIFEST_SUFFIXES, ".scp")
        names_audio = re.search(rf"(?i){AUDIO_SUFFIX}[|,;\t]", file.read(1 << 12))
        return bool((is_named_so or names_audio) and _listed_in(path, None))
    return False


def _listed_in(path: Path, data_root: Path | None) -> list[Input]:
    from motet.core.data import AudioError, audio_info, read_manifest
    from motet.core.data.manifests.shards.patterns import is_pattern
    from motet.core.data.tables import AUDIO_FILE

    if AUDIO_FILE.search(name := plain_name(path)) and not (is_pattern(path) or path.is_dir()):
        return [Input(Path(name).stem, path, path)]
    try:
        # Subtitles beside the recordings may be what an earlier `transcribe` wrote.
        with spans_by_default(False):
            table = read_manifest(path, data_root, measure=False)
    except InputError as error:
        try:  # Audio may go by any name.
            audio_info(path)
        except AudioError:
            raise error from None
        return [Input(path.stem, path, path)]
    if "wav" not in table.column_names or not len(table):
        raise InputError(f"{path} lists no audio. A manifest names it in the column 'wav'.")
    rows = zip(table["id"].to_pylist(), table["wav"].to_pylist(), strict=True)
    return [Input(id, audio, path / id) for id, audio in rows]


def _with_distinct_ids(found: list[Input]) -> list[Input]:
    items = list({item.source: item for item in found}.values())
    counts = Counter(item.id for item in items)
    if repeated := [id for id, count in counts.items() if count > 1]:
        warn(f"Recordings that share an id, such as '{repeated[0]}', go by their paths instead.")
    return [item._replace(id=str(item.source)) if counts[item.id] > 1 else item for item in items]
