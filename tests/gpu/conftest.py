from functools import partial

import pytest
import torch

from tests.cluster.conftest import cluster_of  # noqa: F401
from tests.recipes.conftest import inputs  # noqa: F401


@pytest.fixture(autouse=True)
def needs_cuda():
    if not torch.cuda.is_available():
        pytest.skip("needs CUDA")


@pytest.fixture
def gpus_of(cluster_of):  # noqa: F811
    return partial(cluster_of, gpus=True, mounts=False)
