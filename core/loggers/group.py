"""Calls all the loggers of a run."""

import logging
from collections.abc import Sequence
from copy import copy
from typing import Any

from motet.core.loggers.base import Logger

logger = logging.getLogger(__name__)


class LoggerGroup:
    """A logger may lack any method, and its network may fail: training goes on."""

    def __init__(self, members: Sequence[Logger]) -> None:
        self.members = members
        self._has_failed: set[int] = set()

    def call(self, method: str, *arguments: Any) -> None:
        for number, member in enumerate(self.members):
            if not hasattr(member, method):
                continue
            try:
                getattr(member, method)(*map(copy, arguments))  # It may change its own.
            except OSError as error:
                if number not in self._has_failed:
                    name = type(member).__name__
                    logger.warning("%s.%s failed, and the run goes on: %s", name, method, error)
                self._has_failed.add(number)
