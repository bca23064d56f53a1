"""The private names of torch and Ray exist, and do what we expect."""

import os
from collections import OrderedDict
from unittest.mock import patch

import psutil
import pytest
import torch
from torch import nn
from torch.distributed.elastic.rendezvous import RendezvousStoreInfo
from torch.distributed.elastic.rendezvous.c10d_rendezvous_backend import C10dRendezvousBackend
from torch.distributed.elastic.rendezvous.dynamic_rendezvous import DynamicRendezvousHandler
from torch.utils.data import DataLoader

from motet.utils import internals


def test_the_operators():
    tensors = [torch.zeros(2)]
    internals.foreach_copy_(tensors, [torch.tensor([3.0, 4.0])])
    internals.foreach_mul_(tensors, 2)
    assert list(internals.foreach_norm(tensors)) == [10]
    with pytest.raises(RuntimeError, match="why"):
        internals.assert_async(torch.tensor(False), "why")
    assert internals.cpu_has_bfloat16() in (True, False)
    assert internals.cpu_has_amx() in (True, False)
    assert internals.has_onednn_linear() == torch.backends.mkldnn.is_available()


def test_the_attributes_of_modules():
    norm, state = nn.BatchNorm1d(1), OrderedDict()
    norm.register_buffer("scratch", torch.ones(1), persistent=False)
    assert internals.is_persistent_buffer(norm, "running_mean")
    assert not internals.is_persistent_buffer(norm, "scratch")
    internals.copy_module_versions(norm.state_dict(), state)
    assert vars(state) == vars(norm.state_dict())
    assert internals.uncompiled(torch.compile(norm, backend="eager")) is norm
    norm.register_forward_hook(max)
    norm.register_forward_pre_hook(min)
    assert internals.forward_hooks(norm) == [min, max]


def test_persistent_workers_are_stopped():
    loader = DataLoader(range(3), num_workers=1, persistent_workers=True, collate_fn=list)
    before = set(psutil.Process().children())
    batches = iter(loader)
    assert next(batches) == [0]
    started = set(psutil.Process().children()) - before
    internals.stop_workers(loader)
    assert any(not process.is_running() for process in started)


def test_rays_api_server_can_be_left_out():
    node = pytest.importorskip("ray._private.node").Node
    with internals.without_ray_api_server() as replacement:
        assert node.start_api_server is replacement


def test_an_agent_reads_the_store_that_was_announced_for_its_round():
    store = torch.distributed.HashStore()
    settings = {"store": store, "backend": C10dRendezvousBackend(store, "job")}
    agent = DynamicRendezvousHandler.from_backend(
        "job", **settings, min_nodes=1, max_nodes=1, local_addr="127.0.0.1"
    )
    with patch.dict(os.environ, TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1"):
        agent.next_rendezvous()
        round_store = agent.next_rendezvous().store
    assert internals.rendezvous_round(store, "job") == 1
    internals.announce_store(store, "job", 1, "alto", 7)
    found = RendezvousStoreInfo.build(1, round_store, None)
    assert (found.master_addr, found.master_port) == ("alto", 7)
    agent.shutdown()
