"""Separating two speakers: the task, and a network for it. It uses only Motet's public names."""

import random
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from motet.core.data import DynamicItemDataset, PaddedBatch, read_audio
from motet.core.inference import Model
from motet.core.nn import mean_over_time, si_snr, zero_padding
from motet.utils.errors import InputError


class Separator(Model):
    """`predict` gives `[samples, 2]`: a column for each voice, in no particular order."""

    score_names = ("SI-SNR", "SI-SNRi")
    default_settings: ClassVar[Mapping[str, Any]] = {
        "crop_seconds": 3.0,
        "speeds": [100],
        "level_difference": 5.0,
    }

    def add_targets(self, dataset: DynamicItemDataset, training: bool) -> None:
        """Mix each utterance with one by another speaker: anew in each epoch of training."""
        wavs, speakers, seconds = *map(dataset.column, ("wav", "speaker")), dataset.durations
        if len(set(speakers)) < 2:
            raise InputError("Each set needs two speakers to mix. Name them in a column 'speaker'.")
        rate, settings = self.sample_rate, self.settings

        def read(wav: Any, duration: float) -> Tensor:
            if not training:
                return read_audio(wav, rate)
            # Read at a lower rate and played at the model's, a voice is faster and higher.
            slower = round(rate / random.choice(settings["speeds"])) * 100
            length = min(settings["crop_seconds"] * rate / slower, duration)
            start = random.uniform(0, duration - length)
            return read_audio(wav, slower, offset=start, duration=length)

        def mix(id: str, wav: Any, speaker: Any, duration: float) -> tuple[Tensor, Tensor]:
            draw = random if training else random.Random(id)
            while speakers[other := draw.randrange(len(speakers))] == speaker:
                pass
            voices = read(wav, duration), read(wavs[other], seconds[other])
            pair = torch.stack([voice[: min(map(len, voices))] for voice in voices], 1)
            gain = 10 ** (draw.uniform(-1, 1) * settings["level_difference"] / 20)
            pair *= torch.tensor([0.05, 0.05 * gain]) / (pair.square().mean(0).sqrt() + 1e-6)
            return pair.sum(1), pair

        dataset.add_dynamic_item(mix, ["id", "wav", "speaker", "duration"], ["sig", "voices"])
        dataset.set_output_keys(["id", "sig", "voices"])

    def loss(self, encoded: Tensor, lengths: Tensor, batch: PaddedBatch) -> Tensor:
        return -best_si_snr(encoded, *batch.voices).mean()

    def score(self, results: Sequence[Tensor], batch: PaddedBatch) -> dict[str, Tensor]:
        after = best_si_snr(nn.utils.rnn.pad_sequence(list(results), True), *batch.voices)
        before = best_si_snr(torch.stack([batch.sig.data] * 2, 2), *batch.voices)
        return {"SI-SNR": after, "SI-SNRi": after - before}


def best_si_snr(estimates: Tensor, voices: Tensor, lengths: Tensor) -> Tensor:
    """Each mixture's mean SI-SNR, with the estimates in whichever order fits the voices better."""
    orders = [
        si_snr(first, voices[..., 0], lengths) + si_snr(second, voices[..., 1], lengths)
        for first, second in (estimates.unbind(2), estimates.flip(2).unbind(2))
    ]
    return torch.maximum(*orders) / 2


class MaskSeparator(nn.Module):
    """Waveforms to `[batch, samples, 2]`. LSTMs share each time and frequency between two voices.

    `win_length` is in milliseconds, and windows overlap by half.
    """

    window: Tensor

    def __init__(
        self, sample_rate: int, d_model: int = 256, num_layers: int = 3, win_length: float = 64
    ) -> None:
        super().__init__()
        self.hop = round(sample_rate * win_length / 2000)
        self.register_buffer("window", torch.hann_window(2 * self.hop).sqrt(), persistent=False)
        self.first = nn.Linear(self.hop + 1, d_model)
        self.layers = nn.ModuleList(_BothWays(d_model) for _ in range(num_layers))
        self.last = nn.Sequential(nn.LayerNorm(d_model), nn.Linear(d_model, self.hop + 1))

    def forward(self, wavs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        hop, samples = self.hop, wavs.shape[1]
        padded = F.pad(zero_padding(wavs.float(), lengths), (hop, 2 * hop - 1))
        spectrum = torch.fft.rfft(padded.unfold(1, 2 * hop, hop) * self.window)
        energies = spectrum.real.square() + spectrum.imag.square()
        frames = (lengths + 2 * hop - 1) // hop
        level = mean_over_time(energies.mean(2, keepdim=True), frames) + 1e-12
        features = (energies / level + 1e-6) ** 0.15
        x = self.first(4 * (features - mean_over_time(features, frames)))
        for layer in self.layers:
            x = x + layer(x, frames)
        windows = torch.fft.irfft(spectrum * self.last(x).float().sigmoid(), 2 * hop) * self.window
        one = (windows[:, :-1, hop:] + windows[:, 1:, :hop]).flatten(1)[:, :samples]
        return zero_padding(torch.stack([one, wavs - one], 2), lengths), lengths


class _BothWays(nn.Module):
    """A bidirectional LSTM that ignores padding. Packed sequences would be slow on a CPU."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.norm, self.project = nn.LayerNorm(size), nn.Linear(size // 2 * 2, size)
        self.ahead, self.back = (nn.LSTM(size, size // 2, batch_first=True) for _ in range(2))

    def forward(self, x: Tensor, frames: Tensor) -> Tensor:
        x = self.norm(x).float()
        mirrored = (frames[:, None] - 1 - torch.arange(x.shape[1], device=x.device)) % x.shape[1]
        # oneDNN's LSTM fails in bf16 on a processor that has no instructions for it.
        with torch.autocast("cpu", enabled=False):
            back, _ = self.back(x.take_along_dim(mirrored[..., None], 1))
            both = [self.ahead(x)[0], back.take_along_dim(mirrored[..., None], 1)]
        return self.project(torch.cat(both, 2))
