"""A manifest's rows, and the steps that turn each into what a model needs."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from motet.core.data import mapped, pipeline, tables
from motet.core.data.manifests.names import WEIGHT
from motet.core.data.manifests.read import Rows, read_manifest, table_of
from motet.core.data.pipeline import DynamicItem, Evaluation, Keys
from motet.core.data.plan import check_weights
from motet.utils.errors import InputError
from motet.utils.files import PathLike

Step = Callable[..., Any] | Mapping[str, Any]
OutputKeys = Sequence[str] | Mapping[str, str]


class DynamicItemDataset:
    """Item `i` is a dict of the output keys, computed from row `i` by the steps that they need.

    `data` is an Arrow table, a list of dicts, or a dict of them by id. Until output keys are set,
    items hold every key.

    >>> dataset = DynamicItemDataset({"a": {"text": "go on"}}, output_keys=["id", "words"])
    >>> dataset.add_dynamic_item(str.split, takes="text", provides="words")
    >>> dataset[0]
    {'id': 'a', 'words': ['go', 'on']}
    """

    def __init__(
        self,
        data: Rows,
        dynamic_items: Iterable[Step] | None = None,
        output_keys: OutputKeys | None = None,
    ) -> None:
        is_mapped = isinstance(data, pa.Table) and mapped.file_of(data)
        self.table: pa.Table = data if is_mapped else mapped.share(table_of(data))
        self.steps: tuple[DynamicItem, ...] = ()
        self.output_keys: dict[str, str] = {}
        for step in dynamic_items or ():
            if isinstance(step, Mapping):
                self.add_dynamic_item(**step)
            else:
                self.add_dynamic_item(step)
        self.set_output_keys(output_keys or ())

    @classmethod
    def from_manifest(
        cls,
        source: PathLike,
        data_root: PathLike | None = None,
        dynamic_items: Iterable[Step] | None = None,
        output_keys: OutputKeys | None = None,
        *,
        replacements: Mapping[str, PathLike] | None = None,
        encoding: str | None = None,
    ) -> "DynamicItemDataset":
        """Read any form of manifest that `read_manifest` does."""
        table = read_manifest(source, data_root, replacements=replacements, encoding=encoding)
        return cls(table, dynamic_items, output_keys)

    @classmethod
    def from_csv(
        cls,
        csv_path: PathLike,
        replacements: Mapping[str, PathLike] | None = None,
        dynamic_items: Iterable[Step] | None = None,
        output_keys: OutputKeys | None = None,
    ) -> "DynamicItemDataset":
        """`from_manifest` under SpeechBrain's name and arguments."""
        return cls(read_manifest(csv_path, replacements=replacements), dynamic_items, output_keys)

    @classmethod
    def from_json(
        cls,
        json_path: PathLike,
        replacements: Mapping[str, PathLike] | None = None,
        dynamic_items: Iterable[Step] | None = None,
        output_keys: OutputKeys | None = None,
    ) -> "DynamicItemDataset":
        """`from_manifest` under SpeechBrain's name and arguments."""
        return cls.from_csv(json_path, replacements, dynamic_items, output_keys)

    def __len__(self) -> int:
        return self.table.num_rows

    def __getitem__(self, index: int) -> dict[str, Any]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"The dataset has {len(self)} rows, and so no row {index}.")
        row = self._evaluate(index)
        if self.output_keys:
            return {name: row[key] for name, key in self.output_keys.items()}
        return {key: row[key] for key in [*self._columns, *self._provided]}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        keys = self.output_keys or dict.fromkeys([*self._columns, *self._provided])
        return f"DynamicItemDataset({len(self):,} utterances: {', '.join(keys)})"

    def id_of(self, index: int) -> str:
        return self._columns["id"][int(index)].as_py()

    def column(self, name: str) -> list[Any]:
        """Every row's value of a column, or of a key that a step provides."""
        if name in self._provided:
            return [self._evaluate(index)[name] for index in range(len(self))]
        return tables.column_of(self.table, name).to_pylist()

    @cached_property
    def durations(self) -> np.ndarray:
        """Seconds. Data without audio or durations counts one for each row."""
        if "duration" not in self._columns:
            return np.ones(len(self))
        return self._columns["duration"].to_numpy()

    @cached_property
    def weights(self) -> np.ndarray | None:
        """How often training draws each row, relative to the others."""
        return self._columns[WEIGHT].to_numpy() if WEIGHT in self._columns else None

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the rows and their order, wherever their files are."""
        return tables.fingerprint_of(self.table)

    def add_dynamic_item(
        self, func: Callable[..., Any], takes: Keys | None = None, provides: Keys | None = None
    ) -> None:
        step = DynamicItem.of(func)
        if takes is not None:
            step = replace(step, takes=pipeline.as_tuple(takes))
        if provides is not None:
            step = replace(step, provides=pipeline.as_tuple(provides))
        if not step.provides:
            raise InputError(f"The step {step.name} provides nothing. Give it @provides(KEY).")
        self.steps += (step,)

    def set_output_keys(self, keys: OutputKeys) -> None:
        """Choose what items hold. A dict maps an item's names to the pipeline's keys."""
        if not isinstance(keys, Mapping):
            keys = {key: key for key in pipeline.as_tuple(keys)}
        self.output_keys = dict(keys)

    @contextmanager
    def output_keys_as(self, keys: OutputKeys) -> Iterator["DynamicItemDataset"]:
        before = self.output_keys
        self.set_output_keys(keys)
        try:
            yield self
        finally:
            self.output_keys = before

    def filtered_sorted(
        self,
        key_min_value: Mapping[str, Any] | None = None,
        key_max_value: Mapping[str, Any] | None = None,
        key_test: Mapping[str, Callable[[Any], bool]] | None = None,
        sort_key: str | None = None,
        reverse: bool = False,
        select_n: int | None = None,
    ) -> "DynamicItemDataset":
        """A dataset of the first `select_n` rows that pass, after sorting. Bounds are inclusive."""
        rows = np.arange(len(self))
        for bounds, passes in ((key_min_value, pc.greater_equal), (key_max_value, pc.less_equal)):
            for key, bound in (bounds or {}).items():
                values = self._values(key, rows)
                try:
                    values = values if isinstance(bound, str) else values.cast(pa.float64())
                    rows = rows[passes(values, bound).fill_null(False).to_numpy()]
                except pa.ArrowException as error:
                    raise InputError(f"Can't compare '{key}' with {bound!r}: {error}") from None
        for key, test in (key_test or {}).items():
            rows = rows[[bool(test(self._evaluate(row)[key])) for row in rows]]
        if sort_key is not None:
            order = "descending" if reverse else "ascending"
            rows = rows[pc.array_sort_indices(self._values(sort_key, rows), order).to_numpy()]
        elif reverse:
            rows = rows[::-1]
        return self.with_table(tables.take_rows(self.table, rows[:select_n]))

    def filtered_by_duration(
        self, min_seconds: float | None = None, max_seconds: float | None = None
    ) -> "DynamicItemDataset":
        return self.filtered_sorted(
            {"duration": min_seconds or 0.0}, {"duration": max_seconds or np.inf}
        )

    def balanced(self, key: str = "label", strength: float = 1.0) -> "DynamicItemDataset":
        """A dataset whose classes training draws equally often; at `strength` 0, as they come."""
        classes = tables.codes_of(self._values(key, np.arange(len(self))))
        weights = np.ones(len(self)) if self.weights is None else self.weights
        totals = np.bincount(classes, weights)[classes]
        return self.weighted(weights / np.where(totals > 0, totals, 1) ** strength)

    def weighted(self, weights: Sequence[float] | np.ndarray) -> "DynamicItemDataset":
        """A dataset whose rows training draws in proportion to these weights."""
        # Machines may differ in the last digit of a sum or a power, and must not in the plan.
        rounded = np.asarray(weights, np.float32).astype(np.float64)
        if rounded.shape != (len(self),):
            raise InputError(f"Give one weight for each of the {len(self)} rows.")
        if len(self):
            check_weights(rounded)
        return self.with_table(tables.with_column(self.table, WEIGHT, rounded))

    def with_table(self, table: pa.Table) -> "DynamicItemDataset":
        """The same steps and output keys over other rows, such as a part of a split."""
        other = copy.copy(self)
        other.table = mapped.share(table)
        return other

    def __getstate__(self) -> dict[str, Any]:
        derived = ("durations", "weights", "fingerprint", "_columns")
        state = {key: value for key, value in vars(self).items() if key not in derived}
        return state | {"table": mapped.file_of(self.table) or self.table}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["table"], Path):
            self.table = mapped.open_table(state["table"])

    @cached_property
    def _columns(self) -> dict[str, pa.ChunkedArray]:
        return tables.columns_of(self.table)

    @property
    def _provided(self) -> list[str]:
        return [key for step in self.steps for key in step.keys]

    def _evaluate(self, index: int | np.integer) -> Evaluation:
        columns = self._columns
        return Evaluation(self.steps, columns, lambda key: columns[key][int(index)].as_py())

    def _values(self, key: str, rows: np.ndarray) -> pa.ChunkedArray:
        if key not in self._provided:
            return tables.column_of(self.table, key).take(rows)
        values = (self._evaluate(row)[key] for row in rows)
        plain = [value.item() if hasattr(value, "item") else value for value in values]
        return pa.chunked_array([pa.array(plain)])
