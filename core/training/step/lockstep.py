"""Keeps the ranks together through a step, whatever `fit_batch` does in it.

Ranks with data announce each update, and the end of the step. A rank without data runs no
hooks, and follows what it hears.
"""

import zlib
from collections import defaultdict

from motet.core.training.step.parallelism import STEP, Update
from motet.core.training.step.requests import Requests
from motet.utils.distributed.guard import calling_line
from motet.utils.distributed.job import Job
from motet.utils.distributed.place import name_ranks
from motet.utils.errors import JobError

_END, _SILENT = 0, -(2**62)


class Lockstep:
    """Checks that all ranks make the same updates, and tells those without data of them."""

    def __init__(self, job: Job, requests: Requests) -> None:
        self.job, self.requests = job, requests
        self.leader: int | None = None  # A rank with data, if some rank has none.

    def announce(self, update: Update | None) -> None:
        """None ends the step."""
        self._agree(update, has_data=True)

    def listen(self) -> Update | None:
        return self._agree(None, has_data=False)

    def _agree(self, update: Update | None, has_data: bool) -> Update | None:
        job, move = self.job, _END
        if update and job.size > 1:
            move = 1 + zlib.crc32(update.trainable, zlib.crc32(repr(update.optimizers).encode()))
        own = (move, -move, job.size - job.rank, 0) if has_data else (_SILENT, _SILENT, 0, 1)
        highest, negated_lowest, first_with_data, some_have_none, *flags = job.agree(
            STEP, *own, *self.requests.own_flags(ran_hooks=has_data, in_step=True)
        )
        self.leader = job.size - first_with_data if first_with_data and some_have_none else None
        if first_with_data and highest != -negated_lowest:
            self._stop_on_mismatch(update, has_data)
        if highest <= _END and not update:
            self.requests.accept(flags, ran_hooks=has_data)
            return None
        return update if self.leader is None else job.broadcast(STEP, update, self.leader)

    def _stop_on_mismatch(self, update: Update | None, has_data: bool) -> None:
        move = f"{update} at {calling_line()}" if update else "no further update"
        makers = defaultdict(list)
        for place, heard in zip(
            self.job.places, self.job.gather(STEP, has_data and move), strict=True
        ):
            if heard:
                makers[heard].append(place)
        lines = "".join(f"\n  {name_ranks(places)}: {move}" for move, places in makers.items())
        message = (
            f"The ranks went different ways in a training step:{lines}\n"
            "Every rank's fit_batch must call self.update alike, whatever its data."
        )
        self.job.raise_together(JobError(message))
