"""Turns whole-number lengths into fractions on their way into SpeechBrain's functions.

SpeechBrain multiplies lengths by a tensor's width without looking at them, so whole numbers make
its masks cover the padding too. Its functions are called directly and can't be wrapped as modules
are, so they are changed in place. Fractions pass through untouched.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import FunctionType, ModuleType
from typing import Any

from torch import Tensor

from motet.utils.errors import InputError

LENGTH_ARGUMENTS = ("lengths", "wav_lens", "wav_len", "lens", "length")
_OTHER_ARGUMENTS = ("input_lens", "target_lens", "seq_lens", "relative_lens", "rel_lab_lengths")
# What takes fractions, by module. Metrics, recurrent layers and normalization call these.
TAKE_FRACTIONS = {
    "speechbrain.augment.augmenter": "Augmenter.forward",
    "speechbrain.augment.freq_domain": "RandomShift.forward",
    "speechbrain.augment.time_domain": "AddNoise.forward DropChunk.forward",
    "speechbrain.dataio.dataio": "clean_padding_ relative_time_to_absolute",
    "speechbrain.decoders.ctc": "ctc_greedy_decode CTCBaseSearcher.decode_beams",
    "speechbrain.decoders.seq2seq": "S2SGreedySearcher.forward S2SBeamSearcher.forward",
    "speechbrain.integrations.huggingface.huggingface": "make_padding_masks",
    "speechbrain.lobes.models.ECAPA_TDNN": "SEBlock.forward AttentiveStatisticsPooling.forward",
    "speechbrain.lobes.models.transformer.TransformerASR": "make_transformer_src_tgt_masks",
    "speechbrain.nnet.RNN": "pack_padded_sequence AttentionalRNNDecoder.forward",
    "speechbrain.nnet.loss.si_snr_loss": "si_snr_loss",
    "speechbrain.nnet.loss.stoi_loss": "stoi_loss",
    "speechbrain.nnet.losses": "bce_loss classification_error compute_length_mask "
    "compute_masked_loss ctc_loss ctc_loss_kd distance_diff_loss kldiv_loss l1_loss mse_loss "
    "nll_loss nll_loss_kd transducer_loss",
    "speechbrain.nnet.pooling": "StatisticsPooling.forward",
    "speechbrain.processing.features": "make_padding_mask GlobalNorm.forward",
    "speechbrain.utils.Accuracy": "Accuracy",
    "speechbrain.utils.data_utils": "pad_divisible undo_padding",
    "speechbrain.utils.metric_stats": "multiprocess_evaluation sequence_evaluation",
}


def are_whole(lengths: object) -> bool:
    return isinstance(lengths, Tensor) and lengths.dim() == 1 and not lengths.is_floating_point()


def taking_whole_lengths(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which takes fractions, as one that takes whole numbers too."""
    signature = inspect.signature(function)
    names = [name for name in signature.parameters if name in LENGTH_ARGUMENTS + _OTHER_ARGUMENTS]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not any(map(are_whole, (*args, *kwargs.values()))):
            return function(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        for name in names:
            if are_whole(lengths := bound.arguments.get(name)):
                label = f"'{name}' of SpeechBrain's {function.__qualname__}"
                bound.arguments[name] = _fractions(lengths, _widths(bound.arguments), label)
        return function(*bound.args, **bound.kwargs)

    # SpeechBrain finds out who takes lengths in a way that doesn't follow `__wrapped__`.
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call if names else function


@functools.cache
def convert_lengths_for_speechbrain() -> None:
    """Change the modules that are loaded, and the others when they load: SpeechBrain is lazy."""
    for name in TAKE_FRACTIONS.keys() & sys.modules.keys():
        _change_module(sys.modules[name])
    sys.meta_path.insert(0, _Finder())


def _widths(arguments: Mapping[str, Any]) -> set[int]:
    """Those of the tensors that lengths may describe. A decoder's describe its encoder's output."""
    values = [arguments["enc_states"]] if "enc_states" in arguments else arguments.values()
    return {value.shape[1] for value in values if isinstance(value, Tensor) and value.dim() > 1}


def _fractions(lengths: Any, widths: set[int], label: str) -> Tensor:
    shortest, longest = int(lengths.min()), int(lengths.max())
    if longest in widths:
        return lengths / max(longest, 1)
    if widths <= {1} or (shortest == longest and not 1 < longest < max(widths)):
        return (lengths > 0).float()  # There is no padding, whatever they count.
    raise InputError(
        f"{label} takes fractions of the batch's width, and got whole numbers up to {longest} "
        f"for a width of {' or '.join(map(str, sorted(widths)))}. Pass fractions, such as "
        "batch.sig.relative_lengths, or derive the Brain from motet.core.PortedBrain."
    )


def _change_module(module: ModuleType) -> None:
    for path in TAKE_FRACTIONS[module.__name__].split():
        class_name, _, name = path.rpartition(".")
        owner = vars(module).get(class_name) if class_name else module
        if (function := getattr(owner, name, None)) is None:
            continue  # Another release of SpeechBrain.
        if class_name:
            setattr(owner, name, taking_whole_lengths(function))
        else:
            _change_function(inspect.unwrap(function))


def _change_function(function: Any) -> None:
    """Replace its code, since scripts and YAML files may hold the function already."""
    original = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    original.__kwdefaults__ = function.__kwdefaults__
    function.__signature__ = inspect.signature(function)
    function.__code__, function.__defaults__ = _redirect.__code__, None
    function.__kwdefaults__ = {"_target": taking_whole_lengths(original)}


def _redirect(*args: Any, _target: Callable[..., Any], **kwargs: Any) -> Any:
    return _target(*args, **kwargs)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _change_module(module)


class _Finder:
    """Has the modules of `TAKE_FRACTIONS` loaded by `_Loader`."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in TAKE_FRACTIONS else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec
