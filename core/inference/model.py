"""A task as one model, which training, inference and export share."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from motet.core.data import DynamicItemDataset, PaddedBatch
from motet.core.inference.batching import Chunk, Job, Work, run_jobs
from motet.core.inference.folder import Description
from motet.core.inference.graph import Graph
from motet.core.inference.recording import Audio, Recording, is_one
from motet.core.nn.chain import run_chain
from motet.utils.errors import InputError

T = TypeVar("T")
CHUNK_SECONDS = 40.0
OVERLAP_SECONDS = 4.0
# Recordings that are sorted by length together. Their results wait for each other.
POOL = 256


class Model:
    """A task's modules, with its loss and its decoding.

    A Brain builds one over the modules that it trains, and `load_model` over stored ones. Those
    named in `roles` are for the task to call. All others are the chain, which `encode` runs.

    A recording longer than `chunk_seconds` is cut into overlapping chunks, and a pass through the
    modules holds at most `batch_seconds` of padded audio, or one chunk. Both may be set.
    """

    roles: ClassVar[tuple[str, ...]] = ()
    optional_roles: ClassVar[tuple[str, ...]] = ()
    # Keys of the YAML, which become `assets` and `settings`.
    required_assets: ClassVar[tuple[str, ...]] = ()
    optional_assets: ClassVar[tuple[str, ...]] = ()
    default_settings: ClassVar[Mapping[str, Any]] = {}
    # What `score` gives.
    score_names: ClassVar[tuple[str, ...]] = ()
    _is_padding_free: ClassVar[bool] = False  # As for a model that always hears a whole window.
    # For the model card.
    title: ClassVar[str] = "Speech model"
    hub_tag: ClassVar[str] = "other"
    example: ClassVar[str] = 'predict("recording.wav")'

    def __init__(
        self,
        description: Description,
        modules: nn.ModuleDict,
        assets: Mapping[str, Any],
        device: torch.device,
    ) -> None:
        self.task, self.sample_rate = description.task, description.sample_rate
        self.settings = {**self.default_settings, **description.settings}
        self.scores = description.scores
        self.modules, self.chain, self.assets = modules, description.chain, assets
        self.device = device
        self.chunk_seconds: float = self.settings.get("chunk_seconds", CHUNK_SECONDS)
        self.batch_seconds: float = 60.0 if device.type == "cpu" else 400.0

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {' -> '.join(self.chain)}, on {self.device}>"

    def add_targets(self, dataset: DynamicItemDataset, training: bool) -> None:
        """Add the steps that `loss` and `score` need, and set the output keys. `sig` is there."""
        raise self._lacks("add_targets")

    def encode(self, wavs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The pair that `loss` and `decode` take: by default, the chain's frames and lengths."""
        return run_chain([self.modules[name] for name in self.chain], wavs, lengths)

    def loss(self, encoded: Tensor, lengths: Tensor, batch: PaddedBatch) -> Tensor:
        """The mean loss of a batch, from what `encode` gave."""
        raise self._lacks("loss")

    def decode(self, encoded: Tensor, lengths: Tensor) -> Sequence[Any]:
        """Each utterance's result, from what `encode` gave: by default, its frames."""
        return [row[:length] for row, length in zip(encoded, lengths.tolist(), strict=True)]

    def score(self, results: Sequence[Any], batch: PaddedBatch) -> Mapping[str, Any]:
        """For each of `score_names`, a value for each utterance. A set's score is their mean."""
        return {}

    def graphs(self, wavs: Tensor, lengths: Tensor) -> dict[str, Graph]:
        """What an ONNX export holds, by file name, with the inputs that this audio leads to.

        By default that is `encode`. A task whose `decode` calls modules adds a graph for each.
        """
        inputs = {"wavs": wavs, "lengths": lengths}
        return {"model": Graph(self.encode, inputs, ["output", "output_lengths"])}

    def predict(self, audio: Audio | list[Any], sample_rate: int | None = None) -> Any:
        """`decode`'s result for a path, array or tensor, which is heard whole, or a list of them.

        `sample_rate` is that of arrays and tensors, and the model's own by default.
        """

        def whole(audio: Audio) -> Any:
            signal = Recording(audio, self.sample_rate, sample_rate).read()
            with torch.no_grad():
                return self.decode(*self._run([signal]))[0]

        return one_or_many(audio, lambda audios: map(whole, audios))

    def _lacks(self, method: str) -> InputError:
        return InputError(f"The task {type(self).__name__} has no method `{method}`. Write one.")

    def _check_limits(self) -> None:
        for name in ("chunk_seconds", "batch_seconds"):
            value = getattr(self, name)
            if not isinstance(value, int | float) or not 1 <= value < math.inf:
                raise InputError(f"{name} must be a number, at least 1, not {value!r}.")

    def _pad(self, signals: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        padded = nn.utils.rnn.pad_sequence(list(signals), batch_first=True).to(self.device)
        return padded, torch.tensor([len(signal) for signal in signals], device=self.device)

    def _run(self, signals: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return self.encode(*self._pad(signals))

    def _process(
        self, audios: Iterable[Audio], sample_rate: int | None, work: Work
    ) -> Iterator[list[Chunk[Any]] | InputError]:
        """For each recording in turn, `work`'s result for each chunk, or why there is none.

        `work` takes a batch of mono signals at the model's rate, and returns a result for each.
        """
        self._check_limits()
        remaining = iter(audios)
        while pool := list(islice(remaining, POOL)):
            yield from self._process_pool(pool, sample_rate, work)

    def _process_pool(
        self, audios: list[Audio], sample_rate: int | None, work: Work
    ) -> list[list[Chunk[Any]] | InputError]:
        opened: list[Recording | InputError] = []
        for audio in audios:
            try:
                opened.append(Recording(audio, self.sample_rate, sample_rate))
            except InputError as error:
                opened.append(error)
        longest, overlap = self.chunk_seconds, min(OVERLAP_SECONDS, self.chunk_seconds / 2)
        chunks = {
            recording: [Chunk(*span, None) for span in recording.windows(longest, overlap)]
            for recording in opened
            if isinstance(recording, Recording)
        }
        jobs = [Job(recording, chunk) for recording in chunks for chunk in chunks[recording]]
        with self._inference():
            failures = run_jobs(jobs, work, self.batch_seconds, self.device, self._is_padding_free)
        return [
            each if isinstance(each, InputError) else failures.get(each, chunks[each])
            for each in opened
        ]

    def _inference(self) -> AbstractContextManager[Any]:
        """The context in which batches are computed."""
        return torch.inference_mode()


def chain_of(task: type[Model], names: Iterable[str]) -> list[str]:
    """Of these modules, the ones that have no role."""
    return [name for name in names if name not in (*task.roles, *task.optional_roles)]


def one_or_many(audio: Any, each: Callable[[Iterable[Audio]], Iterable[T | InputError]]) -> Any:
    """One result for one recording and a list for several. The first failure is raised."""
    results = []
    for result in each([audio] if is_one(audio) else audio):
        if isinstance(result, InputError):
            raise result
        results.append(result)
    return results[0] if is_one(audio) else results
