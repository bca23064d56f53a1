"""A clock for timeouts."""

import time

LONGEST_TICK_SECONDS = 3.0


class AwakeClock:
    """Counts seconds, but not while the process is suspended by Slurm or a closed lid.

    It must be read at least once a second.
    """

    def __init__(self) -> None:
        self._seconds = 0.0
        self._last_read = time.monotonic()

    def __call__(self) -> float:
        now = time.monotonic()
        self._seconds += min(now - self._last_read, LONGEST_TICK_SECONDS)
        self._last_read = now
        return self._seconds
