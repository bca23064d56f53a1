"""Remembers which launchers have started a run, so that their repeats don't `--restart` it."""

import logging
from pathlib import Path

from motet.core.runs.contents import STATUS, read_object
from motet.utils.distributed.disks import Disks
from motet.utils.distributed.identity import REUSABLE, launcher_names
from motet.utils.distributed.job import Job
from motet.utils.distributed.place import was_restarted
from motet.utils.files import write_json

logger = logging.getLogger(__name__)

LAUNCHERS = ".motet-launchers"
# A script that opens a folder a second time does so of its own accord.
_opened: set[Path] = set()


class Launchers:
    """The launchers of this start and of earlier ones, on all disks. Making it is a collective."""

    def __init__(self, job: Job, folder: Path) -> None:
        earlier = set(read_object(folder / LAUNCHERS).get("launchers", ()))
        if read_object(folder / STATUS).get("state") == "finished":
            earlier = {name for name in earlier if not name.startswith(REUSABLE)}
        own = launcher_names(), earlier, was_restarted(), folder.resolve() in _opened
        present, past, counted, reopened = zip(*job.gather("starting", own), strict=True)
        self._present: set[str] = set().union(*present)
        self._past: set[str] = set().union(*past)
        self._known = set() if any(reopened) else self._present & self._past
        self._is_counted = any(counted)

    def allow_restart(self) -> bool:
        """Whether a person gave this command. A launcher repeats its flags, which must not act."""
        if self._known:
            name = min(self._known)
            advice = " To begin anew, give the job another name." * name.startswith(REUSABLE)
            logger.info("The run goes on, since the same launcher began it: %s.%s", name, advice)
        return not (self._known or self._is_counted)

    def record(self, disks: Disks, begins_anew: bool) -> None:
        """A collective. The folder must be locked, and any earlier run set aside."""
        _opened.add(disks.folder.resolve())
        if self._present or self._past:
            names = sorted(self._present if begins_anew else self._present | self._past)
            path = disks.folder / LAUNCHERS
            disks.on_each("recording the run", lambda: write_json(path, {"launchers": names}))
