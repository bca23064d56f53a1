"""Labels and embeddings of recordings, and whether two are of one speaker."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, overload

import torch
import torch.nn.functional as F
from torch import Tensor

from motet.core.data import PaddedBatch
from motet.core.inference.graph import Graph
from motet.core.inference.model import Model, one_or_many
from motet.core.inference.recording import Audio, is_one
from motet.core.nn.chain import run_chain
from motet.core.nn.margin import AngularMargin
from motet.core.nn.pooling import pooled
from motet.utils.errors import InputError

# The target of an utterance whose label training lacks.
UNKNOWN = -1


class Label(str):
    """The likeliest label. `probabilities` has every label's, from the highest down."""

    probabilities: dict[str, float]

    @classmethod
    def of(cls, probabilities: Mapping[str, float]) -> "Label":
        ranked = dict(sorted(probabilities.items(), key=lambda entry: -entry[1]))
        label = cls(next(iter(ranked)))
        label.probabilities = ranked
        return label

    @property
    def probability(self) -> float:
        return self.probabilities[self]


@dataclass(frozen=True)
class Verdict:
    """The cosine of two embeddings. It is true if it reaches the threshold."""

    score: float
    threshold: float | None

    @property
    def same(self) -> bool | None:
        return None if self.threshold is None else self.score >= self.threshold

    def __bool__(self) -> bool:
        if self.same is None:
            raise InputError("This model has no threshold. Pass one, or read the `score`.")
        return self.same


class Classifier(Model):
    """Its chain runs to an embedding, which the last module turns into logits.

    In each method, `sample_rate` is that of arrays and tensors, and the model's by default.
    """

    title = "Speech classifier"
    hub_tag = "audio-classification"
    example = 'classify("recording.wav")'
    required_assets = ("labels",)
    default_settings: ClassVar[Mapping[str, Any]] = {"label_smoothing": 0.0}

    @property
    def labels(self) -> list[str]:
        return [str(label) for label in self.assets["labels"].labels]

    @property
    def threshold(self) -> float | None:
        """The score at which validation met its equal error rate, if it measured one."""
        return self.scores.get("valid", {}).get("threshold")

    def encode(self, wavs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The embeddings and the logits."""
        *body, last = (self.modules[name] for name in self.chain)
        embeddings = pooled(*run_chain(body, wavs, lengths))
        return embeddings, last(embeddings).float()

    def loss(
        self, embeddings: Tensor, logits: Tensor, batch: PaddedBatch, training: bool = True
    ) -> Tensor:
        """The cross-entropy. Only training adds the margin and smooths the labels."""
        if not training:
            return F.cross_entropy(logits, batch.target, ignore_index=UNKNOWN)
        last = self.modules[self.chain[-1]]
        loss = last.loss if isinstance(last, AngularMargin) else F.cross_entropy
        return loss(logits, batch.target, label_smoothing=self.settings["label_smoothing"])

    def decode(self, embeddings: Tensor, logits: Tensor) -> list[Any]:
        """Each utterance's likeliest label."""
        return self.assets["labels"].decode_ndim(logits.argmax(1))

    @overload
    def classify(self, audio: Audio, sample_rate: int | None = None) -> Label: ...
    @overload
    def classify(self, audio: list[Any], sample_rate: int | None = None) -> list[Label]: ...
    def classify(self, audio: Any, sample_rate: int | None = None) -> Any:
        """The label of a path, array or tensor, or a list of labels for a list of them."""
        return one_or_many(audio, lambda audios: self.classify_each(audios, sample_rate))

    def classify_each(
        self, audios: Iterable[Audio], sample_rate: int | None = None
    ) -> Iterator[Label | InputError]:
        """Yield each recording's label in order, or the error that it met."""
        labels = self.labels
        for mean in self._means(audios, sample_rate, self._probabilities):
            failed = isinstance(mean, InputError)
            yield mean if failed else Label.of(dict(zip(labels, mean.tolist(), strict=True)))

    def embed(self, audio: Audio | list[Any], sample_rate: int | None = None) -> Tensor:
        """A vector of length one for a recording, or a matrix with a row for each of a list."""
        vectors = one_or_many(audio, lambda audios: self.embed_each(audios, sample_rate))
        if is_one(audio):
            return vectors
        if not vectors:
            raise InputError("There are no recordings to embed.")
        return torch.stack(vectors)

    def embed_each(
        self, audios: Iterable[Audio], sample_rate: int | None = None
    ) -> Iterator[Tensor | InputError]:
        """Yield each recording's embedding in order, or the error that it met."""
        for mean in self._means(audios, sample_rate, self._embeddings):
            yield mean if isinstance(mean, InputError) else F.normalize(mean, dim=0)

    def verify(
        self,
        first: Audio | list[Any],
        second: Audio | list[Any],
        sample_rate: int | None = None,
        *,
        threshold: float | None = None,
    ) -> Verdict:
        """Whether both are one speaker. Either may be a list of one speaker's recordings."""
        one, other = self.embed(first, sample_rate), self.embed(second, sample_rate)
        return self.compare(one, other, threshold)

    def compare(self, first: Tensor, second: Tensor, threshold: float | None = None) -> Verdict:
        """`verify` for what `embed` has returned."""
        one, other = (torch.atleast_2d(side).mean(0) for side in (first, second))
        score = F.cosine_similarity(one, other, dim=0).clamp(-1, 1).item()
        return Verdict(score, self.threshold if threshold is None else threshold)

    def graphs(self, wavs: Tensor, lengths: Tensor) -> dict[str, Graph]:
        def classify(wavs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
            embeddings, logits = self.encode(wavs, lengths)
            return logits.softmax(1), F.normalize(embeddings)

        inputs = {"wavs": wavs, "lengths": lengths}
        return {"model": Graph(classify, inputs, ["probabilities", "embeddings"])}

    def _means(self, audios: Iterable[Audio], sample_rate: int | None, work: Any) -> Iterator[Any]:
        """The mean of `work`'s rows over each recording's chunks, which are equally long."""
        for chunks in self._process(audios, sample_rate, lambda batch: work(batch).cpu().unbind()):
            if isinstance(chunks, InputError):
                yield chunks
            else:
                yield torch.stack([chunk.result for chunk in chunks]).mean(0)

    def _embeddings(self, signals: list[Tensor]) -> Tensor:
        return self._run(signals)[0]

    def _probabilities(self, signals: list[Tensor]) -> Tensor:
        _, logits = self._run(signals)
        if logits.shape[1] != len(self.assets["labels"]):
            raise InputError(f"The model has {logits.shape[1]} outputs, unlike its labels.")
        return logits.softmax(1)


class Verifier(Classifier):
    title = "Speaker verifier"
    example = 'verify("one.wav", "other.wav")'
