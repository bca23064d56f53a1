"""Brains that choose how to tune a pretrained model, and compare it with its untuned self."""

import logging
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch

from motet.core.pretrained import (
    Alphabet,
    Parakeet,
    ParakeetTokenizer,
    Whisper,
    WhisperTokenizer,
)
from motet.core.pretrained.base import Pretrained
from motet.core.pretrained.vocabulary import characters_of, shared_rows
from motet.core.pretrained.whisper_tokenizer import AUTO
from motet.core.runs.folder import RunFolder
from motet.core.runs.records import scores_text
from motet.core.tasks.ctc import CTCBrain
from motet.core.tasks.recognition import RecognitionBrain
from motet.core.tasks.seq2seq import Seq2SeqBrain
from motet.core.tasks.splits import Splits, named_sources
from motet.core.tasks.untuned import detect_language, rates_of, score_untuned, word_errors
from motet.core.training.position import Stage
from motet.utils.distributed import run_on_main
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)
UNTUNED = "untuned"
ENCODER_LR, LORA_LR, HEAD_LR, NEW_HEAD_LR = 0.0001, 0.001, 0.0003, 0.003
WHISPER_LR_TIMES_WIDTH = 0.02  # Its sizes differ widely, and the larger need smaller steps.
# A text of which the model lacks a larger share is in another script, and gets a new vocabulary.
MOST_LACKING = 0.3
# A random head's first gradients would damage the encoder, so it trains alone for about an epoch.
MOST_HEAD_ONLY_UPDATES, UTTERANCES_AN_UPDATE = 100, 10


class FineTuning(RecognitionBrain):
    """Tunes the YAML's `model`, the one entry of its `modules`, which was loaded from `source`."""

    _default_batch: ClassVar[dict[str, int]] = {"batch_seconds": 60}

    @classmethod
    def prepare(cls, hparams: dict[str, Any], splits: Splits) -> None:
        model = hparams["modules"].get("model")
        if model is None or hparams["sample_rate"] != model.sample_rate:
            raise InputError("Fine-tuning needs `model` among the modules, and sample_rate: 16000.")
        cls._prepare_tokens(model, hparams, splits)
        if hparams.get("freeze") is None:
            hparams["freeze"] = _lower_parts(model, hparams.get("train_layers"))
        elif hparams.get("train_layers") is not None:
            raise InputError("train_layers chooses what to freeze, so set either it or freeze.")
        if hparams.get("freeze_until") is None and model.has_new_head:
            updates = min(MOST_HEAD_ONLY_UPDATES, len(splits["train"]) // UTTERANCES_AN_UPDATE)
            hparams["freeze_until"] = {f"model.{model.encoder_name}": updates}
        if hparams["opt_class"] is None:
            hparams["opt_class"] = _optimizers(model, hparams)
        loader = {
            key: value for key, value in (hparams["loader"] or {}).items() if value is not None
        }
        if loader.keys().isdisjoint({"batch_seconds", "batch_size"}):
            hparams["loader"] = loader | cls._default_batch

    @classmethod
    def _prepare_tokens(cls, model: Any, hparams: dict[str, Any], splits: Splits) -> None:
        """Settle the tokenizer, and fit the model's head to it."""
        is_parakeet = isinstance(model, Parakeet)
        # Parakeet has too few frames to spell letter by letter.
        new_vocabulary = {"model_type": "unigram" if is_parakeet else "char"}
        hparams["source_has_head"] = is_parakeet or model.head is not None
        own, size = None, 0
        if hparams["source_has_head"]:
            published = (ParakeetTokenizer if is_parakeet else Alphabet)(hparams["source"])
            texts = splits["train"].column("text")
            own, size, letters = published._extended(texts), len(published), characters_of(texts)
            lacking = sum(letters[piece] for piece in own.pieces[size:])
            if hparams["tokenizer"] is None and lacking <= MOST_LACKING * letters.total():
                hparams["tokenizer"] = own
        hparams["tokenizer"] = hparams["tokenizer"] or new_vocabulary
        super().prepare(hparams, splits)
        tokenizer = hparams["tokenizer"]
        rows = shared_rows(own, tokenizer, size) if own else [None] * len(tokenizer)
        model._set_vocabulary(rows, tokenizer.blank_id)
        model.has_new_head = tokenizer is not own
        if model.has_new_head:
            logger.info("The model gets a new head, for %d tokens of the text.", len(tokenizer))
        else:
            added = " ".join(tokenizer.pieces[size:]) or "none"
            logger.info("The model keeps its tokens, and gains %.200s.", added)

    def train_and_test(self, splits: Splits) -> None:
        self.hparams.untuned_scores = self._score_untuned(splits)
        super().train_and_test(splits)
        for name, untuned in self.hparams.untuned_scores.items():
            record = self.test_records.get(name, self.test_record)
            changes = (
                f"{key} {score:.2f} untuned, {record[f'normalized_{key}']:.2f} tuned"
                for key, score in untuned.items()
            )
            logger.info(
                "On the %s set, without case and punctuation: %s.", name, "; ".join(changes)
            )

    def on_stage_end(
        self, stage: Stage, stage_loss: float, epoch: int | None = None
    ) -> dict[str, float] | None:
        """A test also gives the untuned model's scores, and the tuned one's on the same terms."""
        scores = super().on_stage_end(stage, stage_loss, epoch)
        untuned = self.hparams.untuned_scores.get(self.current_split or "test")
        if scores and untuned and stage is Stage.TEST:
            rows = [
                (each.id, each.hypothesis, each.reference) for each in self.error_rate.alignments
            ]
            tuned = rates_of(word_errors(rows, getattr(self.hparams, "language", None)))
            scores |= {f"normalized_{key}": score for key, score in tuned.items()}
            scores |= {f"untuned_{key}": score for key, score in untuned.items()}
        return scores

    def _score_untuned(self, splits: Splits) -> dict[str, dict[str, float]]:
        """By the name of each set that the run will end by scoring. A resume reads them back."""
        hparams, options = vars(self.hparams), self.run_opts
        if not hparams["source_has_head"]:
            logger.info("The source has no head, so it has no untuned score.")
        if options.debug or not hparams["source_has_head"]:
            return {}
        tests = named_sources(hparams, "test").items()
        sets = {name or key: splits[key] for key, (name, _) in tests}
        sets = sets or {key: splits[key] for key in ["test" if "test" in splits else "valid"]}
        folder = self.output_folder / UNTUNED
        if RunFolder.active and RunFolder.covers(self.output_folder):
            folder = RunFolder.active.results_folder / UNTUNED  # Another test keeps the first's.
        arguments = [str(hparams["source"]), hparams.get("language"), sets, folder]
        how = {"device": self.device.type, "skip_bad_audio": options.on_bad_audio == "skip"}
        scores = run_on_main(score_untuned, arguments, how, output=folder)
        for name, rates in scores.items():
            logger.info("Untuned %s: %s", name, scores_text(rates))
        return scores


class CTCFineTuning(FineTuning, CTCBrain):
    """For wav2vec 2.0 and Parakeet CTC."""


class TransducerFineTuning(FineTuning):
    """For Parakeet TDT and RNN-T."""

    task = "parakeet_transducer"


class WhisperFineTuning(FineTuning, Seq2SeqBrain):
    """For Whisper, whose tokens can write any text."""

    # Each utterance takes up a whole window, however short it is.
    _default_batch: ClassVar[dict[str, int]] = {"batch_size": 8}

    @classmethod
    def _prepare_tokens(cls, model: Any, hparams: dict[str, Any], splits: Splits) -> None:
        if isinstance(hparams["tokenizer"], dict):
            raise InputError("Whisper's tokens can write any text. Leave tokenizer as null.")
        source, folder = str(hparams["source"]), Path(hparams["output_folder"], UNTUNED)
        if hparams.get("language") in (None, AUTO):
            found = run_on_main(detect_language, [source, splits["train"]], output=folder)
            logger.info("Whisper takes the language for '%s'. --language names another.", found)
            hparams["language"] = found
        hparams["tokenizer"] = hparams["tokenizer"] or WhisperTokenizer(source, hparams["language"])
        hparams["source_has_head"] = True
        super(FineTuning, cls).prepare(hparams, splits)


def finetuning_brain(model: Pretrained) -> type[RecognitionBrain]:
    """The Brain for what `load_pretrained` gave. The `finetune` template's YAML has its keys."""
    if isinstance(model, Whisper):
        return WhisperFineTuning
    is_transducer = isinstance(model, Parakeet) and model.is_transducer
    return TransducerFineTuning if is_transducer else CTCFineTuning


def _lower_parts(model: Pretrained, train_layers: Any) -> list[str]:
    """What to freeze: the first convolutions, or all of the encoder but its top layers."""
    if train_layers is None:
        return [f"model.{model.front_name}"]
    count = len(list(model.get_submodule(model.layers_name).children()))
    if type(train_layers) is not int or not 0 <= train_layers <= count:
        raise InputError(f"train_layers is from 0 to {count} for this model, not {train_layers!r}.")
    top = tuple(f"{model.layers_name}.{layer}." for layer in range(count - train_layers, count))
    encoder = model.get_submodule(model.encoder_name).named_parameters(model.encoder_name)
    return [f"model.{name}" for name, _ in encoder if not name.startswith(top)]


def _optimizers(model: Any, hparams: dict[str, Any]) -> dict[str, Any]:
    """One for the encoder, and one for the head, which is Whisper's decoder."""
    lr, head_lr = hparams.get("lr"), hparams.get("head_lr")
    is_whisper = isinstance(model, Whisper)
    if lr is None:
        whole = WHISPER_LR_TIMES_WIDTH / model.output_size if is_whisper else ENCODER_LR
        lr = whole if model.lora is None else LORA_LR
    if head_lr is None:
        head_lr = lr if is_whisper else NEW_HEAD_LR if model.has_new_head else HEAD_LR
    for name, rate in ("lr", lr), ("head_lr", head_lr):
        if not isinstance(rate, int | float) or not rate >= 0:
            raise InputError(f"{name} is null or a number such as 0.0001, not {rate!r}.")
    logger.info("The learning rate is %.2g for the encoder, and %.2g for the rest.", lr, head_lr)
    rates = {f"model.{model.encoder_name}": lr, "head": head_lr}
    return {name: partial(torch.optim.AdamW, lr=rate) for name, rate in rates.items()}
