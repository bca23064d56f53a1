"""The record of finished work, by which a later start knows whether to do it again."""

import functools
import hashlib
import inspect
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle

from motet.utils import plain
from motet.utils.errors import InputError
from motet.utils.files import PathLike, checking_replacements, sha256_of, write_json
from motet.utils.outputs import same_content

# Larger files count as changed when their time of modification has.
MOST_BYTES_HASHED = 1 << 28
Stamp = list[Any]  # Size, time of modification, and perhaps a checksum.


def name_of(func: Callable[..., Any]) -> str:
    func = _unwrap(func)
    return str(getattr(func, "__name__", type(func).__name__))


class Marker:
    """A hidden file in the output folder with the work's arguments, inputs, outputs and result."""

    def __init__(
        self,
        folder: Path,
        func: Callable[..., Any],
        arguments: tuple[Sequence[Any], Mapping[str, Any]],
        inputs: Iterable[PathLike],
    ) -> None:
        self.folder, self._work = folder, name_of(func)
        self.path = folder / f".motet-done-{re.sub(r'[^A-Za-z0-9_]', '', self._work)}.json"
        self._named_files: list[Path] = []
        self._arguments = _digest(self._describe([func, *arguments]))
        self._code = _code_digest(func)
        self._inputs = [Path(path) for path in inputs]
        self._stored = _read(self.path)
        self._outputs: dict[str, Stamp | None] = self._stored.get("outputs", {})
        markers = folder.glob(".motet-done-*.json")
        self._all_outputs = [_read(marker).get("outputs", {}) for marker in markers]

    def reason_to_run(self) -> str | None:
        """Why the work must run again: None if it is up to date, and "" if it never finished."""
        if "result" not in self._stored:
            return ""
        if self._stored["arguments"] != self._arguments:
            return "its arguments changed"
        if self._stored["code"] != self._code:
            return "the file that defines it changed"
        inputs = self._stored["inputs"]
        for path in [*map(str, self._input_files()), *inputs]:
            if not _is_unchanged(Path(path), inputs.get(path)):
                return f"{path} changed"
        for name in self._outputs:
            if not (self.folder / name).exists():
                return f"{self.folder / name} is missing"
        return None

    def edited_outputs(self) -> list[Path]:
        """The outputs that someone has changed since the work wrote them."""
        paths = (self.folder / name for name in self._outputs)
        return [path for path in paths if path.is_file() and not self._was_written(path)]

    def stored_result(self) -> Any:
        return plain.decode(self._stored["result"])

    @contextmanager
    def working(self) -> Iterator[None]:
        """Note what the block writes, and keep it from replacing a file of the user's."""
        self._before = {path.resolve(): _stamp(path) for path in _files_in(self.folder)}
        direct = {*self._named_files, *self._inputs}
        self._input_stamps = {
            str(path): _stamp(path, path in direct) for path in self._input_files()
        }
        edited = self.edited_outputs()
        self._edited = {self._name(path): self._outputs[self._name(path)] for path in edited}
        # If this process is killed, whatever it has half written must not pass for an edit.
        write_json(self.path, {"outputs": dict.fromkeys(self._outputs) | self._edited})
        try:
            with checking_replacements(self._may_replace), self._keeping(edited):
                yield
        finally:
            self._note_outputs()

    def finish(self, result: Any) -> None:
        """Mark the work as done. Raises InputError if its result can't be stored."""
        # A file among the arguments may be one that the work itself has just written.
        outputs = {self.folder / name for name in self._outputs}
        for path in self._input_files():
            if str(path) not in self._input_stamps or path in outputs:
                self._input_stamps[str(path)] = _stamp(path, checksum=True)
        marker = {
            "arguments": self._arguments,
            "code": self._code,
            "inputs": self._input_stamps,
            "outputs": self._outputs,
            "result": plain.encode(result, "The result"),
        }
        write_json(self.path, marker)

    def _note_outputs(self) -> None:
        # Other work may keep its files here too. Only what this work wrote, now or before, counts.
        self._outputs = {
            self._name(path): _stamp(path, checksum=True)
            for path in _files_in(self.folder)
            if self._before.get(path.resolve()) != _stamp(path) or self._name(path) in self._outputs
        } | self._edited
        write_json(self.path, {"outputs": self._outputs})

    def _may_replace(self, path: Path, new: Path) -> bool:
        is_old = path.exists() and self._before.get(path.resolve()) == _stamp(path)
        if not is_old or same_content(path, new) or self._was_written(path):
            self._edited.pop(self._name(path), None)
            return True
        self._require_as_before(path, new)
        return False

    @contextmanager
    def _keeping(self, edited: list[Path]) -> Iterator[None]:
        """Put back the edited outputs that the work overwrites with a plain `open`."""
        contents = {path: path.read_bytes() for path in edited}
        try:
            yield
        finally:
            with ExitStack() as stack:
                # What was only appended to, such as a log, has lost nothing.
                lost = [path for path in edited if not _starts_with(path, contents[path])]
                for path in lost:
                    stack.callback(path.write_bytes, contents[path])
                for path in lost:
                    self._require_as_before(path, path)

    def _require_as_before(self, path: Path, new: Path) -> None:
        """Raise unless `new` equals what the work wrote to `path` before it was edited."""
        if not _is_unchanged(new, self._edited.get(self._name(path))):
            raise InputError(
                f"{path} is yours or was edited, and {self._work} would replace it with something "
                "else. Move it away, or choose another folder for the prepared data."
            )

    def _was_written(self, path: Path) -> bool:
        """Whether the file is as this or other work in the folder left it."""
        name = self._name(path)
        stamps = [outputs[name] for outputs in self._all_outputs if name in outputs]
        return any(stamp is None or _is_unchanged(path, stamp) for stamp in stamps)

    def _name(self, path: Path) -> str:
        return os.path.relpath(path.parent.resolve() / path.name, self.folder.resolve())

    def _input_files(self) -> Iterator[Path]:
        yield from filter(os.path.isfile, self._named_files)
        for path in self._inputs:
            if path.is_dir():
                yield from (file for file in _files_in(path) if self.folder not in file.parents)
            elif path.exists():
                yield path

    def _describe(self, value: Any) -> Any:
        """A value as JSON that is the same in every process. Notes what may name a file."""
        if isinstance(value, str | os.PathLike):
            if len(text := str(os.fspath(value))) < 4096 and "\0" not in text:
                self._named_files.append(Path(text))
            return text
        if value is None or isinstance(value, bool | int | float):
            return repr(value)
        if isinstance(value, Mapping):
            return sorted([repr(key), self._describe(item)] for key, item in value.items())
        if isinstance(value, list | tuple):
            return [self._describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((self._describe(item) for item in value), key=repr)
        if isinstance(value, functools.partial):
            return self._describe([value.func, value.args, value.keywords])
        if inspect.isroutine(value) or inspect.isclass(value):
            return [value.__qualname__, self._describe(_constants_enclosed(value))]
        if isinstance(fingerprint := getattr(value, "fingerprint", None), str):
            return fingerprint
        if hasattr(value, "numpy"):  # A tensor's pickle holds its address.
            value = value.detach().cpu().numpy()
        try:
            return hashlib.sha256(cloudpickle.dumps(value)).hexdigest()
        except Exception:
            return repr(value)


def _constants_enclosed(func: Any) -> list[Any]:
    """What `lambda: prepare(folder)` passes on is as good as an argument.

    Not so lists and dicts, which the work itself may be filling.
    """
    values = []
    for cell in getattr(func, "__closure__", None) or ():
        with suppress(ValueError):
            values.append(cell.cell_contents)
    return [value for value in values if isinstance(value, str | int | float | os.PathLike)]


def _unwrap(func: Any) -> Any:
    while isinstance(func, functools.partial):
        func = func.func
    return inspect.unwrap(func)


def _code_digest(func: Any) -> str | None:
    func = _unwrap(func)
    try:
        return sha256_of(inspect.getfile(func if hasattr(func, "__name__") else type(func)))
    except (OSError, TypeError):
        return None


def _digest(description: Any) -> str:
    return hashlib.sha256(json.dumps(description).encode()).hexdigest()


def _read(marker: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(marker.read_bytes()))
    return {}


def _starts_with(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes().startswith(content)


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        yield from (
            Path(parent, name) for name in names if not name.startswith((".motet", ".tmp-"))
        )


def _stamp(path: Path, checksum: bool = False) -> Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    stamp: Stamp = [status.st_size, status.st_mtime_ns]
    return [*stamp, sha256_of(path)] if checksum and stamp[0] <= MOST_BYTES_HASHED else stamp


def _is_unchanged(path: Path, stored: Stamp | None) -> bool:
    stamp = _stamp(path)
    if stamp is None or stored is None or stamp[0] != stored[0]:
        return False
    return stamp[1] == stored[1] or (len(stored) > 2 and stored[2] == sha256_of(path))
