"""What Slurm's variables don't say outright about a step."""

import os
from collections.abc import Mapping

import psutil


def is_typed_into_shell(env: Mapping[str, str]) -> bool:
    """Whether this command runs in the shell of `srun --pty`, and so on one task only.

    The variable alone doesn't tell: `srun --pty python` has it too, and so has an `srun` that is
    typed into such a shell. But that one's tasks have no terminal, and only an interactive shell
    gives each command a process group of its own.
    """
    if "SLURM_PTY_PORT" not in env:
        return False
    try:
        task = psutil.Process(int(env["SLURM_TASK_PID"]))
        return task.terminal() is not None and os.getpgid(task.pid) != os.getpgrp()
    except (KeyError, OSError, psutil.Error):  # A container may hide the task.
        return os.isatty(0)


def hidden_gpus_warning(
    visible: int, ranks_on_node: int, env: Mapping[str, str] = os.environ
) -> str | None:
    """For a rank on a GPU, which sees `visible` of them."""
    if "SLURM_STEP_ID" not in env or visible >= ranks_on_node:
        return None
    return (
        "Slurm hides each rank's GPU from the others on its node, which can slow or break NCCL. "
        "Use --gpus-per-node in place of --gpus-per-task, or add --gpu-bind=none."
    )
