"""Checks that a pretrained model's last layer can write the tokenizer's tokens."""

from collections.abc import Sized

from torch import nn

from motet.core.nn import Output
from motet.core.pretrained import Parakeet
from motet.core.pretrained.base import Pretrained
from motet.utils.errors import InputError


def check_pretrained_head(modules: nn.ModuleDict, tokenizer: Sized, is_untuned: bool) -> None:
    """`is_untuned` says that the modules are about to be scored as they were built."""
    *_, last = modules.values()
    if isinstance(last, Parakeet) and last.model.config.vocab_size != len(tokenizer):
        raise InputError(
            "Parakeet's head writes the tokens of its ParakeetTokenizer. For others, use "
            "`motet run finetune`, which fits the head to the tokenizer."
        )
    pretrained = [part for part in modules.values() if isinstance(part, Pretrained)]
    if is_untuned and any(part.has_new_head or isinstance(last, Output) for part in pretrained):
        raise InputError(
            "--test_only would score a new output layer, whose weights are random. To score a "
            "pretrained recognizer as it is, run: motet evaluate SOURCE DATA --normalize"
        )
