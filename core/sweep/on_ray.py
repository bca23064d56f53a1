"""Trials as Ray actors. Every node must see the sweep's folder and the script at the same path."""

import os
from pathlib import Path
from typing import Any

from motet.core.options import RunOptions
from motet.core.sweep.processes import Process, start_process
from motet.utils.ending import EXIT_CODES
from motet.utils.errors import InputError
from motet.utils.launch.on_ray import PASSED_ON, ray_is_local


class RayPool:
    """Each trial asks Ray for a CPU for each rank, and a GPU too if the cluster has any."""

    def __init__(self, ray: Any, options: RunOptions, parallel: int | None, trials: int) -> None:
        has, ranks = ray.cluster_resources(), options.nproc or 1
        uses_gpus = options.device.startswith("cuda") if options.device else "GPU" in has
        room = int(has.get("GPU" if uses_gpus else "CPU", 0) // ranks)
        if ray_is_local() and uses_gpus and not room:
            raise InputError(
                f"A trial needs {ranks} of the {has.get('GPU', 0):g} GPUs that Ray finds here. "
                "Pass --device cpu, or name a cluster with RAY_ADDRESS."
            )
        self.ray, self.size = ray, min(parallel or max(room, 1), trials)
        # Our own Ray has no other tenant, and may run more trials than it has cores.
        cpus = 0.001 if ray_is_local() else ranks
        self.actor_class = ray.remote(num_cpus=cpus, num_gpus=ranks * uses_gpus)(TrialActor)

    def start(self, slot: int, arguments: list[str], console: Path) -> Process:
        env = {name: value for name, value in os.environ.items() if name.startswith(PASSED_ON)}
        actor = self.actor_class.remote()
        started = actor.start.remote(arguments, console.absolute(), env, Path.cwd())
        return RayProcess(self.ray, actor, started)


class TrialActor:
    """Holds a trial's resources on a node, and runs the trial as its child process."""

    def start(self, arguments: list[str], console: Path, env: dict[str, str], folder: Path) -> None:
        self.process = start_process(arguments, console, env, folder if folder.is_dir() else None)

    def poll(self) -> int | None:
        return self.process.poll()

    def send_signal(self, sig: int) -> None:
        self.process.send_signal(sig)


class RayProcess:
    """A trial's process, seen through its actor. No call waits, since Ray may have no room yet."""

    def __init__(self, ray: Any, actor: Any, started: Any) -> None:
        self.ray, self.actor = ray, actor
        self._started = self._answer = started

    def poll(self) -> int | None:
        if not self._is_ready(self._answer):
            return None
        try:
            code = self.ray.get(self._answer)
        except self.ray.exceptions.RayActorError:  # Its node is gone.
            return EXIT_CODES["preempted"]
        except FileNotFoundError as error:
            raise InputError(
                "A node of the Ray cluster can't reach the sweep's folder. "
                "Choose an --output_folder on a disk that all nodes share."
            ) from error
        if code is None:
            self._answer = self.actor.poll.remote()
        else:
            self.ray.kill(self.actor)
        return code

    def send_signal(self, sig: int) -> None:
        if self._is_ready(self._started):
            self.actor.send_signal.remote(sig)
        else:
            self.ray.kill(self.actor)

    def _is_ready(self, answer: Any) -> bool:
        return bool(self.ray.wait([answer], timeout=0)[0])
