"""Heartbeats in the job's store, and what they say about the ranks.

Each rank writes one key and reads one. Only rank 0's judge reads them all, so the store's traffic
grows with the number of ranks and not with its square.
"""

import json
from dataclasses import asdict, dataclass, field

import torch.distributed as dist

from motet.utils.clock import AwakeClock
from motet.utils.distributed.place import Place, name_ranks

# Once a connection has broken, the job is lost, and it only remains to find out who went.
BROKEN_LINK_SECONDS = 4.0
FIRST_NOTICE_SECONDS = 10.0
MOST_AWAITED = 16


@dataclass(frozen=True)
class Beat:
    count: int = 0  # Stands still while the rank is frozen.
    number: int = 0  # Of the last collective that the rank entered.
    waiting: bool = False
    link_broke: bool = False
    where: str = "starting"


@dataclass(frozen=True)
class Bulletin:
    """The judge's own heartbeat, with news for the ranks that wait."""

    count: int = 0
    notice: str = ""
    awaited: list[int] = field(default_factory=list)


def beat_seconds(peer_timeout: float) -> float:
    return min(1, peer_timeout / 5)


def publish(store: dist.Store, key: str, value: Beat | Bulletin) -> None:
    store.set(key, json.dumps(asdict(value)))


def exchange(
    store: dist.Store, rank: int, beat: Beat, judge: "Judge | None"
) -> tuple[Bulletin, str | None]:
    """One heartbeat. Returns the news, and the judge's cause if the job must stop."""
    publish(store, f"beat/{rank}", beat)
    cause = judge.review() if judge else None
    return Bulletin(**json.loads(store.get("bulletin"))), cause


class Judge:
    def __init__(self, store: dist.Store, places: list[Place], peer_timeout: float) -> None:
        self.store, self.places, self.peer_timeout = store, places, peer_timeout
        self.clock = AwakeClock()
        self.keys = [f"beat/{place.rank}" for place in places]
        self.heard = [(0, 0.0)] * len(places)  # Each rank's last count, and when it was new.
        self.bulletin = Bulletin()
        self.waited_at, self.waited_since, self.next_notice = 0, 0.0, 0.0
        for key in self.keys:
            store.compare_set(key, "", json.dumps(asdict(Beat())))

    def review(self) -> str | None:
        """Publish a bulletin, and return the cause if the job must stop."""
        beats = [Beat(**json.loads(text)) for text in self.store.multi_get(self.keys)]
        now = self.clock()
        self.bulletin = Bulletin(self.bulletin.count + 1, *self._notice(beats, now))
        publish(self.store, "bulletin", self.bulletin)
        return self._silence(beats, now)

    def _silence(self, beats: list[Beat], now: float) -> str | None:
        self.heard = [
            heard if heard[0] == beat.count else (beat.count, now)
            for heard, beat in zip(self.heard, beats, strict=True)
        ]
        limit = self.peer_timeout
        if any(beat.link_broke for beat in beats):
            limit = min(limit, BROKEN_LINK_SECONDS)
        silences = [now - since for _, since in self.heard]
        if max(silences) <= limit:
            return None
        # Ranks that went together were last heard up to a beat apart.
        lost = [place for place in self.places if silences[place.rank] > 0.6 * limit]
        return (
            f"Lost {name_ranks(lost)}: dead, frozen or cut off, with no heartbeat for {limit:g} s. "
            f"Last seen {beats[lost[0].rank].where}. Start the job again to resume."
        )

    def _notice(self, beats: list[Beat], now: float) -> tuple[str, list[int]]:
        number = max((beat.number for beat in beats if beat.waiting), default=0)
        if number != self.waited_at:
            self.waited_at, self.waited_since = number, now
            self.next_notice = min(FIRST_NOTICE_SECONDS, self.peer_timeout / 2)
        awaited = [place for place in self.places if not beats[place.rank].waiting]
        waited = now - self.waited_since
        if not number or not awaited or waited < self.next_notice:
            return self.bulletin.notice, self.bulletin.awaited
        self.next_notice = waited + min(3 * waited, 600)
        notice = (
            f"Waiting for {name_ranks(awaited)}, {waited:.0f} s so far. "
            f"Last seen {beats[awaited[0].rank].where}."
        )
        return notice, [place.rank for place in awaited[:MOST_AWAITED]]
