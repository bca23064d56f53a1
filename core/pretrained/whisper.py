"""OpenAI's Whisper, to fine-tune and to transcribe with."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from motet.core.dsp import melscale_fbanks
from motet.core.nn import check_lengths, length_mask, zero_padding
from motet.core.pretrained.base import Pretrained, Settings
from motet.core.pretrained.sources import read_json
from motet.core.pretrained.timing import cross_attention, token_boundaries, token_spans
from motet.core.pretrained.whisper_search import CachedDecoder, beam_search
from motet.utils.errors import InputError
from motet.utils.files import PathLike

N_FFT, HOP = 400, 160
FRAMES_A_SECOND = 50


class Transcription(NamedTuple):
    """What a search found in one utterance."""

    prompt: list[int]
    ids: list[int]
    probabilities: list[float]  # Of each id, and of the end if it was reached.
    no_speech: float  # The probability that nobody speaks.


class Whisper(Pretrained):
    """As a module it is the encoder. `predict` and `generate` run the decoder on its output.

    Every utterance is filled up with silence to `window_seconds`, which is 30 as pretrained. A
    shorter window is quicker in proportion, but the model must be tuned to it. `config` is as for
    `Wav2Vec2`. `alignment_heads` are the (layer, head) pairs that time the words. The search never
    writes `suppress_tokens`, and doesn't begin with `begin_suppress_tokens`.
    """

    model_types = ("whisper",)
    encoder_name, front_name = "model.model.encoder", "model.model.encoder.conv*"
    layers_name = "model.model.encoder.layers"
    filters: Tensor

    def __init__(
        self,
        source: PathLike | None,
        window_seconds: float | None = None,
        beam_size: int = 1,
        config: Settings | None = None,
        lora: Settings | None = None,
        gradient_checkpointing: bool = False,
        alignment_heads: Sequence[Sequence[int]] | None = None,
        suppress_tokens: Sequence[int] = (),
        begin_suppress_tokens: Sequence[int] = (),
    ) -> None:
        super().__init__()
        if not isinstance(beam_size, int) or beam_size < 1:
            raise InputError(f"beam_size is {beam_size!r}, but must be a whole number from 1.")
        folder = self._fetch(source, lora)
        self.model = self._build(
            "AutoModelForSpeechSeq2Seq", folder, self._configure(folder, config)
        )
        self._set_window(window_seconds)
        self._adapt(lora, gradient_checkpointing)

        settings = self.model.config
        self.beam_size, self.output_size = beam_size, settings.d_model
        self.max_tokens: int = settings.max_target_positions
        self.suppress_tokens = [id for id in suppress_tokens if id < settings.vocab_size]
        self.begin_suppress_tokens = [
            id for id in begin_suppress_tokens if id < settings.vocab_size
        ]
        bins, top = N_FFT // 2 + 1, self.sample_rate / 2
        filters = melscale_fbanks(
            bins, 0, top, settings.num_mel_bins, self.sample_rate, "slaney", "slaney"
        )
        self.register_buffer("filters", filters.T.contiguous(), persistent=False)

        published = read_json(folder / "generation_config.json") if folder else {}
        layers, heads = settings.decoder_layers, settings.decoder_attention_heads
        named = alignment_heads or published.get("alignment_heads") or ()
        upper_half = [[n, head] for n in range(layers // 2, layers) for head in range(heads)]
        # A distilled model may list layers that only its teacher has.
        self.alignment_heads = [[n, head] for n, head in named if n < layers] or upper_half

    def _set_window(self, seconds: float | None) -> None:
        encoder, most = self.model.model.encoder, self.model.config.max_source_positions
        frames = most if seconds is None else round(seconds * FRAMES_A_SECOND)
        if not FRAMES_A_SECOND <= frames <= most:
            raise InputError(
                f"window_seconds is from 1 to {most / FRAMES_A_SECOND:g}, not {seconds}."
            )
        positions = encoder.embed_positions.weight.detach()[:frames].clone()
        encoder.embed_positions = nn.Embedding.from_pretrained(positions, freeze=True)
        encoder.config.max_source_positions = self.model.config.max_source_positions = frames
        self.window_seconds = frames / FRAMES_A_SECOND

    def export_arguments(self) -> dict[str, Any]:
        own = {"beam_size": self.beam_size, "alignment_heads": self.alignment_heads}
        banned = {key: getattr(self, key) for key in ("suppress_tokens", "begin_suppress_tokens")}
        return super().export_arguments() | own | {key: ids for key, ids in banned.items() if ids}

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Gives the whole window, since the decoder has learned to listen to the silence too."""
        check_lengths(x, lengths)
        samples = round(self.window_seconds * self.sample_rate)
        features = self._log_mel(F.pad(zero_padding(x, lengths), (0, samples - x.shape[1])))
        frames = -(-lengths.clamp(1, samples) // (2 * HOP))
        heard = length_mask(features[:, 0], 2 * frames)
        features = self.model.model._mask_input_features(features, attention_mask=heard)
        return self.model.model.encoder(features, use_cache=False)[0], frames

    def predict(self, encoded: Tensor, tokens: Tensor) -> Tensor:
        """The scores of the token after each of `tokens`, which may be padded at their ends."""
        return self.model.proj_out(self._decode(encoded, tokens))

    def generate(self, encoded: Tensor, prompt: list[int], end_id: int) -> list[list[int]]:
        """Each utterance's best tokens, without the prompt and the end."""
        return [found.ids for found in self._search(encoded, prompt, end_id)]

    @torch.no_grad()
    def _search(
        self,
        encoded: Tensor,
        prompt: list[int],
        end_id: int,
        language_ids: Sequence[int] = (),
        no_speech_id: int | None = None,
    ) -> list[Transcription]:
        """The likeliest of `language_ids`, if there are any, takes the prompt's second place."""
        decoder = CachedDecoder(self.model, encoded)
        prompts = torch.tensor([prompt] * len(encoded), device=encoded.device)
        decoder.feed(prompts[:, :1])
        first = decoder.log_probs()[:, 0].exp()
        if language_ids:
            candidates = prompts.new_tensor(language_ids)
            prompts[:, 1] = candidates[first[:, candidates].argmax(-1)]
        for place in range(1, len(prompt)):
            decoder.feed(prompts[:, place, None])
        banned = self.suppress_tokens, self.begin_suppress_tokens
        best = beam_search(decoder, self.beam_size, end_id, self.max_tokens, *banned)
        no_speech = first[:, no_speech_id].tolist() if no_speech_id else [0.0] * len(best)
        return [
            Transcription(
                given,
                [id for id in found.ids if id != end_id],
                [math.exp(log_prob) for log_prob in found.log_probs],
                silence,
            )
            for given, found, silence in zip(prompts.tolist(), best, no_speech, strict=True)
        ]

    def align(self, encoded: Tensor, frames: int, prompt: list[int], ids: list[int]) -> list[float]:
        """The seconds at which each of one utterance's `ids` starts, and at which the last ends."""
        scores = self._attention(encoded, frames, prompt, ids)
        return [frame / FRAMES_A_SECOND for frame in token_boundaries(scores)]

    def time_tokens(
        self, encoded: Tensor, frames: int, prompt: list[int], ids: list[int]
    ) -> list[tuple[float, float]]:
        """Like `align`, but with a start and an end for each id, and pauses between them."""
        spans = token_spans(self._attention(encoded, frames, prompt, ids))
        return [(start / FRAMES_A_SECOND, end / FRAMES_A_SECOND) for start, end in spans]

    def _attention(self, encoded: Tensor, frames: int, prompt: list[int], ids: list[int]) -> Tensor:
        tokens = torch.tensor([[*prompt, *ids]], device=encoded.device)
        with cross_attention(self.model.model.decoder.layers, self.alignment_heads) as scores:
            self._decode(encoded[None], tokens)
        # The place before a token is the one that listens for it.
        return torch.stack(scores)[:, len(prompt) - 1 :, :frames]

    def _decode(self, encoded: Tensor, tokens: Tensor) -> Tensor:
        decoder = self.model.model.decoder
        return decoder(input_ids=tokens, encoder_hidden_states=encoded, use_cache=False)[0]

    def _log_mel(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            window = torch.hann_window(N_FFT, device=x.device)
            spectrum = torch.stft(x.float(), N_FFT, HOP, window=window, return_complex=True)
            bels = (self.filters @ spectrum[..., :-1].abs().square()).clamp(min=1e-10).log10()
            return bels.maximum(bels.amax((1, 2), keepdim=True) - 8) / 4 + 1
