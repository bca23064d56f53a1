"""The record of finished work, by which a later start knows whether to do it again."""

import functools
import hashlib
import inspect
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle

from motet.utils import plain
from motet.utils.files import PathLike, sha256_of, write_json

# Larger files count as changed when their time of modification has.
MOST_BYTES_HASHED = 1 << 28
Stamp = list[Any]  # Size, time of modification, and perhaps a checksum.


def name_of(func: Callable[..., Any]) -> str:
    func = _unwrap(func)
    return str(getattr(func, "__name__", type(func).__name__))


class Marker:
    def __init__(
        self,
        folder: Path,
        func: Callable[..., Any],
        arguments: tuple[Sequence[Any], Mapping[str, Any]],
        inputs: Iterable[PathLike],
    ) -> None:
        self.folder = folder
        self.path = folder / f".motet-done-{re.sub(r'[^A-Za-z0-9_]', '', name_of(func))}.json"
        self._named_files: list[Path] = []
        self._arguments = _digest(self._describe([func, *arguments]))
        self._code = _code_digest(func)
        self._inputs = [Path(path) for path in inputs]
        self._stored: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            self._stored = json.loads(self.path.read_text(encoding="utf-8"))

    def reason_to_run(self) -> str | None:
        """None if the stored work still stands, and "" if there is none."""
        if not self._stored:
            return ""
        if self._stored["arguments"] != self._arguments:
            return "its arguments changed"
        if self._stored["code"] != self._code:
            return "the file that defines it changed"
        inputs, outputs = self._stored["inputs"], self._stored["outputs"]
        for path in [*map(str, self._input_files()), *inputs]:
            if not _is_unchanged(Path(path), inputs.get(path)):
                return f"{path} changed"
        for name, stamp in outputs.items():
            if not _is_unchanged(self.folder / name, stamp):
                return f"{self.folder / name} changed"
        return None

    def stored_result(self) -> Any:
        return plain.decode(self._stored["result"])

    def begin(self) -> None:
        self.path.unlink(missing_ok=True)
        self._before = {path: _stamp(path) for path in _files_in(self.folder)}
        direct = {*self._named_files, *self._inputs}
        self._input_stamps = {
            str(path): _stamp(path, path in direct) for path in self._input_files()
        }

    def finish(self, result: Any) -> None:
        """Raises InputError if the result can't be stored."""
        # Other work may keep its files here too. Only what this work wrote, now or before, counts.
        outputs = {
            path: _stamp(path, checksum=True)
            for path in _files_in(self.folder)
            if self._before.get(path) != _stamp(path)
            or str(path.relative_to(self.folder)) in self._stored.get("outputs", ())
        }
        # A file among the arguments may be one that the work itself has just written.
        for path in self._input_files():
            if str(path) not in self._input_stamps or path in outputs:
                self._input_stamps[str(path)] = _stamp(path, checksum=True)
        marker = {
            "arguments": self._arguments,
            "code": self._code,
            "inputs": self._input_stamps,
            "outputs": {str(path.relative_to(self.folder)): at for path, at in outputs.items()},
            "result": plain.encode(result, "The result"),
        }
        write_json(self.path, marker)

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
