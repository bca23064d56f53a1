"""Samples to encoded frames, piece by piece.

Every stage works on blocks of one size, so the sizes of the pieces change no bit of the result.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from motet.core.data.audio import resampler
from motet.core.nn import Augmentation, Chain, GlobalNorm, KaldiFbank, Output, StreamingConformer
from motet.core.nn.chain import run_on_utterance
from motet.utils.errors import InputError

RESAMPLED_SECONDS = 0.02
# Modules whose output for a frame depends on that frame alone.
FRAME_WISE = (
    *(GlobalNorm, Output, nn.Linear, nn.LayerNorm, nn.Dropout, nn.Identity),
    *(nn.ReLU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.LogSoftmax),
)


class StreamEncoder:
    """Runs a model's chain on mono audio at `sample_rate`, one chunk of frames at a time."""

    def __init__(
        self, chain: Iterable[nn.Module], model_rate: int, sample_rate: int, chunk_ms: int | None
    ) -> None:
        if not 1000 <= sample_rate < math.inf or sample_rate % 1:
            raise InputError(f"sample_rate is in hertz, and can't be {sample_rate}.")
        sample_rate = int(sample_rate)
        fbank, before, encoder, after = split_chain(chain)
        window, hop = encoder.window(encoder.chunk_ms if chunk_ms is None else chunk_ms)
        self.sample_rate = sample_rate
        self.frame_seconds = encoder.subsampling.factor * fbank.hop / model_rate
        self._stages: list[_Blocks | _Chunks] = [
            _features(fbank, before, math.gcd(window, hop)),
            _Chunks(encoder, after, window, hop),
        ]
        if sample_rate != model_rate:
            self._stages.insert(0, _resampling(sample_rate, model_rate))

    def encode(self, samples: Tensor, is_last: bool = False) -> Iterable[Tensor]:
        """The frames `[frames, width]` of each chunk that these samples complete."""
        pieces: Iterable[Tensor] = [samples]
        for stage in self._stages:
            pieces = stage.run(pieces, is_last)
        return pieces


class _Blocks:
    """Applies a function of a whole signal, whose outputs each depend on a short stretch of it.

    The function gives `given` outputs for every `taken` inputs. It is called on `taken` inputs at
    a time, with `before` and `after` more around them, and only their own outputs are kept.
    """

    def __init__(
        self, function: Callable[[Tensor], Tensor], taken: int, given: int, before: int, after: int
    ) -> None:
        self.function, self.taken, self.given = function, taken, given
        self.before, self.after = before, after
        self.waiting = torch.zeros(0)
        self.done = 0  # So many of the waiting inputs are there only as context.

    def run(self, pieces: Iterable[Tensor], is_last: bool) -> Iterator[Tensor]:
        for piece in pieces:
            self.waiting = torch.cat([self.waiting, piece])
            while len(self.waiting) >= (end := self.done + self.taken) + self.after:
                yield self._outputs(self.waiting[: end + self.after])[: self.given]
                self.done = min(end, self.before)
                self.waiting = self.waiting[end - self.done :]
        if is_last and len(self.waiting) > self.done:
            yield self._outputs(self.waiting)

    def _outputs(self, inputs: Tensor) -> Tensor:
        return self.function(inputs)[self.done * self.given // self.taken :]


def _resampling(source: int, target: int) -> _Blocks:
    resample = resampler(source, target)
    taken, given, reach = resample.taken, resample.given, resample.reach
    periods = math.ceil(RESAMPLED_SECONDS * source / taken)
    before = math.ceil(reach / taken) * taken
    return _Blocks(resample, periods * taken, periods * given, before, reach)


def _features(fbank: KaldiFbank, following: list[nn.Module], frames: int) -> _Blocks:
    chain = Chain(fbank, *following)

    def compute(samples: Tensor) -> Tensor:
        return run_on_utterance(chain, samples.to(fbank.window.device))

    after = fbank.width - fbank.hop - fbank.margin
    return _Blocks(compute, frames * fbank.hop, frames, fbank.hop, after)


class _Chunks:
    """Steps an encoder through windows of features, and runs the modules that follow it."""

    def __init__(
        self, encoder: StreamingConformer, following: list[nn.Module], window: int, hop: int
    ) -> None:
        self.encoder, self.following = encoder, Chain(*following)
        self.window, self.hop = window, hop
        self.cache = encoder.empty_cache()
        self.waiting = self.cache.features[0, :0]

    def run(self, pieces: Iterable[Tensor], is_last: bool) -> Iterator[Tensor]:
        for piece in pieces:
            self.waiting = torch.cat([self.waiting, piece])
            while len(self.waiting) >= self.window:
                yield self._step()
        if is_last:
            # The zeros that the encoder puts after a whole recording.
            subsampling = self.encoder.subsampling
            zeros = -len(self.waiting) % subsampling.factor + subsampling.lookahead
            self.waiting = F.pad(self.waiting, (0, 0, 0, zeros))
            while len(self.waiting) > subsampling.lookahead:
                yield self._step()

    def _step(self) -> Tensor:
        frames, self.cache = self.encoder.step(self.waiting[None, : self.window], self.cache)
        self.waiting = self.waiting[self.hop :]
        return run_on_utterance(self.following, frames[0])


def split_chain(
    chain: Iterable[nn.Module],
) -> tuple[KaldiFbank, list[nn.Module], StreamingConformer, list[nn.Module]]:
    """The features and the encoder, each with the modules that follow it."""
    modules = list(_flattened(chain))
    others = [module for module in modules if not isinstance(module, FRAME_WISE)]
    match others:
        case [KaldiFbank() as fbank, StreamingConformer() as encoder] if fbank is modules[0]:
            place = modules.index(encoder)
            return fbank, modules[1:place], encoder, modules[place + 1 :]
    raise InputError(
        f"This model can't stream: it has {', '.join(type(each).__name__ for each in others)}. "
        "A stream needs KaldiFbank, StreamingConformer, and otherwise only layers that work frame "
        "by frame. Transcribe whole recordings, or train a model with `motet run streaming`."
    )


def is_streamable(chain: Iterable[nn.Module]) -> bool:
    with suppress(InputError):
        return bool(split_chain(chain))
    return False


def _flattened(modules: Iterable[nn.Module]) -> Iterator[nn.Module]:
    """The modules that act outside training, taken out of their containers."""
    for module in modules:
        if isinstance(module, Chain | nn.Sequential):
            yield from _flattened(module)
        elif not isinstance(module, Augmentation):
            yield module
