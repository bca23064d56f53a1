"""Make a manifest's paths absolute."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data import tables
from motet.core.data.members import container_of
from motet.core.data.tables import Column, anywhere
from motet.utils.errors import InputError
from motet.utils.files import PathLike
from motet.utils.stores.urls import Url, location

# Common Voice and LJSpeech list bare names, and keep the files in a subfolder.
AUDIO_FOLDERS = ("", "clips", "wavs", "wav", "audio")
IMPLIED_SUFFIXES = ("", ".wav", ".flac", ".mp3")
_VARIABLE = re.compile(r"(?:\$(\w+)|\$?\{(\w+)\})[/\\]")


@dataclass(frozen=True)
class Locator:
    root: Path
    replacements: dict[str, str]

    @classmethod
    def of(
        cls, folder: Path, data_root: PathLike | None, replacements: Mapping[str, PathLike] | None
    ) -> "Locator":
        given = {name: str(value) for name, value in (replacements or {}).items()}
        root = _absolute(data_root or given.get("data_root") or folder)
        # A folder given on the command line is relative to the shell's, not to the manifest's.
        given = {k: str(_absolute(v)) if v and Path(v).is_dir() else v for k, v in given.items()}
        return cls(root, {"data_folder": str(root)} | given | {"data_root": str(root)})

    def has_variable(self, column: Column) -> bool:
        texts = tables.some_texts(column) if tables.is_text(column.type) else []
        found = filter(None, map(_VARIABLE.search, texts))
        return any((variable[1] or variable[2]) in self.replacements for variable in found)

    def resolve(self, column: Column, where: str) -> Column:
        if pa.types.is_struct(column.type):
            fields = tables.fields_of(column)
            return tables.struct_of(fields | {"file": self.resolve(fields["file"], where)})
        files = self.replace(column)
        relative = pc.and_not(pc.not_equal(files, ""), pc.starts_with(files, "/"))
        if anywhere(relative):
            relative = pc.and_not(relative, pc.match_substring_regex(files, r"^\w+://"))
        if not anywhere(relative):
            return files
        samples = files.filter(relative).slice(0, 20).to_pylist()
        if (variable := _VARIABLE.match(samples[0])) and not self._exists(samples[0]):
            raise InputError(
                f"{where} has paths that begin with {variable[0][:-1]}, which has no value. Write "
                f"$data_root instead, or give '{variable[1] or variable[2]}' in `replacements`."
            )
        if not any("\\" in sample and self._exists(sample) for sample in samples):
            files = pc.replace_substring(files, "\\", "/")
            samples = [sample.replace("\\", "/") for sample in samples]
        folder, suffix = self._layout(samples)
        relative = pc.and_not(relative, pc.match_substring_regex(files, r"^(~/|[A-Za-z]:/)"))
        start, end, nothing = (pa.scalar(text, files.type) for text in (f"{folder}/", suffix, ""))
        joined = pc.binary_join_element_wise(start, _replace_start(files, "./", ""), end, nothing)
        return _replace_start(pc.if_else(relative, joined, files), "~/", f"{Path.home()}/")

    def replace(self, column: Column) -> Column:
        for name, value in self.replacements.items():
            if not anywhere(pc.match_substring_regex(column, rf"[${{]{re.escape(name)}")):
                continue
            pattern = rf"\$?\{{{re.escape(name)}\}}|\${re.escape(name)}\b"
            if pc.all(pc.starts_with(column, prefix := f"${name}/")).as_py():
                column = _replace_start(column, prefix, f"{value}/")
            else:
                column = pc.replace_substring_regex(column, pattern, value.replace("\\", "\\\\"))
        return column

    def names_audio(self, text: str) -> bool:
        """Whether this has the suffix of an audio file, or is the name of one without it."""
        names = (
            f"./{folder}/{text}{end}" for folder in AUDIO_FOLDERS for end in IMPLIED_SUFFIXES[1:]
        )
        return bool(tables.AUDIO_FILE.search(text)) or any(map(self._exists, names))

    def _exists(self, name: str) -> bool:
        path = self.root / container_of(name)
        # Path's own raises on a long name.
        return path.is_file() if isinstance(path, Url) else os.path.isfile(path)  # noqa: PTH113

    def _layout(self, samples: list[str]) -> tuple[Path, str]:
        samples = samples[:2] if isinstance(self.root, Url) else samples  # Each look is a request.
        for folder in AUDIO_FOLDERS:
            for suffix in IMPLIED_SUFFIXES:
                if any(self._exists(f"./{folder}/{name}{suffix}") for name in samples):
                    return self.root / folder, suffix
        return self.root, ""


def _absolute(path: PathLike) -> Path:
    return location(path).expanduser().absolute()


def _replace_start(column: Column, old: str, new: str) -> Column:
    found = pc.starts_with(column, old)
    if not anywhere(found):
        return column
    replaced = pc.binary_replace_slice(column, 0, len(old.encode()), new)
    return replaced if pc.all(found).as_py() else pc.if_else(found, replaced, column)
