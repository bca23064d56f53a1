"""A copy of a run's checkpoints in an object store, for a job whose nodes lose their disks.

    URL/motet-run.json            names the run that resumes from here
    URL/RUN_ID/ckpt-R-S/...       the same files as on a disk

A store shows an object only once it is whole, so a checkpoint is complete when all its files are
listed. Nothing here is a collective.
"""

import json
import logging
import shutil
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any, BinaryIO

from motet.core.checkpoint import catalog
from motet.core.checkpoint.catalog import MANIFEST, Checkpoint, DamagedError
from motet.utils.errors import InputError, MotetError
from motet.utils.files import CHUNK_BYTES, sync
from motet.utils.stores.requests import objects_under, request, url_of
from motet.utils.stores.urls import Url

logger = logging.getLogger(__name__)
WRITABLE = ("s3", "gs")
POINTER = "motet-run.json"


class Mirror:
    """Uploads behind the training. A checkpoint that fails to arrive costs only a warning."""

    def __init__(self, url: str) -> None:
        self.url = (url_of(url) or "").rstrip("/")
        if self.url.partition(":")[0] not in WRITABLE:
            raise InputError(f"A checkpoint mirror is an s3:// or gs:// URL, unlike '{url}'.")
        self._uploader: Thread | None = None

    @classmethod
    def within(cls, url: str, folder: Path, output_folder: Path | None) -> "Mirror":
        """The mirror of one of a run's folders of checkpoints, under the run's URL."""
        path, top = folder.absolute(), (output_folder or folder).absolute()
        parts = path.relative_to(top).parts if path.is_relative_to(top) else ()
        return cls(f"{cls(url).url}/{'-'.join(parts) or path.name}")

    def forget_runs_within(self) -> None:
        """For `--restart`, under a run's URL. The checkpoints stay, and no job resumes them."""
        for url in objects_under(self.url, f"*/{POINTER}"):
            request(url, partial(_delete, url))

    def current_run(self) -> str | None:
        with suppress(FileNotFoundError):
            return str(json.loads(self._read(POINTER))["run_id"])
        return None

    def set_current_run(self, run_id: str) -> None:
        url, text = f"{self.url}/{POINTER}", json.dumps({"run_id": run_id})
        try:
            request(url, lambda store: store.pipe_file(url, text.encode()))
        except FileNotFoundError:
            raise InputError(f"The bucket of {self.url} doesn't exist. Make it first.") from None

    def checkpoints(self, run_id: str) -> list[Checkpoint]:
        """The complete ones, oldest first."""
        return [checkpoint for checkpoint, is_complete in self._list(run_id) if is_complete]

    def download(self, checkpoint: Checkpoint, name: str, target: Path) -> None:
        url = f"{self._folder(checkpoint)}/{name}"

        def copy(store: Any) -> OSError | None:
            with store.open(url, "rb") as source, target.open("wb", buffering=0) as file:
                while piece := source.read(CHUNK_BYTES):
                    try:
                        file.write(piece)
                    except OSError as error:  # A full disk is no reason to ask again.
                        return error
            return None

        if failure := request(url, copy):
            raise failure
        sync(target)

    def start_upload(self, checkpoint: Checkpoint, names: Iterable[str]) -> None:
        """Send these of its files after those of earlier checkpoints."""
        arguments = self._uploader, checkpoint, list(names)
        self._uploader = Thread(target=self._upload, args=arguments, daemon=True)
        self._uploader.start()

    def wait(self) -> None:
        if self._uploader and self._uploader.is_alive():
            logger.info("Waiting for the upload to %s.", self.url)
            self._uploader.join()

    def _upload(self, earlier: Thread | None, checkpoint: Checkpoint, names: list[str]) -> None:
        if earlier:
            earlier.join()
        try:
            with ExitStack() as stack:
                # All at once, since an open file outlasts its pruning.
                files = {n: stack.enter_context((checkpoint.path / n).open("rb")) for n in names}
                for name, file in files.items():
                    url = f"{self._folder(checkpoint)}/{name}"
                    request(url, partial(_send, file, url))
            if MANIFEST in names:
                self._prune(checkpoint)
        except (OSError, MotetError) as error:
            is_late = not checkpoint.path.exists()
            why = "the store is slower than the saves" if is_late else error
            logger.warning("%s did not reach %s: %s", checkpoint.path.name, self.url, why)

    def _prune(self, newest: Checkpoint) -> None:
        """Only files that a manifest lists are deleted, and that manifest last."""
        listed = self._list(newest.run_id)
        complete = [checkpoint for checkpoint, is_complete in listed if is_complete]
        kept = catalog.worth_keeping(complete, newest.ranking)
        for checkpoint, _ in listed:
            if complete and checkpoint.order < complete[-1].order and checkpoint not in kept:
                for name in [*checkpoint.files, MANIFEST]:
                    url = f"{self._folder(checkpoint)}/{name}"
                    with suppress(FileNotFoundError):
                        request(url, partial(_delete, url))

    def _list(self, run_id: str) -> list[tuple[Checkpoint, bool]]:
        sizes: dict[str, dict[str, int]] = defaultdict(dict)
        for url, stamp in objects_under(f"{self.url}/{run_id}", "ckpt-*/*").items():
            *_, folder, name = url.split("/")
            sizes[folder][name] = stamp.size if stamp else -1
        found = []
        for folder, present in sizes.items():
            with suppress(FileNotFoundError, DamagedError):
                text = self._read(f"{run_id}/{folder}/{MANIFEST}")
                each = catalog.parse_checkpoint(text, Url(f"{self.url}/{run_id}/{folder}"))
                is_complete = all(present.get(n) == f["bytes"] for n, f in each.files.items())
                found.append((each, is_complete))
        return sorted(found, key=lambda entry: entry[0].order)

    def _folder(self, checkpoint: Checkpoint) -> str:
        """With the token, since a job that didn't see a half-sent one may use its name again."""
        name = catalog.name_for(*checkpoint.order)
        return f"{self.url}/{checkpoint.run_id}/{name}-{checkpoint.token}"

    def _read(self, name: str) -> bytes:
        url = f"{self.url}/{name}"
        return bytes(request(url, lambda store: store.cat_file(url)))


def _delete(url: str, store: Any) -> None:
    store.rm_file(url)


def _send(file: BinaryIO, url: str, store: Any) -> None:
    """A file that is closed after an error would be published as far as it got."""
    file.seek(0)
    target = store.open(url, "wb", autocommit=False)
    try:
        shutil.copyfileobj(file, target, CHUNK_BYTES)
        target.close()
        target.commit()
    except Exception:
        with suppress(Exception):
            target.discard()  # A store keeps, and charges for, the pieces of an unfinished upload.
        raise
