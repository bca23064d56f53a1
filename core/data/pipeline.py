"""Steps that compute an utterance's fields from its row, each only when it is needed."""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from motet.utils.errors import InputError, did_you_mean

Keys = str | Sequence[str]


@dataclass(frozen=True)
class DynamicItem:
    """A function, the keys that it takes, and those that each of its results provides."""

    func: Callable[..., Any]
    takes: tuple[str, ...] = ()
    provides: tuple[Keys, ...] = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.func(*args, **kwargs)

    @classmethod
    def of(cls, func: Callable[..., Any]) -> "DynamicItem":
        return func if isinstance(func, DynamicItem) else cls(func)

    @property
    def name(self) -> str:
        return getattr(self.func, "__name__", type(self.func).__name__)

    @property
    def keys(self) -> list[str]:
        return [key for group in self.provides for key in as_tuple(group)]

    def results(self, *args: Any) -> Iterator[tuple[str, Any]]:
        """Keys with their values. A generator runs only as far as it is read."""
        result = self.func(*args)
        if not inspect.isgenerator(result):
            yield from self._name(self.keys, result)
            return
        for group in self.provides:
            try:
                value = next(result)
            except StopIteration:
                raise InputError(f"The step {self.name} ended before it gave {group!r}.") from None
            yield from self._name(as_tuple(group), value)

    def _name(self, keys: Sequence[str], result: Any) -> Iterable[tuple[str, Any]]:
        if len(keys) == 1:
            return [(keys[0], result)]
        if not isinstance(result, tuple | list) or len(result) != len(keys):
            raise InputError(f"The step {self.name} must give a value for each of {list(keys)}.")
        return zip(keys, result, strict=True)


def as_tuple(keys: Keys) -> tuple[str, ...]:
    return (keys,) if isinstance(keys, str) else tuple(keys)


def takes(*keys: str) -> Callable[[Callable[..., Any]], DynamicItem]:
    """Name the columns, or other steps' results, that are a step's arguments."""
    return lambda func: replace(DynamicItem.of(func), takes=keys)


def provides(*keys: Keys) -> Callable[[Callable[..., Any]], DynamicItem]:
    """Name what a step returns, or what a generator yields, in order.

    >>> @takes("text")
    ... @provides("words", "count")
    ... def split(text):
    ...     words = text.split()
    ...     yield words
    ...     yield len(words)
    >>> dict(split.results("go on"))
    {'words': ['go', 'on'], 'count': 2}
    """
    return lambda func: replace(DynamicItem.of(func), provides=keys)


class Evaluation:
    """One row's way through the steps.

    A key comes from the latest earlier step that provides it, or else from the row, or else from
    a later step. So steps may be added in any order, and one may refine the key that it takes.
    """

    def __init__(
        self, steps: Sequence[DynamicItem], columns: Collection[str], cell: Callable[[str], Any]
    ) -> None:
        self.steps, self.columns, self.cell = steps, columns, cell
        self.started: dict[int, tuple[dict[str, Any], Iterator[tuple[str, Any]]]] = {}
        self.waiting: list[int] = []

    def __getitem__(self, key: str) -> Any:
        return self._value(key, len(self.steps))

    def _value(self, key: str, asker: int) -> Any:
        providers = [place for place, step in enumerate(self.steps) if key in step.keys]
        if earlier := [place for place in providers if place < asker]:
            return self._result(earlier[-1], key)
        if key in self.columns:
            return self.cell(key)
        if later := [place for place in providers if place > asker]:
            return self._result(later[-1], key)
        known = [*self.columns, *(name for step in self.steps for name in step.keys)]
        known = [name for name in dict.fromkeys(known) if name != key]
        user = f", which {self.steps[asker].name} takes" if asker < len(self.steps) else ""
        raise InputError(
            f"No column or step provides '{key}'{user}. "
            f"There are: {', '.join(known)}.{did_you_mean(key, known)}"
        )

    def _result(self, place: int, key: str) -> Any:
        if place in self.waiting:
            names = " -> ".join(self.steps[other].name for other in [*self.waiting, place])
            raise InputError(f"These steps wait for each other's results: {names}.")
        if place not in self.started:
            step = self.steps[place]
            self.waiting.append(place)
            arguments = [self._value(name, place) for name in step.takes]
            self.waiting.pop()
            self.started[place] = {}, step.results(*arguments)
        values, results = self.started[place]
        while key not in values:
            values.update([next(results)])
        return values[key]
