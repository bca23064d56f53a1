"""The speech on which an export is traced and checked."""

import importlib.util
from pathlib import Path

import torch
from torch import Tensor, nn

from motet.core.data import read_audio

Batch = tuple[Tensor, Tensor]
# The seconds of each batch's recordings. The tracer takes the first, and fixes any size of 1.
BATCHES = ((1.53, 0.72, 1.21), (3.37, 9.11), (0.25,), (0.41, 0.87, 0.3, 0.66, 0.52))
RECORDINGS = (4.3, 0.9, 2.6)
NOISE = 1e-3


def sample_batches(sample_rate: int) -> list[Batch]:
    """Padded waveforms and their lengths, in several sizes."""
    speech, batches = _speech(sample_rate), []
    for seconds in BATCHES:
        lengths = [round(each * sample_rate) + row for row, each in enumerate(seconds)]
        signals = speech[: sum(lengths)].split(lengths)
        batches.append((nn.utils.rnn.pad_sequence(list(signals), True), torch.tensor(lengths)))
    return batches


def sample_recordings(sample_rate: int) -> list[Tensor]:
    lengths = [round(seconds * sample_rate) for seconds in RECORDINGS]
    return list(_speech(sample_rate)[: sum(lengths)].split(lengths))


def _speech(sample_rate: int) -> Tensor:
    """The demo corpus's spoken digits. Most recognizers would hear nothing in noise or tones."""
    # Found and not imported: core doesn't depend on what is built on it.
    spec = importlib.util.find_spec("motet.templates")
    assert spec and spec.origin
    files = sorted(Path(spec.origin).parent.glob("demo/audio/*-00.opus"))[:12]
    speech = torch.cat([read_audio(file, sample_rate) for file in files])
    # The logarithm of an empty band would magnify rounding errors.
    return speech + NOISE * torch.randn(len(speech), generator=torch.Generator().manual_seed(0))
