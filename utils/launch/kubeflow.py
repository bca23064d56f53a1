"""A pod of Kubeflow, whose `PET_*` variables are meant for a torchrun inside it."""

import os
from collections.abc import Mapping


def is_in_pod(env: Mapping[str, str] = os.environ) -> bool:
    """Whether no torchrun has read them yet. `RANK` is then the pod's number, and not a rank."""
    return "PET_NNODES" in env and "LOCAL_RANK" not in env


def ranks_in_pod(device: str | None, env: Mapping[str, str] = os.environ) -> int:
    """The job's number if it gives one, or else one for each GPU."""
    import torch

    if (given := env.get("PET_NPROC_PER_NODE", "")).isdecimal():
        return int(given)
    # Without GPUs torchrun would start a rank for each core, those of other pods included.
    return max(1, torch.cuda.device_count()) if device in (None, "cuda") else 1


def torchrun_flags(env: Mapping[str, str] = os.environ) -> list[str] | None:
    """What torchrun needs beside the variables, or None if the job has this pod alone."""
    if env["PET_NNODES"] in ("1", "1:1"):
        return None
    # Older operators give some settings only under torch.distributed's own names.
    names = {"MASTER_ADDR": "MASTER_ADDR", "MASTER_PORT": "MASTER_PORT", "NODE_RANK": "RANK"}
    return [
        f"--{flag.lower()}={env[name]}"
        for flag, name in names.items()
        if name in env and f"PET_{flag}" not in env
    ]
