"""Starts this script again, as the ranks of a job on this machine, in a pod or on a Ray cluster."""

import os

from motet.utils.errors import InputError
from motet.utils.launch import kubeflow
from motet.utils.launch.on_ray import run_on_ray
from motet.utils.launch.on_torchrun import run_on_torchrun


def run_script(launcher: str, nproc: int | None, device: str | None) -> int | None:
    """Returns the job's exit code, or None if this process is itself a rank, or the whole job."""
    # Ray's actors import this package, and have no use for torch.
    from motet.utils.distributed.job import JOINED
    from motet.utils.distributed.place import read_place

    if launcher != "ray" and kubeflow.is_in_pod() and JOINED not in os.environ:
        nproc, flags = nproc or kubeflow.ranks_in_pod(device), kubeflow.torchrun_flags()
        if flags is not None or nproc > 1:
            return run_on_torchrun(nproc, flags)
        os.environ.pop("WORLD_SIZE", None)  # It may count more ranks than --nproc asks for.
    if not nproc or read_place() or (nproc == 1 and launcher != "ray"):
        return None
    if not hasattr(os, "fork"):
        raise InputError("Windows runs one process only. Leave out --nproc, or use WSL.")
    return run_on_ray(nproc, device) if launcher == "ray" else run_on_torchrun(nproc)
