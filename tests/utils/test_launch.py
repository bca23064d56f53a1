from motet.utils.launch import kubeflow
from motet.utils.launch.on_ray import environments
from motet.utils.launch.ray_actor import Site


def test_ray_ranks_get_their_nodes_and_gpus_as_ray_says(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    sites = [
        Site("b", "10.0.0.2", 5000, 8, ["3"]),
        Site("b", "10.0.0.2", 5001, 8, ["1"]),
        Site("a", "10.0.0.2", 5002, 8, ["0"]),
    ]
    names = "RANK", "LOCAL_RANK", "GROUP_RANK", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS"
    assert [[env[name] for name in (*names, "MASTER_PORT")] for env in environments(sites)] == [
        ["0", "0", "0", "3,1", "4", "5000"],
        ["1", "1", "0", "3,1", "4", "5000"],
        ["2", "0", "1", "0", "8", "5000"],
    ]


POD = {"PET_NNODES": "2", "RANK": "1", "WORLD_SIZE": "8", "MASTER_ADDR": "job-master-0"}


def test_a_pod_needs_torchrun_once():
    assert kubeflow.is_in_pod(POD)
    assert not kubeflow.is_in_pod(POD | {"LOCAL_RANK": "0"})
    assert not kubeflow.is_in_pod({"RANK": "1", "WORLD_SIZE": "8"})


def test_a_pods_torchrun_gets_what_its_variables_lack():
    assert kubeflow.torchrun_flags(POD) == ["--master_addr=job-master-0", "--node_rank=1"]
    assert kubeflow.torchrun_flags(POD | {"PET_MASTER_ADDR": "a", "PET_NODE_RANK": "1"}) == []
    assert kubeflow.torchrun_flags({"PET_NNODES": "1"}) is None
    assert kubeflow.ranks_in_pod("cpu", {"PET_NPROC_PER_NODE": "4"}) == 4
    assert kubeflow.ranks_in_pod("cpu", {"PET_NPROC_PER_NODE": "auto"}) == 1
