"""Nodes, their disks and their network."""

import json
import os
import shutil
import socket
import tempfile
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from pathlib import Path

import cloudpickle
import torch

from tests.harness import inside
from tests.harness.forks import ROOT, SETTINGS, fork_server
from tests.harness.job import Job, Process
from tests.harness.namespaces import Namespace, Network, can_isolate


class Cluster(ExitStack):
    """`nodes` has each node's number of ranks.

    `disks` is "separate", "shared", or each node's disk, such as `[0, 0, 1]`. A node's disk is its
    working folder; with `mounts`, which is the default where allowed, all are at the same path.
    `disk_bytes` makes disks that can fill, and `network` links that can be cut. Those two need
    `can_isolate()`. With `gpus`, ranks take the GPUs in turn, and NCCL takes each for a host of its
    own, so that one GPU serves any number.
    """

    def __init__(
        self,
        folder,
        nodes=(1, 1),
        disks="separate",
        *,
        mounts=None,
        disk_bytes=None,
        network=False,
        gpus=False,
    ):
        super().__init__()
        self.folder, self.nodes = Path(folder).resolve(), list(nodes)
        self.gpus = gpus
        layouts = {"separate": range(len(self.nodes)), "shared": [0] * len(self.nodes)}
        self.disks = list(layouts[disks] if isinstance(disks, str) else disks)
        self.mounts = can_isolate() if mounts is None else mounts
        self.mount_point = self.folder / "disk"
        self.mount_point.mkdir(parents=True, exist_ok=True)
        self._small = self.enter_context(closing(Namespace("mount"))) if disk_bytes else None
        for path in {self._folder_of(node) for node in range(len(self.nodes))}:
            path.mkdir(exist_ok=True)
            if self._small:
                self._small.run("mount", "-t", "tmpfs", "-o", f"size={disk_bytes}", "disk", path)
        self.network = self.enter_context(closing(Network(len(self.nodes)))) if network else None

    def disk(self, node=0):
        """Where the test sees a node's disk."""
        path = self._folder_of(node)
        return Path(f"/proc/{self._small.pid}/root{path}") if self._small else path

    def wipe(self, node):
        for path in self.disk(node).iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def snapshot(self, node):
        copy = tempfile.mkdtemp(prefix="snapshot-", dir=self.folder)
        return shutil.copytree(self.disk(node), copy, dirs_exist_ok=True)

    def roll_back(self, node, snapshot):
        self.wipe(node)
        shutil.copytree(snapshot, self.disk(node), dirs_exist_ok=True)

    def fill(self, node, leave=0):
        """Use up all but `leave` bytes of a small disk. Returns the file that does."""
        assert self._small, "Only a cluster with disk_bytes has disks that may be filled."
        ballast = self.disk(node) / "ballast"
        with ballast.open("wb", buffering=0) as file:
            with suppress(OSError):
                while True:
                    file.write(bytes(4096))
            file.truncate(max(0, file.tell() - leave))
        return ballast

    def cut(self, node):
        self.network.cut(node)

    def run(self, target, *args, **options):
        return self.start(target, *args, **options).wait()

    def start(
        self, target, *args, launcher="fork", nodes=None, faults=(), env=None, flags=(), on=0
    ):
        """Start a script, "-m" with a module, or a function, with `args`.

        `launcher` is "fork", which only sets each rank's environment; "torchrun" or "elastic",
        which take `flags`; or None, for one plain process on the node `on`. `nodes` replaces
        the cluster's numbers of ranks for this job.
        """
        nodes = self.nodes if nodes is None else nodes
        folder = Path(tempfile.mkdtemp(prefix="job-", dir=self.folder))
        if callable(target):
            (folder / "call").write_bytes(cloudpickle.dumps((target, args)))
            target, args = Path(__file__).with_name("call.py"), [folder / "call"]
        env = {
            **os.environ,
            **SETTINGS,
            "CUDA_VISIBLE_DEVICES": "",  # Simulated nodes would all take the first GPU.
            "PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, [os.getenv("PYTHONPATH")])]),
            **({} if self.network else {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}),
            inside.JOB_FOLDER: str(folder),
            inside.FAULTS: json.dumps([asdict(fault) for fault in faults]),
            **(env or {}),
        }
        address = Network.address(0) if self.network else "127.0.0.1", self.reserve_port()
        job = Job(folder, [], sum(nodes))
        self.callback(job.kill)
        for node, rank, prefix, own in _commands(launcher, nodes, *address, flags, on):
            own |= _gpu_of(len(job.processes)) if self.gpus else {}
            log = folder / f"output-{len(job.processes)}.txt"
            pid = fork_server().start(
                [str(word) for word in (*prefix, target, *args)],
                env={**env, inside.NODE: str(node), **{k: str(v) for k, v in own.items()}},
                log=log,
                **self._surroundings(node),
            )
            job.processes.append(Process(pid, node, rank, log))
        return job

    def reserve_port(self):
        """A server may listen on it, but the system gives it to nobody else."""
        reservation = self.enter_context(socket.socket())
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        return reservation.getsockname()[1]

    def _folder_of(self, node):
        return self.folder / f"disk-{self.disks[node]}"

    def _surroundings(self, node):
        namespaces = [self._small, self.network and self.network.nodes[node]]
        return {
            "enter": [namespace.handle for namespace in namespaces if namespace],
            "bind": [self._folder_of(node), self.mount_point] if self.mounts else None,
            "cwd": self.mount_point if self.mounts else self._folder_of(node),
        }


def _gpu_of(number):
    every = ",".join(map(str, range(torch.cuda.device_count())))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", every).split(",")
    return {
        "CUDA_VISIBLE_DEVICES": visible[number % len(visible)],
        "NCCL_HOSTID": f"host-{number}",
        "NCCL_NET": "Socket",
        "NCCL_SOCKET_IFNAME": socket.if_indextoname(1),
    }


def _commands(launcher, nodes, host, port, flags, on):
    """For each process: its node, its rank, what precedes the target, and its own variables."""
    if launcher is None:
        yield on, 0, [], {}
        return
    for node, count in enumerate(nodes):
        if launcher == "fork":
            for local_rank in range(count):
                rank = sum(nodes[:node]) + local_rank
                place = {"RANK": rank, "LOCAL_RANK": local_rank, "GROUP_RANK": node}
                store = {"WORLD_SIZE": sum(nodes), "MASTER_ADDR": host, "MASTER_PORT": port}
                yield node, rank, [], place | store
            continue
        meeting = {
            "torchrun": [f"--node-rank={node}", f"--master-addr={host}", f"--master-port={port}"],
            "elastic": [
                "--rdzv-backend=c10d",
                f"--rdzv-endpoint={host}:{port}",
                f"--rdzv-conf=is_host={int(node == 0)}",
                f"--local-addr={host if host == '127.0.0.1' else Network.address(node)}",
            ],
        }[launcher]
        size = [f"--nnodes={len(nodes)}", f"--nproc-per-node={count}"]
        yield node, None, ["-m", "torch.distributed.run", *size, *meeting, *flags], {}
