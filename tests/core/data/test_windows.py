"""The plan that keeps to a window of shards."""

import numpy as np
import pyarrow as pa
import pytest

from motet.core.data import DynamicItemDataset
from motet.core.data.planner import Planner, PlanSettings
from motet.utils.errors import InputError

ROWS, SHARD = 40_000, 1000
DURATIONS = np.random.default_rng(0).uniform(1, 17, ROWS)  # 100 hours.


def dataset(root="s3://bucket", rows_a_shard=SHARD):
    wavs = [f"{root}/{row // rows_a_shard}.tar#00000000:0+1/{row}.flac" for row in range(ROWS)]
    return DynamicItemDataset(pa.table({"wav": wavs, "duration": DURATIONS}))


def planner(data, **settings):
    return Planner(data, PlanSettings(**{"batch_seconds": 200, **settings}), True, 0, 1)


def batches(each, epoch=1):
    return [batch.tolist() for batch in each.plan(epoch)]


def padding(plan):
    return sum(len(batch) * DURATIONS[batch].max() for batch in plan) / DURATIONS.sum() - 1


@pytest.mark.parametrize("limits", [{}, {"batch_seconds": None, "batch_size": 30}], ids=str)
def test_each_row_comes_once_with_few_shards_open_and_little_padding(limits):
    windowed = planner(dataset(), window_hours=26, **limits)
    plans = [batches(windowed, epoch) for epoch in (1, 2, 3)]
    assert len(set(map(len, plans))) == 1 and plans[0] != plans[1]
    for plan in plans:
        assert sorted(row for batch in plan for row in batch) == list(range(ROWS))
        assert padding(plan) < 0.02
        shards = [{row // SHARD for row in batch} for batch in plan]
        uses = [[at for at, used in enumerate(shards) if n in used] for n in range(ROWS // SHARD)]
        assert max(sum(u[0] <= at <= u[-1] for u in uses) for at in range(len(plan))) <= 11


def test_it_is_the_default_only_for_a_large_corpus_that_is_read_through_the_cache():
    def is_windowed(data, **settings):
        return bool(planner(data, **settings).windows)

    def doubled(data):
        return data.with_table(data.table.set_column(2, "duration", pa.array(DURATIONS * 2)))

    assert is_windowed(doubled(dataset())) and not is_windowed(doubled(dataset("/disk")))
    assert not is_windowed(doubled(dataset()), window_hours=0)
    local = doubled(dataset("/disk"))
    assert not is_windowed(
        local.with_table(local.table.append_column("from", dataset().table["wav"]))
    )
    assert not is_windowed(dataset().filtered_by_duration(max_seconds=10))
    assert not is_windowed(dataset(rows_a_shard=1), window_hours=10)
    with pytest.raises(InputError, match="window_hours must be"):
        planner(dataset(), window_hours="ten")


def test_it_follows_the_shards_and_not_where_they_lie():
    here, there = (planner(dataset(root), window_hours=20) for root in ("/disk", "gs://other"))
    assert batches(here) == batches(there) and here.batching == there.batching
    assert planner(dataset(rows_a_shard=900), window_hours=20).batching != here.batching


def test_weights_and_a_curriculum_hold_across_the_windows():
    weights = np.where(np.arange(ROWS) < SHARD, 13.0, 1.0)
    rows = planner(dataset().weighted(weights), window_hours=20, max_seconds=9).plan(1).rows
    assert DURATIONS[rows].max() <= 9 and len(rows) == (DURATIONS <= 9).sum()
    assert (rows < SHARD).mean() == pytest.approx(0.25, abs=0.02)
