"""Errors whose message is all that a user needs. Scripts print them without a traceback."""

import difflib
from collections.abc import Iterable

__all__ = ["InputError", "JobError", "MotetError"]


class MotetError(Exception):
    """An error whose message says what is wrong, where, and what to do."""

    # Otherwise the message is printed with the name of the rank that raised it.
    on_all_ranks = False


class InputError(MotetError, ValueError):
    """A setting, an argument or a file can't be used as it is."""


class JobError(MotetError, RuntimeError):
    """The job can't go on."""


def did_you_mean(name: object, choices: Iterable[object]) -> str:
    """A sentence to append to a message, naming the nearest choice, or "" if none is near."""
    by_lower_case = {str(choice).lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""


def is_out_of_memory(error: BaseException) -> bool:
    """torch raises a plain RuntimeError for it on a CPU."""
    phrases = ("out of memory", "allocate memory")
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)


def is_device_error(error: BaseException) -> bool:
    """Whether a GPU's kernel has failed. Any later call may raise that, a collective too."""
    return str(error).startswith(("CUDA error", "HIP error"))
