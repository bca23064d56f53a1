"""Starts this script again, as the ranks of a job on this machine or on a Ray cluster."""

from motet.utils.launch.on_ray import run_on_ray
from motet.utils.launch.on_torchrun import run_on_torchrun


def run_script(launcher: str, nproc: int, device: str | None) -> int:
    """Returns the job's exit code."""
    return run_on_ray(nproc, device) if launcher == "ray" else run_on_torchrun(nproc)
