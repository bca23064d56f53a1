"""The sweep's loop: it fills free slots, watches the trials, prunes them and passes signals on."""

import logging
import math
import signal
import time
from contextlib import suppress
from dataclasses import dataclass

from motet.core.checkpoint.catalog import Goal
from motet.core.options import RunOptions
from motet.core.runs.contents import METRICS
from motet.core.runs.records import Record
from motet.core.sweep.folder import SweepFolder
from motet.core.sweep.processes import Pool, Process
from motet.core.sweep.ranking import cost_text, find_goal, reason_to_prune
from motet.core.sweep.search import Result, Search
from motet.core.sweep.space import Space, holds, settings_text
from motet.core.sweep.trial import CONSOLE, Trial
from motet.utils.ending import EXIT_CODES
from motet.utils.errors import JobError, MotetError
from motet.utils.locks import holder
from motet.utils.signals import STOP_SIGNALS, caught_signals

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.1
# So many trials that fail alike, before any has validated, show a fault that no setting mends.
ALIKE_FAILURES = 3
CONSOLE_LINES = 12
# A process that is still importing has no handlers yet, and dies of the signal itself.
PREEMPTED = {EXIT_CODES["preempted"], *(-number for number in STOP_SIGNALS)}


@dataclass
class Attempt:
    """A trial while its process runs."""

    trial: Trial
    process: Process
    earlier_status: Record
    metrics_size: int = 0
    pruned_for: str | None = None


@dataclass
class Scheduler:
    """`prune_from` is the first validation after which a trial may be pruned, if any may."""

    folder: SweepFolder
    space: Space
    search: Search
    pool: Pool
    options: RunOptions
    chosen_goal: Goal | None
    prune_from: int | None

    def __post_init__(self) -> None:
        self.goal = find_goal(self.folder.trials, self.chosen_goal)
        self.attempts: dict[int, Attempt] = {}
        self.failures: list[Trial] = []
        self.started: set[Trial] = set()
        self.is_stopping = self.was_preempted = False
        minutes = self.options.max_minutes
        self.deadline = math.inf if minutes is None else time.monotonic() + 60 * minutes

    def run(self) -> bool:
        """Returns whether every trial has ended. Whatever happens, no process is left behind."""
        with caught_signals() as caught:
            try:
                self._wait_for_orphans(caught)
                while True:
                    self._obey(caught)
                    self._start_trials()
                    if not self.attempts:
                        return not (self.is_stopping or self.was_preempted)
                    time.sleep(POLL_SECONDS)
                    self._watch_trials()
            finally:
                self._abandon_trials()

    def _wait_for_orphans(self, caught: list[int]) -> None:
        """The trials of a sweep that was just killed may still be saving."""
        for trial in self.folder.trials:
            if job := holder(trial.folder):
                logger.info("Waiting for %s, which is still in use by %s.", trial.name, job)
            while holder(trial.folder) and not caught:
                time.sleep(POLL_SECONDS)
            trial.refresh()

    def _obey(self, caught: list[int]) -> None:
        if not self.is_stopping and time.monotonic() > self.deadline:
            caught.append(signal.SIGTERM)
        while caught:
            number = caught.pop(0)
            if not self.is_stopping:
                logger.info("Stopping, once the running trials have saved.")
            self.is_stopping = True
            for attempt in self.attempts.values():
                attempt.process.send_signal(number)

    def _start_trials(self) -> None:
        for slot in sorted(set(range(self.pool.size)) - self.attempts.keys()):
            if self.is_stopping or not (trial := self._next_trial()):
                return
            verb = "resumes" if trial.folder.exists() else "starts"
            logger.info("%s %s: %s", trial.name, verb, settings_text(trial.settings))
            trial.folder.mkdir(exist_ok=True)
            process = self.pool.start(slot, self._arguments(trial), trial.folder / CONSOLE)
            self.attempts[slot] = Attempt(trial, process, trial.run.status)
            self.started.add(trial)

    def _next_trial(self) -> Trial | None:
        """First those that were interrupted, then new ones, and last those that failed before."""
        trials = self.folder.trials
        waiting = [t for t in trials if t not in self.started and holds(self.space, t.settings)]
        if interrupted := [trial for trial in waiting if not trial.has_ended]:
            return interrupted[0]
        if settings := self.search.propose([self._result(trial) for trial in trials]):
            return self.folder.add_trial(settings)
        return next((trial for trial in waiting if trial.state == "failed"), None)

    def _result(self, trial: Trial) -> Result:
        if trial.state == "failed":
            return Result(trial.settings, math.inf)
        if trial.has_ended and self.goal:
            return Result(trial.settings, trial.cost(self.goal))
        return Result(trial.settings, None)

    def _arguments(self, trial: Trial) -> list[str]:
        settings = {**trial.settings, "output_folder": str(trial.folder)}
        # The sweep has acted on these options, and the trial must not do so again.
        if self.options.launcher == "ray":
            settings["launcher"] = "torchrun"
        if self.options.max_minutes is not None:
            settings["max_minutes"] = "null"
        if (self.options.device or "").startswith("cuda:"):
            settings["device"] = "cuda"
        return self.folder.command.arguments(settings)

    def _watch_trials(self) -> None:
        for slot, attempt in list(self.attempts.items()):
            code = attempt.process.poll()
            metrics = attempt.trial.folder / METRICS
            size = metrics.stat().st_size if metrics.exists() else 0
            # The checkpoint that tells the goal comes a moment after the first validation.
            if code is None and size == attempt.metrics_size and (self.goal or not size):
                continue
            attempt.metrics_size = size
            attempt.trial.refresh()
            if code is not None:
                del self.attempts[slot]
            self.goal = self.goal or find_goal(self.folder.trials, self.chosen_goal)
            if code is None:
                self._prune_if_behind(attempt)
            else:
                self._conclude(attempt, code)

    def _prune_if_behind(self, attempt: Attempt) -> None:
        if self.prune_from and self.goal and not (attempt.pruned_for or self.is_stopping):
            trials = self.folder.trials
            attempt.pruned_for = reason_to_prune(attempt.trial, trials, self.goal, self.prune_from)
            if attempt.pruned_for:
                attempt.process.send_signal(signal.SIGTERM)

    def _conclude(self, attempt: Attempt, code: int) -> None:
        trial = attempt.trial
        if code == 0 and trial.validations:
            if trial.state != "finished":
                trial.mark("finished")
            goal = self.goal
            score = f": valid {goal.key} {cost_text(trial.cost(goal), goal)}" if goal else "."
            logger.info("%s finished%s", trial.name, score)
        elif attempt.pruned_for:
            trial.mark("pruned", attempt.pruned_for)
            logger.info("%s is pruned. %s", trial.name, trial.cause)
        elif code in PREEMPTED or self.is_stopping:
            self.was_preempted = True
            logger.info("%s was stopped.", trial.name)
        else:
            if trial.state != "failed" or trial.run.status == attempt.earlier_status:
                trial.mark("failed", _cause_of(code, trial))
            # In a traceback, that line is the error itself.
            gist = [line for line in trial.cause.splitlines() if line[:1].strip()][-1:]
            logger.info("%s failed: %s (see %s)", trial.name, "".join(gist), trial.folder / CONSOLE)
            self.failures.append(trial)
            self._check_failures()

    def _check_failures(self) -> None:
        """Give up if the trials fail alike, and share no value that could be to blame."""
        failures = self.failures
        if len(failures) < ALIKE_FAILURES or any(t.validations for t in self.folder.trials):
            return
        causes = {trial.cause.replace(trial.name, "TRIAL") for trial in failures}
        if len(causes) == 1 and all(len({t.settings[k] for t in failures}) > 1 for k in self.space):
            raise JobError(
                f"{len(failures)} trials failed alike, whatever their settings:\n"
                f"{failures[-1].cause}\nFix that and run the sweep again."
            )

    def _abandon_trials(self) -> None:
        """After an error of the sweep's own, its trials still get to save."""
        for attempt in self.attempts.values():
            attempt.process.send_signal(signal.SIGTERM)
        for attempt in self.attempts.values():
            with suppress(MotetError):
                while attempt.process.poll() is None:
                    time.sleep(POLL_SECONDS)


def _cause_of(code: int, trial: Trial) -> str:
    """Why a trial failed that didn't record a cause itself."""
    if code == 0:
        return "It ended without a validation score. Give `fit` a validation set."
    if code < 0:
        hint = " Did memory run out? Lower --parallel." if -code == signal.SIGKILL else ""
        return f"It was ended by signal {-code}.{hint}"
    lines = (trial.folder / CONSOLE).read_text(encoding="utf-8", errors="replace").splitlines()
    return "\n".join([f"It exited with {code}.", *lines[-CONSOLE_LINES:]])
