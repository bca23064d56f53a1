"""Pairs of noisy and clean speech: recorded so, or mixed as each utterance is read."""

import logging
from functools import partial

from torch import Tensor, nn

from motet.core.data import AudioError, DynamicItemDataset
from motet.core.data.preflight import SLACK_SECONDS
from motet.core.data.tables import holds_paths
from motet.core.nn import run_on_utterance
from motet.core.tasks.pieces import add_audio
from motet.core.tasks.waveforms import own_waveforms
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)


def add_pairs(
    dataset: DynamicItemDataset, split: str, mix: nn.Module | None, sample_rate: int
) -> None:
    """Provide `noisy` and `clean` waveforms of one length."""
    noisy, clean = _column(dataset, "noisy"), _column(dataset, "clean")
    add_audio(dataset, clean, "clean_sig", sample_rate)
    if _differ(dataset, noisy, clean):
        logger.info("The %s set pairs the columns '%s' and '%s'.", split, noisy, clean)
        add_audio(dataset, noisy, "noisy_sig", sample_rate)
    elif noisy not in ("wav", "sig", "clean"):
        raise InputError(
            f"The {split} set has '{noisy}' audio, but no clean audio to go with it. "
            "Add a column 'clean'."
        )
    elif mix is None:
        raise InputError(
            f"The {split} set has no column 'noisy', and the YAML no `mix` to make one with."
        )
    else:
        step = partial(run_on_utterance, mix)
        dataset.add_dynamic_item(step, takes="clean_sig", provides="noisy_sig")

    def match(noisy: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
        if abs(len(noisy) - len(clean)) > SLACK_SECONDS * sample_rate:
            raise AudioError(
                f"The noisy audio lasts {len(noisy) / sample_rate:.2f} s and the clean "
                f"{len(clean) / sample_rate:.2f} s. They must be aligned sample by sample.",
                "unaligned",
            )
        return noisy[: len(clean)], clean[: len(noisy)]

    dataset.add_dynamic_item(match, takes=["noisy_sig", "clean_sig"], provides=["noisy", "clean"])
    dataset.set_output_keys(["id", "noisy", "clean"])


def _differ(dataset: DynamicItemDataset, noisy: str, clean: str) -> bool:
    if {noisy, clean} & set(own_waveforms(dataset)):
        return noisy != clean
    return not dataset.table[noisy].equals(dataset.table[clean])


def _column(dataset: DynamicItemDataset, word: str) -> str:
    """The audio with this word in its name, or else the user's own waveform, or else `wav`."""
    table, own = dataset.table, own_waveforms(dataset)
    if word in own:
        return word
    audio = [name for name in table.column_names if holds_paths(name, table[name])]
    named = [name for name in audio if word in name.lower()]
    if len(named) > 1 or not (named or own or "wav" in audio):
        raise InputError(
            f"Can't tell which column holds the {word} audio, of {', '.join(table.column_names)}. "
            "Name a pair's columns 'noisy' and 'clean', or the clean speech alone 'wav'."
        )
    return named[0] if named else own[-1] if own else "wav"
