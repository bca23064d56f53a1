"""What locks need to know of the system: whether a disk has them, and whose processes we see."""

import errno
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)


def has_file_locks(folder: Path) -> bool:
    """Ask before filelock does. Without them it fails, or makes a lock that outlives a kill."""
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        with tempfile.TemporaryFile(dir=folder, prefix=".tmp-") as probe:
            fcntl.flock(probe.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in _UNSUPPORTED  # Taking the lock will report any other trouble.
    return True


def process_namespace() -> str:
    """Containers on one machine differ in this, and can't see each other's processes."""
    with suppress(OSError):
        return str(Path("/proc/self/ns/pid").readlink())
    return socket.gethostname()
