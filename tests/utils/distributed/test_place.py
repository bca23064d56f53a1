import pytest

from motet.utils.distributed.place import (
    Place,
    name_ranks,
    read_place,
    read_store_address,
    was_restarted,
)
from motet.utils.distributed.slurm import hidden_gpus_warning
from motet.utils.errors import InputError

BATCH = {"SLURM_JOB_ID": "9", "SLURM_PROCID": "5", "SLURM_LOCALID": "1", "SLURM_NODEID": "2"}
SRUN = BATCH | {"SLURM_STEP_NUM_TASKS": "8", "SLURM_STEP_ID": "0", "SLURM_STEP_NODELIST": "n[1-4]"}
TORCHRUN = {"RANK": "3", "LOCAL_RANK": "0", "GROUP_RANK": "1", "WORLD_SIZE": "4"}


@pytest.mark.parametrize(
    ("env", "place"),
    [
        ({}, None),
        (BATCH | {"SLURM_NTASKS": "8"}, None),
        (SRUN, Place(5, 1, 2, 8)),
        (TORCHRUN, Place(3, 0, 1, 4)),
        (SRUN | TORCHRUN, Place(3, 0, 1, 4)),
        ({"RANK": "3", "WORLD_SIZE": "4"}, Place(3, 0, 3, 4)),
    ],
)
def test_the_place_is_the_launchers(env, place):
    assert read_place(env) == place


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("a", "a"), ("a,b", "a"), ("gpu-[007-009,011]", "gpu-007"), ("r[2-3]n[07,09],x", "r2n07")],
)
def test_slurms_store_is_on_its_first_node(nodes, first):
    assert read_store_address(SRUN | {"SLURM_STEP_NODELIST": nodes}).host == first


def test_slurms_jobs_and_steps_have_ports_of_their_own():
    changes = {}, {"SLURM_JOB_ID": "10"}, {"SLURM_STEP_ID": "1"}
    assert len({read_store_address(SRUN | change).port for change in changes}) == 3
    assert read_store_address(SRUN | {"MASTER_PORT": "1234"}).port == 1234


def test_gpus_that_slurm_hides_get_a_warning():
    assert "--gpu-bind=none" in hidden_gpus_warning(visible=1, ranks_on_node=2, env=SRUN)
    assert not hidden_gpus_warning(visible=2, ranks_on_node=2, env=SRUN)
    assert not hidden_gpus_warning(visible=1, ranks_on_node=2, env=TORCHRUN)


def test_a_missing_address_is_explained():
    with pytest.raises(InputError, match="MASTER_ADDR"):
        read_store_address(TORCHRUN)


def test_restarts():
    assert was_restarted({"SLURM_RESTART_COUNT": "1"})
    assert not was_restarted({"TORCHELASTIC_RESTART_COUNT": "0"})


def test_ranks_are_named_by_node():
    places = [Place(3, 1, 1, 4, "b"), Place(0, 0, 0, 4, "a"), Place(2, 0, 1, 4, "b")]
    assert name_ranks(places) == "rank 0 on node 0 (a) and ranks 2, 3 on node 1 (b)"
    many = [Place(rank, 0, rank, 20, "h") for rank in range(20)]
    assert name_ranks(many).endswith("rank 7 on node 7 (h) and ranks on 12 more nodes")
