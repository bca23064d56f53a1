"""Derives random seeds from keys such as the epoch and batch, so that no generator is saved."""

import hashlib
import os
import random

import numpy as np
import torch


def derive_seed(*keys: object) -> int:
    """A 63-bit seed that depends on the keys' text alone, in every process."""
    digest = hashlib.blake2b("\0".join(map(str, keys)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def seed_host(*keys: object) -> None:
    """Seed `random`, numpy and torch's CPU generator."""
    seed = derive_seed(*keys)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)


def seed_device(device: torch.device, *keys: object) -> None:
    """Seed the host and one device. `torch.manual_seed` is too slow to call at every step."""
    seed_host(*keys)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(derive_seed(*keys))


def use_deterministic_kernels() -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
