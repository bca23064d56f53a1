"""Starts the ranks of `--launcher ray` in actors, and relays their output and signals."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from motet.utils.ending import EXIT_CODES
from motet.utils.errors import InputError, JobError
from motet.utils.launch.ray_actor import RankActor, Site
from motet.utils.signals import caught_signals

POLL_SECONDS = 0.2
NOTICE_SECONDS = 20
# After one rank's failure the others stop by themselves, unless it failed before they had met.
GRACE_SECONDS = 20
# Other variables may describe the driver's machine. Ray's runtime environments can add any.
PASSED_ON = ("MOTET_", "NCCL_", "OMP_NUM_THREADS", "PYTHONPATH")


def run_on_ray(nproc: int, device: str | None) -> int:
    with ray_connection() as ray, _actors(ray, nproc, device) as actors:
        sites = ray.get([actor.site.remote() for actor in actors])
        # Ray may scatter a node's actors, whose ranks must be consecutive.
        nodes = list(dict.fromkeys(site.node for site in sites))
        order = sorted(range(nproc), key=lambda index: nodes.index(sites[index].node))
        actors, sites = [actors[i] for i in order], [sites[i] for i in order]
        with caught_signals() as caught:
            ray.get(
                [
                    actor.start.remote(sys.orig_argv[1:], Path.cwd(), env)
                    for actor, env in zip(actors, environments(sites), strict=True)
                ]
            )
            return _follow(ray, actors, caught)


def environments(sites: list[Site]) -> Iterator[dict[str, str]]:
    """Each rank's variables, as torchrun would set them."""
    nodes = list(dict.fromkeys(site.node for site in sites))
    for rank, site in enumerate(sites):
        neighbours = [other for other in sites if other.node == site.node]
        env = {
            "RANK": rank,
            "LOCAL_RANK": rank - sites.index(neighbours[0]),
            "GROUP_RANK": nodes.index(site.node),
            "WORLD_SIZE": len(sites),
            "MASTER_ADDR": sites[0].address,
            "MASTER_PORT": sites[0].free_port,
            "OMP_NUM_THREADS": max(1, site.cores // len(neighbours)),
            # NCCL is fastest when a rank can see its neighbours' GPUs.
            "CUDA_VISIBLE_DEVICES": ",".join(gpu for other in neighbours for gpu in other.gpus),
        }
        env |= {name: value for name, value in os.environ.items() if name.startswith(PASSED_ON)}
        yield {name: str(value) for name, value in env.items()}


@contextmanager
def ray_connection() -> Iterator[Any]:
    """To the cluster that RAY_ADDRESS names, or else to a Ray of our own on loopback."""
    if ray_is_local():
        os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    try:
        import ray
    except ImportError:
        raise InputError("--launcher ray needs Ray: pip install 'motet[ray]'.") from None
    try:
        _init(ray)
        yield ray
    finally:
        ray.shutdown()


def _init(ray: Any) -> None:
    # Ray's actors import this file, and have no use for torch.
    from motet.utils.internals import without_ray_api_server

    quiet = {"logging_level": "error", "log_to_driver": False}
    try:
        if ray_is_local():
            with without_ray_api_server():
                ray.init("local", include_dashboard=False, object_store_memory=1 << 27, **quiet)
        else:
            ray.init(**quiet)
    except Exception as error:  # Ray raises this very class when it is slow to start.
        what = "Ray did not start here" if ray_is_local() else "RAY_ADDRESS leads to no Ray cluster"
        raise JobError(f"{what}: {error}") from None


def ray_is_local() -> bool:
    return os.environ.get("RAY_ADDRESS", "local") in ("", "local")


@contextmanager
def _actors(ray: Any, nproc: int, device: str | None) -> Iterator[list[Any]]:
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    has = ray.cluster_resources()
    gpus = int(device.startswith("cuda") if device else "GPU" in has)
    if ray_is_local() and gpus * nproc > has.get("GPU", 0):
        raise InputError(
            f"--nproc {nproc} needs a GPU for each rank, and Ray finds {has.get('GPU', 0):g} here. "
            "Lower it, pass --device cpu, or name a cluster with RAY_ADDRESS."
        )
    # Our own Ray has no other tenant, and may run more ranks than it has cores.
    cpus = 0.001 if ray_is_local() else 1
    with ExitStack() as cleanup:
        group = ray.util.placement_group([{"CPU": cpus, "GPU": gpus}] * nproc, strategy="PACK")
        cleanup.callback(ray.util.remove_placement_group, group)
        while not group.wait(NOTICE_SECONDS):
            wanted = f"{nproc} CPUs and {nproc} GPUs" if gpus else f"{nproc} CPUs"
            print(f"Waiting for Ray to have {wanted} free.", file=sys.stderr)
        strategy = PlacementGroupSchedulingStrategy(group)
        kind = ray.remote(num_cpus=cpus, num_gpus=gpus, scheduling_strategy=strategy)(RankActor)
        actors = [kind.remote() for _ in range(nproc)]
        for actor in actors:
            cleanup.callback(ray.kill, actor)
        try:
            yield actors
        finally:
            ray.wait([actor.kill.remote() for actor in actors], num_returns=nproc, timeout=10)


def _follow(ray: Any, actors: list[Any], caught: list[int]) -> int:
    """Pass signals to the ranks and their output to the user. Returns the job's exit code."""
    codes: dict[int, int] = {}
    deadline = None
    while len(codes) < len(actors) and not (deadline and time.monotonic() > deadline):
        time.sleep(POLL_SECONDS)
        signals = [caught.pop(0) for _ in range(len(caught))]
        polls = {r: actor.poll.remote(signals) for r, actor in enumerate(actors) if r not in codes}
        for rank, poll in polls.items():
            try:
                output, errors, code = ray.get(poll)
            except ray.exceptions.RayActorError:
                output, errors, code = "", f"Ray lost the actor of rank {rank}.\n", 1
            print(output, end="", flush=True)
            print(errors, end="", file=sys.stderr, flush=True)
            if code is not None:
                codes[rank] = code
        if any(codes.values()):
            deadline = deadline or time.monotonic() + GRACE_SECONDS
    if len(codes) == len(actors) and set(codes.values()) in ({0}, {EXIT_CODES["preempted"]}):
        return codes[0]
    for rank in (rank for rank, code in codes.items() if code < 0):
        print(f"Rank {rank} was ended by signal {-codes[rank]}.", file=sys.stderr)
    return EXIT_CODES["failed"]
