"""Speech enhancement, by itself or against a discriminator."""

from pathlib import Path
from typing import Any

import soundfile
import torch
from torch import Tensor, nn

from motet.core.metrics import Mean, Metric
from motet.core.nn import mean_over_time, run_chain, si_snr
from motet.core.tasks.base import TaskBrain
from motet.core.tasks.mixtures import add_pairs
from motet.core.tasks.pieces import cut_training_set
from motet.core.tasks.splits import Splits, purpose_of
from motet.core.training.position import Stage
from motet.utils.errors import InputError
from motet.utils.files import atomic_path
from motet.utils.readback import read_back

EXAMPLES, EXAMPLE_SECONDS = 3, 15
ENHANCER, DISCRIMINATOR = "enhancer", "discriminator"
Signals = tuple[Tensor, Tensor, Tensor]  # Enhanced and clean waveforms, and their lengths.


class EnhancementBrain(TaskBrain):
    """Its `modules` run in order, from a noisy waveform to an enhanced one of the same length.

    The data has `noisy` and `clean` columns, or is clean speech that the YAML's `mix` spoils.
    """

    task = "enhancement"

    @classmethod
    def prepare(cls, hparams: dict[str, Any], splits: Splits) -> None:
        cut_training_set(hparams, splits)
        for split, dataset in splits.items():
            mix = hparams.get(f"{purpose_of(split)}_mix", hparams.get("mix"))
            add_pairs(dataset, split, mix, hparams["sample_rate"])

    @property
    def enhancer(self) -> dict[str, nn.Module]:
        return {name: module for name, module in self.modules.items() if name != DISCRIMINATOR}

    def compute_forward(self, batch: Any, stage: Stage) -> Signals:
        # Both sides get the same draws, and so the same speed, gain and crop.
        with torch.random.fork_rng(devices=[]):
            clean, _ = self.augmented(batch.clean, stage)
        enhanced, lengths = self.task_model.encode(*self.augmented(batch.noisy, stage))
        return enhanced, clean, lengths

    def compute_objectives(self, predictions: Signals, batch: Any, stage: Stage) -> Tensor:
        enhanced, clean, lengths = predictions
        if stage is not Stage.TRAIN:
            ratios = si_snr(enhanced, clean, lengths)
            self.means["SI-SNR"].append(ratios)
            self.means["SI-SNRi"].append(ratios - si_snr(batch.noisy.data, clean, lengths))
        if stage is Stage.TEST and self.step == 1:
            self._keep_examples(batch, enhanced)
        return self.task_model.loss(enhanced, lengths, {"clean": (clean, lengths)})

    def on_stage_start(self, stage: Stage, epoch: int | None = None) -> None:
        self.means = {} if stage is Stage.TRAIN else {"SI-SNR": Mean(), "SI-SNRi": Mean()}
        self.examples = Metric()

    def on_stage_end(
        self, stage: Stage, stage_loss: float, epoch: int | None = None
    ) -> dict[str, float]:
        if stage is Stage.TEST:
            self.write_results(self._write_examples)
        return {name: mean.summarize() for name, mean in self.means.items()}

    @property
    def task_model(self) -> Any:
        return self._model_over(nn.ModuleDict(self.enhancer), vars(self.hparams), self.device)

    def export_parts(self) -> dict[str, Any]:
        return {"modules": self.enhancer, "settings": {"chunk_seconds": self.hparams.chunk_seconds}}

    def _keep_examples(self, batch: Any, enhanced: Tensor) -> None:
        versions = torch.stack([batch.noisy.data, enhanced, batch.clean.data], 1)[:EXAMPLES]
        ends = batch.clean.lengths.clamp(max=EXAMPLE_SECONDS * self.hparams.sample_rate)
        cut = [example[:, :end] for example, end in zip(versions, ends, strict=False)]
        self.examples.record(batch.id[:EXAMPLES], cut)

    def _write_examples(self, folder: Path) -> None:
        prefix = "" if self._results_name == "test" else f"{self._results_name}-"
        for number, (_, versions) in enumerate(self.examples.records, 1):
            for name, samples in zip(("noisy", "enhanced", "clean"), versions, strict=True):
                with atomic_path(folder / "examples" / f"{prefix}{number}-{name}.wav") as temporary:
                    soundfile.write(temporary, samples, self.hparams.sample_rate, "FLOAT")


class EnhancementGANBrain(EnhancementBrain):
    """The module `discriminator` learns to tell enhanced speech from clean, by least squares.

    `opt_class` has the keys `enhancer` and `discriminator`. The discriminator is not exported.
    """

    required_keys = ("adversarial_weight",)

    @classmethod
    def prepare(cls, hparams: dict[str, Any], splits: Splits) -> None:
        optimizers = set(hparams["opt_class"]) if isinstance(hparams["opt_class"], dict) else None
        if DISCRIMINATOR not in hparams["modules"] or optimizers != {ENHANCER, DISCRIMINATOR}:
            raise InputError(
                f"{cls.__name__} needs a module named '{DISCRIMINATOR}', and an opt_class with "
                f"the keys '{ENHANCER}' and '{DISCRIMINATOR}'."
            )
        super().prepare(hparams, splits)

    def on_stage_start(self, stage: Stage, epoch: int | None = None) -> None:
        super().on_stage_start(stage, epoch)
        if stage is Stage.TRAIN:
            self.means = {"adversarial_loss": Mean(), "discriminator_loss": Mean()}

    def fit_batch(self, batch: Any) -> Tensor:
        self.on_fit_batch_start(batch, self.should_step)
        enhanced, clean, lengths = predictions = self.compute_forward(batch, Stage.TRAIN)
        loss = self.compute_objectives(predictions, batch, Stage.TRAIN)
        # The enhancer goes first, so that all micro-batches of a step meet one discriminator.
        fooling = self._distance(enhanced, lengths, 1)
        self.update(loss + self.hparams.adversarial_weight * fooling, ENHANCER)
        judging = self._distance(clean, lengths, 1) + self._distance(enhanced.detach(), lengths, 0)
        read_back(torch.stack([fooling, judging]), lambda both: self._note(both, len(lengths)))
        self.update(judging, DISCRIMINATOR)
        self.on_fit_batch_end(batch, predictions, loss, self.should_step)
        return loss

    def _note(self, losses: Tensor, utterances: int) -> None:
        if losses.isfinite().all():  # Otherwise the step is skipped.
            for mean, value in zip(self.means.values(), losses, strict=True):
                mean.append(value, utterances)

    def _distance(self, wavs: Tensor, lengths: Tensor, verdict: float) -> Tensor:
        scores, frames = run_chain([self.modules[DISCRIMINATOR]], wavs, lengths)
        return mean_over_time((scores.float() - verdict).square(), frames).mean()
