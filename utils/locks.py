"""Locks a folder, so that only one job writes there.

The system's file lock is freed the instant its holder dies, but some network disks keep it to one
machine. So the holder also renews a lease, which other machines watch. On a disk without
file locks, the lease alone decides.
"""

import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import psutil

from motet.utils.ending import JobVerdict, ending
from motet.utils.errors import JobError
from motet.utils.files import PathLike, write_json
from motet.utils.lock_support import has_file_locks, process_namespace

RENEW_SECONDS = 3
EXPIRY_SECONDS = 40


class FolderLock:
    """A file lock in a folder, and a lease that a thread renews while the lock is held."""

    def __init__(self, folder: PathLike, name: str = "run") -> None:
        self.folder = Path(folder)
        self._lease = _lease_path(folder, name)
        self._lock = filelock.FileLock(self.folder / f".motet-{name}.lock", thread_local=False)
        self._token = secrets.token_hex(8)
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def try_acquire(self) -> str | None:
        """Take the lock and return None, or describe its living holder."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if has_file_locks(self.folder):
            other = self._take_lock_and_lease()
        else:
            other = self._take_lease_alone()
        if other is None:
            self._renewer.start()
        return other

    def release(self) -> None:
        self._released.set()
        if threading.current_thread() is not self._renewer:
            self._renewer.join(RENEW_SECONDS)
        if self._other_holder() is None:
            self._lease.unlink(missing_ok=True)
        self._lock.release()

    def _take_lock_and_lease(self) -> str | None:
        try:
            self._lock.acquire(timeout=1)
        except filelock.Timeout:
            return _describe(_read(self._lease))
        lease = _read(self._lease)
        if lease and lease["machine"] != _machine() and self._is_renewed(lease):
            self._lock.release()
            return _describe(lease)
        self._write_lease()
        return None

    def _take_lease_alone(self) -> str | None:
        lease = _read(self._lease)
        if lease and (_is_running(lease) if _is_in_sight(lease) else self._is_renewed(lease)):
            return _describe(lease)
        with _claim(self._lease.with_suffix(".claim")):
            if (latest := _read(self._lease)) not in (None, lease):
                return _describe(latest)
            self._write_lease()
        return None

    def _is_renewed(self, lease: dict[str, Any]) -> bool:
        """Whether the lease changes before it would expire. Clocks may disagree, so this waits."""
        deadline = time.monotonic() + EXPIRY_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.25)
            if (latest := _read(self._lease)) != lease:
                return latest is not None
        return False

    def _write_lease(self) -> None:
        process = psutil.Process()
        lease = {
            "token": self._token,
            "machine": _machine(),
            "namespace": process_namespace(),
            "host": socket.gethostname(),
            "pid": process.pid,
            "started": process.create_time(),
            "slurm_job": os.environ.get("SLURM_JOB_ID"),
            "renewed": time.time(),
        }
        write_json(self._lease, lease)

    def _other_holder(self) -> dict[str, Any] | None:
        lease = _read(self._lease)
        return lease if lease and lease["token"] != self._token else None

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            if other := self._other_holder():
                error = JobError(
                    f"{self.folder} was taken over by {_describe(other)} while this job was "
                    "silent. This job stops, so that only one writes there."
                )
                ending.recorders.clear()
                ending.stop_job(JobVerdict("failed", ending.describe(error)))
            with suppress(OSError):
                if self.folder.exists():
                    self._write_lease()


def acquire_lock(path: PathLike) -> AbstractContextManager[object]:
    """Wait for an exclusive lock that a killed holder frees. Leaving the result's block ends it."""
    path, held = Path(path), ExitStack()
    if has_file_locks(path.parent):
        return filelock.FileLock(path).acquire(poll_interval=0.01)
    lock = FolderLock(path.parent, path.name)
    while lock.try_acquire():
        time.sleep(0.1)
    held.callback(lock.release)
    return held


def holder(folder: PathLike) -> str | None:
    """Describe the living job that holds a run's folder, without waiting or writing."""
    lease = _read(_lease_path(folder, "run"))
    if lease is None:
        return None
    if not _is_in_sight(lease):
        return _describe(lease) if time.time() - lease["renewed"] < EXPIRY_SECONDS else None
    return _describe(lease) if _is_running(lease) else None


@contextmanager
def _claim(path: Path) -> Iterator[None]:
    """Lets one process at a time replace a lease. A claim that lingers is a dead process's."""
    seen, since = None, 0.0
    while True:
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            break
        with suppress(FileNotFoundError):
            if (made := path.stat().st_mtime_ns) != seen:
                seen, since = made, time.monotonic()
            elif time.monotonic() - since > EXPIRY_SECONDS:
                path.unlink()
        time.sleep(0.05)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def _is_in_sight(lease: dict[str, Any]) -> bool:
    """Whether its holder's process id means anything here."""
    namespace = process_namespace()
    return lease["machine"] == _machine() and lease.get("namespace", namespace) == namespace


def _is_running(lease: dict[str, Any]) -> bool:
    with suppress(psutil.Error):
        process = psutil.Process(lease["pid"])
        is_same = abs(process.create_time() - lease["started"]) < 2
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    return False


def _lease_path(folder: PathLike, name: str) -> Path:
    return Path(folder) / f".motet-{name}.lease"


def _machine() -> str:
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return boot_id.read_text().strip() if boot_id.exists() else socket.gethostname()


def _read(path: Path) -> dict[str, Any] | None:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (OSError, ValueError):
        return None


def _describe(lease: dict[str, Any] | None) -> str:
    if lease is None:
        return "another process"
    job = f" (Slurm job {lease['slurm_job']})" if lease["slurm_job"] else ""
    return f"process {lease['pid']} on {lease['host']}{job}"
