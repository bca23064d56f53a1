"""wav2vec 2.0 and its kin: XLS-R, MMS, HuBERT, WavLM, UniSpeech and data2vec."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from motet.core.nn import check_lengths, length_mask, mean_over_time, zero_padding
from motet.core.pretrained.base import Pretrained, Settings
from motet.core.pretrained.sources import feature_settings
from motet.core.pretrained.vocabulary import Rows, rearrange
from motet.utils.errors import InputError
from motet.utils.files import PathLike

# Their encoders' convolutions would read the padding.
UNBATCHED = ("data2vec-audio", "wav2vec2-conformer")


class Wav2Vec2(Pretrained):
    """Maps waveforms to `output_size` numbers for every 20 ms. Padding doesn't change them.

    With `head`, these are the scores of the source's own CTC layer, whose tokenizer is `Alphabet`.
    `config` changes the source's settings, such as its dropout; without a source it is all of
    them, and the weights are random. `normalize` follows the source unless it is given.
    """

    model_types = ("wav2vec2", "hubert", "wavlm", "unispeech", "unispeech-sat", *UNBATCHED)
    encoder_name, front_name = "model", "model.feature_extractor"
    layers_name = "model.encoder.layers"

    def __init__(
        self,
        source: PathLike | None,
        head: bool = False,
        config: Settings | None = None,
        lora: Settings | None = None,
        gradient_checkpointing: bool = False,
        normalize: bool | None = None,
    ) -> None:
        super().__init__()
        folder = self._fetch(source, lora)
        settings = self._configure(folder, config)
        if getattr(settings, "add_adapter", False):
            raise InputError("This model ends in a subsampling adapter. Turn add_adapter off.")
        if lora is not None and settings.model_type == "wavlm":
            # Its attention reads the projections' weights without calling them.
            lora = {"target_modules": ["intermediate_dense", "output_dense"], **lora}
        if lora is not None and settings.model_type == "wav2vec2-conformer":
            lora = {"target_modules": ["linear_q", "linear_v"], **lora}
        built = self._build("AutoModelForCTC" if head else "AutoModel", folder, settings)
        self.model = built.base_model
        self.head = nn.Sequential(built.dropout, built.lm_head) if head else None
        self._adapt(lora, gradient_checkpointing)
        self.output_size: int = settings.vocab_size if head else settings.hidden_size

        front = feature_settings(folder) if folder else {}
        self.normalize = front.get("do_normalize", True) if normalize is None else normalize
        self.samples_a_frame, self.hop = 1, 1
        for kernel, stride in zip(settings.conv_kernel, settings.conv_stride, strict=True):
            self.samples_a_frame += (kernel - 1) * self.hop
            self.hop *= stride

    def export_arguments(self) -> dict[str, Any]:
        own = {"head": self.head is not None, "normalize": self.normalize}
        return super().export_arguments() | own

    def _set_vocabulary(self, rows: Rows, blank_id: int) -> None:
        """Give it a head for these tokens. Those that its present head has keep their weights."""
        config = self.model.config
        if self.head is None:
            output = nn.Linear(self.output_size, len(rows))
            self.head = nn.Sequential(nn.Dropout(config.final_dropout), output)
        else:
            rearrange(self.head[1], rows)
        self.output_size = config.vocab_size = len(rows)
        config.pad_token_id = blank_id

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        check_lengths(x, lengths)
        x = _standardized(x, lengths) if self.normalize else zero_padding(x, lengths)
        x = F.pad(x, (0, max(0, self.samples_a_frame - x.shape[1])))
        lengths = lengths.clamp(min=self.samples_a_frame)
        x = self.model.feature_projection(self._convolve(x, lengths))
        x = x if isinstance(x, Tensor) else x[0]
        frames = (lengths - self.samples_a_frame) // self.hop + 1
        mask = length_mask(x[:, :, 0], frames)
        if x.shape[1] >= self.model.config.mask_time_length:
            x = self.model._mask_hidden_states(x, attention_mask=mask)
        if self.model.config.model_type in UNBATCHED:
            x = _one_by_one(lambda row: self.model.encoder(row)[0], x, frames)
        else:
            x = self.model.encoder(x, attention_mask=mask)[0]
        return zero_padding(x if self.head is None else self.head(x), frames), frames

    def _convolve(self, x: Tensor, lengths: Tensor) -> Tensor:
        def front(waveforms: Tensor) -> Tensor:
            # The library's own loop asks for the waveform's gradient, even through frozen layers.
            features = waveforms[:, None]
            for layer in self.model.feature_extractor.conv_layers:
                features = layer(features)
            return features.transpose(1, 2)

        if getattr(self.model.config, "feat_extract_norm", "layer") == "layer":
            return front(x)
        # Group normalization averages over time, and would count the padding.
        if torch.compiler.is_compiling() and not self.training:
            return self._convolve_with_mask(x, lengths)
        return _one_by_one(front, x, lengths)

    def _convolve_with_mask(self, x: Tensor, lengths: Tensor) -> Tensor:
        """The same without a loop over the utterances, which an export can't hold."""
        first, *others = self.model.feature_extractor.conv_layers
        frames = (lengths - first.conv.kernel_size[0]) // first.conv.stride[0] + 1
        x = _standardized(first.conv(x[:, None]).mT, frames, first.layer_norm.eps)
        x = first.activation(x * first.layer_norm.weight + first.layer_norm.bias).mT
        for layer in others:
            x = layer(x)
        return x.mT


def _one_by_one(run: Callable[[Tensor], Tensor], x: Tensor, lengths: Tensor) -> Tensor:
    each = [run(row[None, :n])[0] for row, n in zip(x, lengths.tolist(), strict=True)]
    return nn.utils.rnn.pad_sequence(each, batch_first=True)


def _standardized(x: Tensor, lengths: Tensor, epsilon: float = 1e-7) -> Tensor:
    x = zero_padding(x - mean_over_time(x, lengths), lengths)
    return x * torch.rsqrt(mean_over_time(x.square(), lengths) + epsilon)
