import errno
import fcntl
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from motet.utils import locks
from motet.utils.files import write_json
from motet.utils.locks import FolderLock, acquire_lock, holder

HOLD = """
import fcntl, sys
from motet.utils import locks
def refuse(*args):
    raise OSError(int(sys.argv[2]), "no locks")
if int(sys.argv[2]):
    fcntl.flock = refuse
locks.RENEW_SECONDS = 0.1
print(locks.FolderLock(sys.argv[1]).try_acquire(), flush=True)
input()
"""


@pytest.fixture(autouse=True, params=["flock", "ENOSYS", "ENOLCK", "EOPNOTSUPP"])
def flock_error(request, monkeypatch):
    """Every test runs on a disk with file locks, and on disks that refuse them in each way."""

    def refuse(*args):
        raise OSError(number, "no locks")

    if number := getattr(errno, request.param, 0):
        monkeypatch.setattr(fcntl, "flock", refuse)
    return number


@pytest.fixture
def other_process(tmp_path, flock_error):
    command = [sys.executable, "-c", HOLD, tmp_path, str(flock_error)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        assert process.stdout.readline() == "None\n"
        yield process
        process.kill()


def lease_from_elsewhere(folder):
    lease = {"token": "t", "machine": "m", "host": "far", "pid": 7, "slurm_job": "42"}
    write_json(folder / ".motet-run.lease", lease | {"renewed": time.time()})


def test_a_living_holder_is_named_and_a_dead_ones_lock_is_free(tmp_path, other_process):
    lock = FolderLock(tmp_path)
    assert f"process {other_process.pid} on" in lock.try_acquire() == holder(tmp_path)
    other_process.kill()
    other_process.wait()
    assert holder(tmp_path) is None
    assert lock.try_acquire() is None
    assert f"process {os.getpid()} on" in holder(tmp_path)
    lock.release()
    assert holder(tmp_path) is None


def test_a_lease_that_another_machine_renews_holds(tmp_path):
    done = threading.Event()

    def renew():
        while not done.wait(0.1):
            lease_from_elsewhere(tmp_path)

    lease_from_elsewhere(tmp_path)
    renewer = threading.Thread(target=renew)
    renewer.start()
    try:
        assert FolderLock(tmp_path).try_acquire() == "process 7 on far (Slurm job 42)"
    finally:
        done.set()
        renewer.join()


def test_a_lease_that_is_not_renewed_expires(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "EXPIRY_SECONDS", 0.3)
    lease_from_elsewhere(tmp_path)
    lock = FolderLock(tmp_path)
    assert lock.try_acquire() is None
    assert json.loads((tmp_path / ".motet-run.lease").read_text())["pid"] == os.getpid()
    lock.release()


def test_a_holder_whose_lease_was_taken_stops(tmp_path, other_process):
    while other_process.poll() is None:
        lease_from_elsewhere(tmp_path)
        time.sleep(0.05)
    assert other_process.returncode == 1
    assert "was taken over by process 7 on far" in other_process.stderr.read()


def test_a_holder_in_another_container_is_not_taken_for_dead(tmp_path, other_process, monkeypatch):
    monkeypatch.setattr(locks, "process_namespace", lambda: "another")
    monkeypatch.setattr(locks, "_is_running", lambda lease: False)
    assert f"process {other_process.pid} on" in FolderLock(tmp_path).try_acquire()


def test_a_claim_that_a_killed_process_left_expires(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "EXPIRY_SECONDS", 0.1)
    (tmp_path / ".motet-run.claim").touch()
    lock = FolderLock(tmp_path)
    assert lock.try_acquire() is None
    lock.release()


def test_a_short_lock_has_one_holder_at_a_time(tmp_path):
    def add_one(_):
        with acquire_lock(tmp_path / "count.lock"):
            number = int(count.read_text())
            time.sleep(0.01)
            count.write_text(str(number + 1))

    (count := tmp_path / "count").write_text("0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(8)))
    assert count.read_text() == "8"
