"""Logging for a job: only rank 0 prints information, and any rank may print a warning."""

import io
import logging
import sys
import threading
from pathlib import Path

from tqdm import tqdm

from motet.utils.distributed.job import current_job

# As `extra`, marks a warning that every rank gives alike, so that it is shown once.
ON_ALL_RANKS = {"on_all_ranks": True}
# Of other libraries, only warnings are shown.
_INFO_LOGGERS = ("motet", "__main__")
_BAR_LOCK = threading.RLock()


class Console(logging.Handler):
    """Prints log records above the progress bar, and a rank's own warnings with its number."""

    def emit(self, record: logging.LogRecord) -> None:
        place = current_job().place
        is_own_warning = record.levelno >= logging.WARNING and not hasattr(record, "on_all_ranks")
        if place.rank != 0 and not is_own_warning:
            return
        prefix = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        if is_own_warning and place.world_size > 1:
            prefix = f"[rank {place.rank}] {prefix}"
        stream = sys.stderr if prefix else sys.stdout
        try:
            tqdm.write(prefix + self.format(record), file=stream)
            stream.flush()
        except OSError:
            pass  # Nobody is listening, which is no reason to stop training.


class LogFile(logging.FileHandler):
    """Appends log records to a file, with their time and level."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, encoding="utf-8", errors="backslashreplace")
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported, once and well, by the next save."""


def log_to_console() -> None:
    """Print log records, unless the user has set up logging already."""
    # tqdm's default lock is a semaphore, which starts a process and warns when a rank is killed.
    tqdm.set_lock(_BAR_LOCK)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # On Windows a pipe isn't UTF-8.
    for name in _INFO_LOGGERS:
        if logging.getLogger(name).level == logging.NOTSET:
            logging.getLogger(name).setLevel(logging.INFO)
    if not logging.root.handlers:
        logging.root.addHandler(Console())
