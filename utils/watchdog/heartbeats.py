"""Heartbeats in the job's store, and what they say about the ranks.

Each rank writes one key and reads one. Only rank 0's reviewer reads them all, so the store's
traffic grows with the number of ranks and not with its square.
"""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import torch.distributed as dist

from motet.utils.watchdog.clock import AwakeClock
from motet.utils.watchdog.status import Heartbeat

# Once a connection has broken, the job is lost, and it only remains to find out who went.
BROKEN_LINK_SECONDS = 4.0
FIRST_NOTICE_SECONDS = 10.0
MOST_AWAITED = 16


class Ranks(Protocol):
    """What the watchdog must know of the ranks that have joined a job."""

    def __len__(self) -> int: ...
    def name(self, ranks: Iterable[int]) -> str: ...
    def on_node_of(self, rank: int) -> list[int]: ...
    def own_keys(self, client: dist.Store) -> dist.Store: ...


class Summary(NamedTuple):
    """The reviewer's own heartbeat, with a notice for the ranks that wait."""

    beats: int = 0
    notice: str = ""
    awaited: Sequence[int] = ()


class Reviewer:
    """Reads every rank's heartbeat, and finds the ranks that are lost or awaited."""

    def __init__(self, store: dist.Store, ranks: Ranks, peer_timeout: float) -> None:
        self.store, self.ranks, self.peer_timeout = store, ranks, peer_timeout
        self.clock, self.summary = AwakeClock(), Summary()
        self.keys = [f"beat/{rank}" for rank in range(len(ranks))]
        self.heard = [(0, 0.0)] * len(ranks)  # Each rank's last count, and when it was new.
        self.waited_at, self.waited_since, self.next_notice = 0, 0.0, 0.0
        for key in self.keys:
            store.compare_set(key, "", json.dumps(Heartbeat()))

    def review(self) -> str | None:
        """Publish a summary, and return the cause if the job must stop."""
        beats = [Heartbeat(*json.loads(text)) for text in self.store.multi_get(self.keys)]
        now = self.clock()
        self.summary = Summary(self.summary.beats + 1, *self._find_awaited(beats, now))
        self.store.set("summary", json.dumps(self.summary))
        return self._find_lost(beats, now)

    def _find_lost(self, beats: list[Heartbeat], now: float) -> str | None:
        self.heard = [
            heard if heard[0] == beat.beats else (beat.beats, now)
            for heard, beat in zip(self.heard, beats, strict=True)
        ]
        limit = self.peer_timeout
        if any(beat.link_broke for beat in beats):
            limit = min(limit, BROKEN_LINK_SECONDS)
        silences = [now - since for _, since in self.heard]
        if max(silences) <= limit:
            return None
        # Ranks that went together were last heard up to a beat apart.
        lost = [rank for rank, silence in enumerate(silences) if silence > 0.6 * limit]
        return (
            f"Lost {self.ranks.name(lost)}: dead, frozen or cut off, with no heartbeat for "
            f"{limit:g} s. Last seen {beats[lost[0]].where}. Start the job again to resume."
        )

    def _find_awaited(self, beats: list[Heartbeat], now: float) -> tuple[str, Sequence[int]]:
        number = max((beat.number for beat in beats if beat.waiting), default=0)
        if number != self.waited_at:
            self.waited_at, self.waited_since = number, now
            self.next_notice = min(FIRST_NOTICE_SECONDS, self.peer_timeout / 2)
        awaited = [rank for rank, beat in enumerate(beats) if not beat.waiting]
        waited = now - self.waited_since
        if not number or not awaited or waited < self.next_notice:
            return self.summary.notice, self.summary.awaited
        self.next_notice = waited + min(3 * waited, 600)
        notice = (
            f"Waiting for {self.ranks.name(awaited)}, {waited:.0f} s so far. "
            f"Last seen {beats[awaited[0]].where}."
        )
        return notice, awaited[:MOST_AWAITED]


def exchange(
    store: dist.Store, rank: int, beat: Heartbeat, reviewer: Reviewer | None
) -> tuple[Summary, str | None]:
    """Send one heartbeat. Returns the summary, and the reviewer's cause if the job must stop."""
    store.set(f"beat/{rank}", json.dumps(beat))
    cause = reviewer.review() if reviewer else None
    return Summary(*json.loads(store.get("summary"))), cause
