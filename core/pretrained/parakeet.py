"""NVIDIA's Parakeet: a FastConformer with a CTC head, or with a transducer's."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from motet.core.dsp import melscale_fbanks
from motet.core.nn import check_lengths, length_mask, mean_over_time, zero_padding
from motet.core.pretrained.base import Pretrained, Settings
from motet.core.pretrained.vocabulary import Rows, rearrange
from motet.utils.files import PathLike

N_FFT, WINDOW, HOP = 512, 400, 160
PREEMPHASIS = 0.97
AUTO_CLASSES = {
    "parakeet_ctc": "AutoModelForCTC",
    "parakeet_rnnt": "AutoModelForRNNT",
    "parakeet_tdt": "AutoModelForTDT",
}


class Parakeet(Pretrained):
    """Maps waveforms to a frame for every 80 ms. Padding doesn't change them.

    Those of a CTC model are its tokens' scores, and a transducer's go to its joiner. `config` is as
    for `Wav2Vec2`, with the encoder's settings under `encoder_config`. With `lora` the head trains
    too, which for a transducer is its predictor and its joiner.
    """

    model_types = tuple(AUTO_CLASSES)
    encoder_name, front_name = "model.encoder", "model.encoder.subsampling"
    layers_name = "model.encoder.layers"
    filters: Tensor

    def __init__(
        self,
        source: PathLike | None,
        config: Settings | None = None,
        lora: Settings | None = None,
        gradient_checkpointing: bool = False,
    ) -> None:
        super().__init__()
        folder = self._fetch(source, lora)
        # The published configs ask for LayerDrop, but without the last layer the loss is huge.
        encoder = {"layerdrop": 0, **((config or {}).get("encoder_config") or {})}
        settings = self._configure(folder, {**(config or {}), "encoder_config": encoder})
        self.model = self._build(AUTO_CLASSES[settings.model_type], folder, settings)
        self.is_transducer = settings.model_type != "parakeet_ctc"
        self._adapt(lora, gradient_checkpointing)
        for name, part in self.model.named_children():
            if name != "encoder":
                part.requires_grad_()

        bins, mels, rate = N_FFT // 2 + 1, settings.encoder_config.num_mel_bins, self.sample_rate
        filters = melscale_fbanks(bins, 0, rate / 2, mels, rate, "slaney", "slaney")
        self.register_buffer("filters", filters, persistent=False)
        self.train(self.training)

    @property
    def durations(self) -> tuple[int, ...]:
        """The numbers of frames by which a TDT model may move on."""
        return tuple(getattr(self.model.config, "durations", ()))

    def train(self, mode: bool = True) -> "Parakeet":
        """Batch normalization keeps its statistics, since it would count the padding."""
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm1d):
                layer.eval()
        return self

    def _set_vocabulary(self, rows: Rows, blank_id: int) -> None:
        """Make the head write other tokens, of which those in `rows` keep their weights."""
        config: Any = self.model.config
        if self.is_transducer:
            durations = range(config.vocab_size, config.vocab_size + len(self.durations))
            rearrange(self.model.joint.head, [*rows, *durations])
            rearrange(self.model.decoder.embedding, rows)
            config.blank_token_id = self.model.decoder.blank_token_id = blank_id
        else:
            rearrange(self.model.ctc_head, rows)
        config.vocab_size, config.pad_token_id = len(rows), blank_id

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        check_lengths(x, lengths)
        features, frames = self._log_mel(x, lengths)
        encoded = self.model.encoder(features, length_mask(features[:, :, 0], frames))
        head = self.model.encoder_projector if self.is_transducer else self.model.ctc_head
        frames = encoded.attention_mask.sum(1)
        return zero_padding(head(encoded.last_hidden_state), frames), frames

    def _log_mel(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Each band has a mean of 0 and a variance of 1 over the utterance."""
        with torch.autocast(x.device.type, enabled=False):
            x = x.float()
            x = zero_padding(x - PREEMPHASIS * F.pad(x[:, :-1], (1, 0)), lengths)
            # A variance takes two frames.
            x, frames = F.pad(x, (0, max(0, HOP - x.shape[1]))), (lengths // HOP).clamp(min=2)
            window = torch.hann_window(WINDOW, periodic=False, device=x.device)
            spectrum = torch.stft(
                x, N_FFT, HOP, WINDOW, window, pad_mode="constant", return_complex=True
            )
            x = (spectrum.abs().square().mT @ self.filters.float() + 2**-24).log()
            x = zero_padding(x - mean_over_time(x, frames), frames)
            variance = mean_over_time(x.square(), frames) * (frames / (frames - 1))[:, None, None]
            return x / (variance.sqrt() + 1e-5), frames
