"""Find the recording that an annotation belongs to."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from motet.core.data.manifests.annotations.formats import bare_name
from motet.core.data.manifests.annotations.spans import Annotation
from motet.core.data.tables import AUDIO_FILE

LOSSLESS = (".wav", ".flac", ".sph")


class Recordings:
    """Audio files by name. A video and the sound taken from it, of one stem, count once."""

    def __init__(self, audio: Iterable[Path]) -> None:
        ranked = sorted(audio, key=lambda path: (path.suffix.lower() not in LOSSLESS, path))
        self.all = sorted({path.with_suffix(""): path for path in reversed(ranked)}.values())
        self._folders = {path.parent for path in self.all}
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in self.all:
            self._by_stem[path.stem.lower()].append(path)

    def named(self, name: str, near: Path) -> Path | None:
        """Of those with this name, the one whose folders are most like those of `near`."""
        stem = AUDIO_FILE.sub("", PureWindowsPath(name).name).lower()
        found = self._by_stem.get(stem, [])
        if near.parent in self._folders:
            # If ann/1.wav is gone, ann/1.srt still says nothing about bob/1.wav.
            found = [path for path in found if path.is_relative_to(near.parent)]
        likeness = {path: _likeness(path, near) for path in found}
        most = max(likeness.values(), default=None)
        best = [path for path in likeness if likeness[path] == most]
        return best[0] if len(best) == 1 else None

    def named_like(self, file: Path, ending: str = "") -> Path | None:
        """talk.wav, for talk.srt and talk.en.srt, or for talk_labels.txt given that `ending`."""
        stem = bare_name(file).rpartition(".")[0]
        names = [stem, stem.rpartition(".")[0], bare_name(file).removesuffix(ending).rstrip("._- ")]
        return next(filter(None, (self.named(name, file) for name in names)), None)

    def of(self, file: Path, annotation: Annotation, ending: str = "") -> dict[str, Path | None]:
        """The recording for each name that the spans give, which is "" in most formats."""
        names = {span.recording for tier in annotation.tiers for span in tier.spans} or {""}
        found = {name: self.named(name, file) if name else None for name in sorted(names)}
        if len(found) == 1 and not any(found.values()):
            linked = (self.named(name, file) for name in annotation.media)
            own = self.named_like(file, ending) or next(filter(None, linked), None)
            return dict.fromkeys(found, own)
        return found


def _likeness(audio: Path, file: Path) -> tuple[bool, int]:
    """The same folder is best, and then ann/wav for ann/srt, or wav/ann for srt/ann."""
    if audio.parent == file.parent:
        return True, 0
    return False, -len(set(audio.parent.parts) ^ set(file.parent.parts))
