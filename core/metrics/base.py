"""The base of all metrics: a bag of records that is always read in one order."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from motet.utils.errors import InputError, did_you_mean

SCALARS = frozenset({str, int, float, bool})


class Metric:
    """A score that Brain merges across ranks and keeps in checkpoints.

    A subclass passes what it saw to `record`, and computes its `summary` from `records`:

    >>> class Longest(Metric):
    ...     def append(self, ids, texts):
    ...         self.record(ids, [len(text) for text in texts])
    ...     def summary(self):
    ...         return {"characters": max(length for _, length in self.records)}
    >>> longest = Longest()
    >>> longest.append(["a", "b"], ["one", "three"])
    >>> longest.summarize("characters")
    5

    One that keeps other state overrides `state_dict`, `merge` and `clear`.
    """

    @cached_property
    def _records(self) -> list[tuple[Any, ...]]:
        # Not made in __init__, so that a subclass has no super().__init__() to forget.
        return []

    def record(self, ids: Iterable[Any], *columns: Iterable[Any]) -> None:
        """Keep a batch. Each column has a value for each id; tensors become numpy arrays."""
        batch = [plain(self._entries(column)) for column in (ids, *columns)]
        sizes = [len(column) for column in batch]
        if len(set(sizes)) > 1:
            raise InputError(
                f"{type(self).__name__} got {sizes[0]} ids with "
                f"{' and '.join(map(str, sizes[1:]))} values. Give one value for each id."
            )
        self._records.extend(zip(*batch, strict=True))

    @property
    def records(self) -> list[tuple[Any, ...]]:
        """An `(id, value, ...)` tuple for each utterance, by id, and by value where ids repeat."""
        seen = Counter(record[0] for record in self._records)
        return sorted(
            self._records,
            key=lambda record: (
                isinstance(record[0], str),
                record[0],
                _in_full(record) if seen[record[0]] > 1 else "",
            ),
        )

    def summary(self) -> dict[Any, Any]:
        """All scores by name."""
        raise NotImplementedError(f"{type(self).__name__} must define summary().")

    def summarize(self, field: str | None = None) -> Any:
        """The score named `field`, or all of them as a dict."""
        summary = self.summary()
        if field is None:
            return summary
        if field not in summary:
            hint = did_you_mean(field, summary) or f" It has {', '.join(map(str, summary)):.200}."
            raise InputError(f"{type(self).__name__} has no '{field}'.{hint}")
        return summary[field]

    def state_dict(self) -> dict[str, Any]:
        return {"records": list(self._records)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.clear()
        self.merge(state)

    def merge(self, state: Mapping[str, Any]) -> None:
        """Add what another instance saw, given its `state_dict()`."""
        self._records.extend(map(tuple, state["records"]))

    def clear(self) -> None:
        self._records.clear()

    def _entries(self, column: Any) -> list[Any]:
        values = plain(column) if hasattr(column, "ndim") else column
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise InputError(
                f"{type(self).__name__} takes lists with an entry for each utterance, "
                f"but got {values!r:.60}. Put a single entry in a list."
            )
        return list(values)


class Collector(Metric):
    """Keeps any value for each utterance. `summarize()` is a dict, sorted by id."""

    def append(self, ids: Iterable[Any], values: Iterable[Any]) -> None:
        self.record(ids, values)

    def summary(self) -> dict[Any, Any]:
        values = {}
        for id, value in self.records:
            if id in values:
                raise InputError(
                    f"Collector holds more than one value for '{id}'. Make a new Collector in "
                    "on_stage_start, or read its `records`, which keeps them all."
                )
            values[id] = value
        return values


def plain(value: Any) -> Any:
    """A copy of `value` with numpy arrays for its tensors, and Python numbers for scalar ones."""
    if isinstance(value, (list, tuple)):
        is_plain = SCALARS.issuperset(map(type, value))
        items = list(value if is_plain else map(plain, value))
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if value.is_floating_point() and value.element_size() < 4:
            value = value.float()  # numpy has no bfloat16.
        value = value.numpy()
    if hasattr(value, "ndim"):
        return value.copy() if value.ndim else value.item()
    return value


def _in_full(value: Any) -> str:
    """Like `repr`, which would abridge and round arrays."""
    if isinstance(value, dict):
        value = list(value.items())
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_in_full, value))}]"
    return repr(value)
