"""Runs a script on the CPU through Motet's branches for CUDA, and notes where a GPU would wait.

The weights, the batches and all that is computed from them pass for CUDA tensors. Reading one is a
wait. So is reading a non-blocking copy of one, in the step that asked for the copy.
"""

import math
import runpy
import sys
import traceback

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from motet.core.data.loader import Loader
from motet.core.training.loop.steps import Steps
from motet.core.training.step import requests
from tests.harness.inside import note

ON_DEVICE = "the device"
READS = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__"}
# Their results' shapes depend on values, or they take their lengths on the host.
READS |= {"nonzero", "masked_select", "unique", "ctc_loss", "_pack_padded_sequence"}


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = [[]]  # Of each step.

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        places = {place_of(each) for each in tensors} - {None}
        name, step = getattr(function, "__name__", ""), len(self.waits)
        if name == "to" and not places and kwargs.get("non_blocking"):
            return put(function(*args, **kwargs).clone(), ON_DEVICE)
        if not places or "triton" in sys._getframe(1).f_code.co_filename:  # Its interpreter.
            return function(*args, **kwargs)
        place = ON_DEVICE if ON_DEVICE in places else max(places)
        if place == ON_DEVICE and function in (Tensor.is_cuda.__get__, Tensor.is_cpu.__get__):
            return function == Tensor.is_cuda.__get__
        indices = tree_leaves(args[1]) if name in ("__getitem__", "__setitem__") else ()
        by_mask = any(place_of(each) and each.dtype == torch.bool for each in indices)
        to_host = name == "to" and "cpu" in [each for each in args if isinstance(each, str)]
        if to_host and kwargs.get("non_blocking"):
            return put(args[0].clone(), step)
        if name in READS or by_mask or to_host:
            if place in (ON_DEVICE, step):
                self.waits[-1].append("".join(traceback.format_stack(limit=4)[:-1]))
            if name == "cpu" or to_host:
                return args[0].clone()
        result = function(*args, **kwargs)
        for each in tree_leaves(result):
            if isinstance(each, Tensor):
                put(each, place)
        return result


def place_of(value):
    """ON_DEVICE, the step that copied it from there, or None."""
    return ON_DEVICE if isinstance(value, torch.nn.Parameter) else getattr(value, "place", None)


def put(tensor, place):
    tensor.place = place
    return tensor


def note_waits(script, *arguments):
    """Notes "waits" for each step but an epoch's last, from its loading to the next one's."""
    gpu, train = PretendGpu(), Steps.train

    def watched(*args):
        with gpu:
            for step in train(*args):
                yield step
                note("waits", gpu.waits[-1])
                gpu.waits.append([])

    def to_device(loader, batch):
        return batch._apply(lambda tensor: put(tensor, ON_DEVICE)) if loader.training else batch

    requests.FLUSH_SECONDS = math.inf  # Writing the log out does wait.
    Steps.train, Loader.to_device = watched, to_device
    sys.argv = [str(word) for word in (script, *arguments)]
    runpy.run_path(str(script), run_name="__main__")
