from concurrent.futures import ThreadPoolExecutor

import pytest
import torch.distributed as dist

from motet.utils.distributed.links import Links
from tests.benchmarks.guard import traffic
from tests.harness import Cluster


@pytest.mark.parametrize("size", [2, 3, 5, 8, 17])
def test_every_rank_learns_the_greatest_of_each_value(size):
    store = dist.HashStore()

    def take_part(rank):
        links = Links(store, "127.0.0.1", rank, size)
        return [links.greatest([rank == turn, -rank - turn, rank]) for turn in range(size)]

    with ThreadPoolExecutor(size) as pool:
        answers = list(pool.map(take_part, range(size)))
    assert answers == [[[1, -turn, size - 1] for turn in range(size)]] * size


@pytest.mark.long
def test_the_stores_traffic_grows_with_the_ranks_and_no_faster(tmp_path):
    with Cluster(tmp_path, [1]) as cluster:
        [few], [many] = (cluster.run(traffic, ranks).results for ranks in (32, 256))
    # The margin is for the longer numbers in the keys.
    assert many / 256 < 1.02 * few / 32
