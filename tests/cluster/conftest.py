from contextlib import ExitStack
from itertools import count

import pytest

from tests.harness import Cluster, can_isolate
from tests.harness.inside import PARALLELISM


@pytest.fixture(
    scope="module", params=["replicated", pytest.param("sharded", marks=pytest.mark.long)]
)
def parallelism(request):
    """A module that uses this runs all its tests in both forms."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(PARALLELISM, request.param)
        yield request.param


@pytest.fixture
def cluster_of(tmp_path):
    """Makes clusters, with `Cluster`'s arguments but for the folder."""
    numbers = count()

    def make(*args, **kwargs):
        if any(map(kwargs.get, ("mounts", "disk_bytes", "network"))) and not can_isolate():
            pytest.skip("needs mount and network namespaces")
        return stack.enter_context(Cluster(tmp_path / f"c{next(numbers)}", *args, **kwargs))

    with ExitStack() as stack:
        yield make
