"""Troubles of a rank's own that would look like a broken network."""

import os
import resource

import psutil
import pytest
import torch

from motet.utils.distributed import job as jobs
from motet.utils.distributed.open_files import allow_sockets
from motet.utils.distributed.place import Place, StoreAddress
from tests.harness import toy

FILES = resource.RLIMIT_NOFILE


def train_with_few_files(hard):
    resource.setrlimit(FILES, (psutil.Process().num_fds() + 8, hard))
    toy.main("--epochs", 1)


def test_a_low_limit_of_open_files_is_raised(cluster_of):
    cluster_of([2]).run(train_with_few_files, 256).succeeded()


def test_a_limit_that_cannot_be_raised_is_named(cluster_of):
    job = cluster_of([2]).run(train_with_few_files, 32)
    assert job.codes == [1, 1]
    assert all("and this node allows 32. Have its hard limit" in text for text in job.outputs)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_launcher_that_serves_the_store_gets_room_too(cluster_of):
    def launcher():
        resource.setrlimit(FILES, (64, 1024))
        if os.fork() == 0:
            allow_sockets(Place(world_size=300), StoreAddress("127.0.0.1", 1, True))
            os._exit(0)
        os.wait()
        return resource.getrlimit(FILES)

    assert cluster_of([1]).run(launcher).results == [(1024, 1024)]


def test_a_cuda_error_in_a_fetch_is_the_ranks_own(cluster_of):
    class Poisoned:
        def tolist(self):
            raise RuntimeError("CUDA error: device-side assert triggered")

    def fetch():
        job = jobs.current_job()
        job.fetch(Poisoned() if job.rank == 1 else torch.zeros(1))

    cause = cluster_of([2]).run(fetch).stopped()
    assert cause.startswith("rank 1 on node 0") and cause.endswith("assert triggered")


def test_a_rank_that_waits_for_its_own_device_is_not_communicating(cluster_of):
    def fetch():
        job, tensor, seen = jobs.current_job(), torch.ones(1), []

        def synchronize():
            seen.append(job.guard.status.heartbeat().waiting)

        jobs.mark_queued_work = lambda device: synchronize
        job.wait([job.start_sum(tensor)])
        return job.fetch(tensor), seen

    assert cluster_of([2]).run(fetch).results == [([2], [False])] * 2
