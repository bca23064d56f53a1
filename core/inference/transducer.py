"""Recognition with a transducer: an encoder, a predictor, a joiner and perhaps a CTC layer."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from motet.core.data import PaddedBatch
from motet.core.decoding.stream_search import StreamSearch
from motet.core.decoding.tokens import Token
from motet.core.decoding.transducer.beam import TransducerBeamSearch
from motet.core.decoding.transducer.greedy import GreedySearch
from motet.core.decoding.transducer.networks import Transducer
from motet.core.inference.graph import Graph
from motet.core.inference.recognizer import Recognizer
from motet.core.inference.transcript import Word
from motet.core.nn import ctc_loss, transducer_loss
from motet.core.nn.ctc import is_unalignable
from motet.utils.errors import InputError

HOTWORD_BEAM_SIZE = 8
# sherpa-onnx writes one token a frame at most. A model with durations moves on by itself.
TOKENS_PER_FRAME, TDT_TOKENS_PER_FRAME = 1, 5


class TransducerRecognizer(Recognizer):
    """Its search is greedy, unless there are hotwords or a `beam_size` among its `settings`."""

    roles: ClassVar[tuple[str, ...]] = ("predictor", "joiner")
    optional_roles: ClassVar[tuple[str, ...]] = ("ctc",)
    default_settings: ClassVar[Mapping[str, Any]] = {
        **Recognizer.default_settings,
        "ctc_weight": 0.3,
        "beam_size": None,
        "max_tokens_per_frame": None,
    }
    takes_hotwords = True

    @property
    def transducer(self) -> Transducer:
        """The networks as a search sees them. Its frames are those of `project`."""
        predictor, joiner = self._networks
        usual = TDT_TOKENS_PER_FRAME if joiner.durations else TOKENS_PER_FRAME
        most = self._count("max_tokens_per_frame") or usual
        if joiner.monotonic and most > 1:
            raise InputError(f"A monotonic joiner writes one token a frame at most, not {most}.")
        return Transducer(predictor, joiner.join, self.tokenizer.blank_id, joiner.durations, most)

    def project(self, encoded: Tensor) -> Tensor:
        """The joiner's work on the encoder's frames alone."""
        _, joiner = self._networks
        if encoded.shape[-1] != joiner.input_size:
            raise InputError(
                f"The joiner's input_size is {joiner.input_size}, but '{self.chain[-1]}' "
                f"gives {encoded.shape[-1]} values a frame. A CTC layer must be named 'ctc'."
            )
        return joiner.project(encoded)

    def loss(self, encoded: Tensor, lengths: Tensor, batch: PaddedBatch) -> Tensor:
        (predictor, joiner), blank_id = self._networks, self.tokenizer.blank_id
        targets, counts = batch.tokens
        share = self._ctc_share
        # Neither loss may train on a text that the other can't align, or that no search can write.
        too_long = (
            is_unalignable(lengths, targets, counts)
            if share
            else counts.to(lengths) > lengths * self.transducer.max_tokens_per_frame
        )
        predictions = predictor.along(targets, blank_id)
        loss = transducer_loss(
            self.project(encoded),
            lengths,
            predictions,
            targets,
            counts,
            joiner.join,
            blank_id=blank_id,
            durations=joiner.durations,
            monotonic=joiner.monotonic,
            simple_logits=joiner.simple_logits(encoded, predictions),
            prune_range=joiner.prune_range,
            leave_out=too_long,
        )
        if not share:
            return loss
        log_probs = self.modules["ctc"](encoded).float().log_softmax(-1)
        ctc = ctc_loss(log_probs, lengths, targets, counts, blank_id=blank_id)
        return (1 - share) * loss + share * ctc

    @torch.no_grad()
    def search(self, encoded: Tensor, lengths: Tensor, greedy: bool = False) -> list[list[Word]]:
        frames = self.project(encoded)
        beam_size = self._count("beam_size") or (HOTWORD_BEAM_SIZE if self.hotwords else None)
        if greedy or not beam_size:
            found = GreedySearch(self.transducer, len(frames)).feed(frames, lengths)
        else:
            search = TransducerBeamSearch(self.transducer, len(frames), beam_size, self.hotwords)
            search.feed(frames, lengths)
            found = search.best()
        return [self._pieces(tokens) for tokens in found]

    def graphs(self, wavs: Tensor, lengths: Tensor) -> dict[str, Graph]:
        def encode(wavs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
            encoded, frames = self.encode(wavs, lengths)
            return self.project(encoded), frames

        transducer, tokens = self.transducer, torch.arange(len(wavs)) % len(self.tokenizer)
        prediction, state = transducer.begin(len(wavs))
        pair = {"frame": encode(wavs, lengths)[0][:, 0], "prediction": prediction}
        settings = {
            "blank_id": transducer.blank_id,
            "initial_state": transducer.predictor.initial_state(1).max().item(),
            "max_tokens_per_frame": transducer.max_tokens_per_frame,
            "durations": list(transducer.durations),
        }
        step, inputs = transducer.predictor.step, {"tokens": tokens, "state": state}
        return {
            "encoder": Graph(encode, {"wavs": wavs, "lengths": lengths}, ["encoded", "frames"]),
            "decoder": Graph(step, inputs, ["prediction", "new_state"]),
            "joiner": Graph(transducer.join, pair, ["joint_logits"], settings),
        }

    @property
    def _streams_as_it_searches(self) -> bool:
        return not (self._count("beam_size") or self.hotwords)

    def _stream_search(self) -> StreamSearch:
        if self.hotwords:
            raise InputError("A transducer takes hotwords only for whole recordings, not streams.")
        return _StreamSearch(self)

    @property
    def _networks(self) -> tuple[Any, Any]:
        return self.modules["predictor"], self.modules["joiner"]

    @property
    def _ctc_share(self) -> float:
        weight = self.settings["ctc_weight"]
        if not isinstance(weight, int | float) or not 0 <= weight < 1:
            raise InputError(
                f"ctc_weight is CTC's share of the loss, at least 0 and under 1, not {weight!r}."
            )
        return weight if "ctc" in self.modules else 0

    def _count(self, name: str) -> int | None:
        value = self.settings.get(name)
        if value is not None and (type(value) is not int or value < 1):
            raise InputError(f"{name} must be null or a whole number, at least 1, not {value!r}.")
        return value


class _StreamSearch(StreamSearch):
    """Greedy search of one utterance, chunk by chunk."""

    def __init__(self, model: TransducerRecognizer) -> None:
        self._project, self._search = model.project, GreedySearch(model.transducer)

    def step(self, encoded: Tensor) -> list[Token]:
        return self._search.feed(self._project(encoded[None]), torch.tensor([len(encoded)]))[0]
