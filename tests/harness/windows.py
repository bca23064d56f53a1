"""An imitation of Windows on Linux, as Motet's loaded modules see it. It can't be undone."""

import errno
import faulthandler
import fcntl
import mmap
import os
import signal
import sys
from pathlib import Path

import psutil

# For each module: what it lacks on Windows, and what differs there.
DIFFERENCES = {
    os: (
        "fork getuid getpgid getpgrp setpgid killpg ttyname sched_getaffinity pread",
        {"name": "nt"},
    ),
    sys: ("", {"platform": "win32"}),
    mmap: ("MAP_SHARED MAP_POPULATE PROT_READ", {}),
    signal: ("SIGUSR1 SIGKILL SIGURG pthread_sigmask sigtimedwait", {}),
    faulthandler: ("register", {}),
}


class _Imitation:
    def __init__(self, module):
        vars(self)["_module"] = module

    def __setattr__(self, name, value):
        setattr(self._module, name, value)

    def __getattr__(self, name):
        missing, changed = DIFFERENCES[self._module]
        if name in missing.split():
            raise AttributeError(f"Windows has no {self._module.__name__}.{name}")
        return changed.get(name, getattr(self._module, name))


def imitate():
    for name, module in list(sys.modules.items()):
        for real in DIFFERENCES if name.startswith("motet.") else ():
            if vars(module).get(real.__name__) is real:
                setattr(module, real.__name__, _Imitation(real))
    sys.stdout.reconfigure(encoding="cp1252", errors="strict")
    sys.addaudithook(_keep_open_files_in_place)
    os.fsync = _sync_if_writable


def _sync_if_writable(descriptor):
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(errno.EBADF, os.strerror(errno.EBADF))


def _keep_open_files_in_place(event, arguments):
    """A file that is open can't be moved, replaced or deleted, nor can its folder be moved."""
    for path in arguments[: {"os.rename": 2, "os.remove": 1}.get(event, 0)]:
        whole = Path(os.fsdecode(path)).absolute()
        if any(Path(file.path).is_relative_to(whole) for file in psutil.Process().open_files()):
            raise PermissionError(errno.EACCES, "The file is in use", str(path))
