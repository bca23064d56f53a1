"""What every part of a training needs to know about where and how it runs."""

from typing import NamedTuple

import torch

from motet.core.options import RunOptions
from motet.utils.distributed.job import Job


class Runtime(NamedTuple):
    """The ranks, the run options, this rank's device, and the run's seed."""

    job: Job
    options: RunOptions
    device: torch.device
    seed: int
