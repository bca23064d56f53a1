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
