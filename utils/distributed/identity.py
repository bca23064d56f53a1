"""Names for the launcher of this process, which stay the same when it repeats its command."""

import os
import re
import socket
import sys
import zlib
from collections.abc import Mapping
from contextlib import suppress

import psutil

from motet.utils.distributed.elastic import find_agent

JOB_ID = "MOTET_JOB_ID"
# A pod isn't told its job's unique id, so a job that is submitted again has the same name.
REUSABLE = "Kubernetes job"


def launcher_names(env: Mapping[str, str] = os.environ) -> set[str]:
    """Empty for a process that a person has started."""
    job = f"job {env[JOB_ID]}" if env.get(JOB_ID) else _kubernetes_job(env)
    return {name for name in (_agent(env), job) if name}


def _agent(env: Mapping[str, str]) -> str | None:
    # Each agent makes a log folder with a random name. `--rdzv-id` wouldn't do: people repeat it.
    logs = re.fullmatch(r"(.+)/attempt_\d+/\d+/error\.json", env.get("TORCHELASTIC_ERROR_FILE", ""))
    if logs:
        return f"torchrun on {socket.gethostname()} with logs in {logs[1]}"
    if agent := find_agent():
        started = agent[0].create_time() - psutil.boot_time()  # The clock may be set meanwhile.
        return f"torchrun on {socket.gethostname()}, process {agent[0].pid} since {started:.2f}"
    return None


def _kubernetes_job(env: Mapping[str, str]) -> str | None:
    if "KUBERNETES_SERVICE_HOST" not in env or os.name != "posix" or _is_at_a_terminal():
        return None
    if "PET_NNODES" in env:  # Kubeflow names the first pod after the job.
        name = env.get("PET_RDZV_ENDPOINT") or env.get("PET_MASTER_ADDR") or socket.gethostname()
    elif "JOB_COMPLETION_INDEX" in env:
        name = socket.gethostname().removesuffix(f"-{env['JOB_COMPLETION_INDEX']}")
    else:
        return None
    command = zlib.crc32(ascii(sys.argv).encode())
    return f"{REUSABLE} {name} with command {command:08x}"


def _is_at_a_terminal() -> bool:
    """As under `kubectl exec -it`. The terminal of the pod's own command doesn't count."""
    with suppress(OSError, psutil.Error):
        return os.isatty(0) and os.ttyname(0) != psutil.Process(1).terminal()
    return False
