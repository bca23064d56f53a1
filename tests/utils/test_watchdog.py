"""The watchdog in one process. Those of several ranks are in tests/cluster/test_losses.py."""

import os
import subprocess
import sys
from multiprocessing import Pipe

import pytest

from motet.utils.watchdog.monitor import Monitor
from motet.utils.watchdog.status import SharedStatus

LONE_SCRIPT = """
import ctypes, os, threading, time
import psutil
from motet.utils.watchdog.stall import stall_watch

def stuck():
    with stall_watch.limit("Outer", 0.3):
        with stall_watch.limit("Preparation", 0):
            time.sleep(1.5)
            [monitor] = psutil.Process().children()
            print(psutil.Process().net_connections("all"), monitor.net_connections("all"))
            print([part.path for part in monitor.memory_maps() if "libtorch" in part.path])
        ctypes.{library}(None).sleep(3600)

if {forked}:
    with stall_watch.limit("The parent's work", 3600):
        if child := os.fork():
            raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
threading.Thread(target=stuck).start()
time.sleep(3600)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="lists a process's libraries")
@pytest.mark.parametrize(("library", "forked", "code"), [("CDLL", True, 1), ("PyDLL", False, -9)])
def test_a_lone_monitor_is_small_and_shows_the_thread_that_is_stuck(library, forked, code):
    command = [sys.executable, "-uc", LONE_SCRIPT.format(library=library, forked=forked)]
    ended = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
    )
    assert (ended.returncode, ended.stdout) == (code, "[] []\n[]\n")
    assert ended.stderr.startswith("Error: Outer has taken over 0.3 s.")
    assert ended.stderr.rstrip().endswith("in stuck")


@pytest.mark.parametrize(
    ("worked", "waited", "is_stall"), [(9, 23, False), (11, 0, True), (0, 25, True)]
)
def test_waiting_for_other_ranks_is_counted_apart(worked, waited, is_stall):
    status, (pipe, far_end) = SharedStatus(), Pipe()
    far_end.close()
    status.post_work("A step", 10)
    monitor = Monitor(os.getpid(), status, pipe)
    monitor.clock = iter([waited, waited + worked]).__next__
    status.post_progress(1, "in a sum", waiting=True)
    after_waiting = monitor.find_stall()
    status.post_progress(1, "past a sum")
    assert bool(monitor.find_stall() or after_waiting) == is_stall
