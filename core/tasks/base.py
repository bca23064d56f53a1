"""What the ready Brains share: the way from a YAML to a tested and exported model."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import pyarrow as pa
import torch
from torch import Tensor, nn

from motet.core.brain import Brain
from motet.core.data import DynamicItemDataset, split_by_speaker
from motet.core.data.manifests.annotations.options import spans_by_default
from motet.core.data.preflight import check_loadable
from motet.core.inference import Model, export_model
from motet.core.inference.folder import DRAFT, Description
from motet.core.inference.model import chain_of
from motet.core.inference.replacing import replaceable_files
from motet.core.inference.task_names import model_class, task_name
from motet.core.metrics import Mean
from motet.core.nn import run_chain
from motet.core.options import RunOptions
from motet.core.runs.folder import RunFolder
from motet.core.runs.records import scores_of
from motet.core.tasks.feature_statistics import fit_feature_norms
from motet.core.tasks.freezing import Freezing
from motet.core.tasks.older_splits import stored_fingerprints
from motet.core.tasks.pieces import add_audio
from motet.core.tasks.sources import check_sources, modules_in
from motet.core.tasks.splits import Splits, curriculum_in, purpose_of, read_splits, sets_for
from motet.core.tasks.waveforms import own_waveforms
from motet.core.training.hooks import needs_no_sync
from motet.core.training.position import Stage
from motet.utils.distributed import gather
from motet.utils.distributed.disks import find_disks
from motet.utils.errors import InputError, did_you_mean

Self = TypeVar("Self", bound="TaskBrain")
REQUIRED_KEYS = ("output_folder", "sample_rate", "modules", "opt_class", "epochs", "loader")


class TaskBrain(Brain):
    """Trains, tests and exports its `task`: the name of one, or a subclass of `Model`."""

    task: ClassVar[str | type[Model]] = Model
    required_keys: ClassVar[tuple[str, ...]] = ()
    _most_seconds: ClassVar[float] = math.inf  # Of an utterance, for tasks that can't cut one.
    _reads_spans: ClassVar[bool] = False  # Whether annotations cut a folder's audio by default.
    _train_set: DynamicItemDataset | None = None

    @classmethod
    def run(cls: type[Self], hparams: dict[str, Any], run_opts: RunOptions) -> Self:
        """Read the data, train, score the test set and export, all as `hparams` says."""
        for key in (*REQUIRED_KEYS, *cls.required_keys):
            if key not in hparams:
                raise InputError(
                    f"{cls.__name__} needs '{key}' in its YAML.{did_you_mean(key, hparams)}"
                )
        is_free = run_opts.accept_changes or run_opts.restart or run_opts.debug
        stored = None if is_free else stored_fingerprints(hparams.get("checkpointer"))
        with spans_by_default(cls._reads_spans):
            splits = read_splits(hparams, cls.hold_out, cls._most_seconds, stored)
        for dataset in splits.values():
            if "sig" not in own_waveforms(dataset):
                add_audio(dataset, "wav", "sig", hparams["sample_rate"])
        cls._check_targets(hparams, splits)
        cls.prepare(hparams, splits)
        brain = cls(
            hparams["modules"], hparams["opt_class"], hparams, run_opts, hparams.get("checkpointer")
        )
        brain.train_and_test(splits)
        return brain

    @classmethod
    def hold_out(
        cls, hparams: Mapping[str, Any], dataset: DynamicItemDataset, fraction: float
    ) -> list[pa.Table]:
        """The rows that stay in training and those that validate, if no `valid_data` is named."""
        return split_by_speaker(dataset.table, [1 - fraction, fraction])

    @classmethod
    def prepare(cls, hparams: dict[str, Any], splits: Splits) -> None:
        """Fit tokenizers, size output layers, and set the datasets' steps and output keys."""
        for role in model_class(cls.task).roles:
            if role not in hparams["modules"]:
                hint = did_you_mean(role, hparams["modules"])
                raise InputError(f"{cls.__name__} needs a module named '{role}'.{hint}")
        model = cls._model_over(nn.ModuleDict(hparams["modules"]), hparams, torch.device("cpu"))
        for key, dataset in splits.items():
            model.add_targets(dataset, training=key == "train")

    @classmethod
    def _model_over(
        cls, modules: nn.ModuleDict, hparams: Mapping[str, Any], device: torch.device
    ) -> Model:
        kind, assets = model_class(cls.task), cls._assets_in(hparams)
        settings = {key: hparams[key] for key in kind.default_settings if key in hparams}
        rate, chain = hparams.get("sample_rate", 0), chain_of(kind, modules)
        description = Description(task_name(cls.task), rate, chain, list(assets), settings)
        return kind(description, modules, assets, device)

    @classmethod
    def _assets_in(cls, hparams: Mapping[str, Any]) -> dict[str, Any]:
        kind = model_class(cls.task)
        names = (*kind.required_assets, *kind.optional_assets)
        return {name: hparams[name] for name in names if hparams.get(name)}

    @property
    def task_model(self) -> Any:
        """The task's `Model` over the modules and the YAML's values as they now are."""
        return self._model_over(self.modules, vars(self.hparams), self.device)

    def compute_forward(self, batch: Any, stage: Stage) -> Any:
        return self.task_model.encode(*self.augmented(batch.sig, stage))

    def compute_objectives(self, predictions: Any, batch: Any, stage: Stage) -> Tensor:
        model = self.task_model
        if stage is not Stage.TRAIN and model.score_names:
            scores = model.score(model.decode(*predictions), batch)
            for name, mean in self._score_means.items():
                mean.append(scores[name])
        return model.loss(*predictions, batch)

    def on_stage_start(self, stage: Stage, epoch: int | None = None) -> None:
        if names := model_class(self.task).score_names:
            self._score_means = {} if stage is Stage.TRAIN else {name: Mean() for name in names}

    def on_stage_end(
        self, stage: Stage, stage_loss: float, epoch: int | None = None
    ) -> dict[str, float] | None:
        means = getattr(self, "_score_means", {})
        return {name: mean.summarize() for name, mean in means.items()} or None

    @classmethod
    def _check_targets(cls, hparams: Mapping[str, Any], splits: Splits) -> None:
        """Raise if a set lacks what it is scored against."""

    def train_and_test(self, splits: Splits) -> None:
        hparams = self.hparams
        loader = {**curriculum_in(vars(hparams)), **(hparams.loader or {})}
        eval_loader = getattr(hparams, "eval_loader", loader)
        if augment := getattr(hparams, "augment", None):
            augment.to(self.device)
        # Without a test set, the chosen weights are still loaded and scored before their export.
        scored = "test" if "test" in splits else "valid"
        self._check_sources(splits, scored)
        for key in (key for key in splits if purpose_of(key) == "test"):
            check_loadable(splits[key], f"{key} set", self._trainer.runtime)
        self._check_model_folder()
        self._write_draft()
        valid = sets_for(vars(hparams), splits, "valid")
        self._train_set = splits["train"]
        self.fit(hparams.epochs, splits["train"], valid, None, loader, eval_loader)
        tests = sets_for(vars(hparams), splits, "test") if scored == "test" else None
        average = getattr(hparams, "average_checkpoints", 1)
        self.evaluate(
            tests or {"valid": splits["valid"]}, test_loader_kwargs=eval_loader, average=average
        )
        scores = {name: scores_of(record) for name, record in self.test_records.items()}
        if self.test_record.get("split") not in (None, "valid"):
            scores = {f"test {name}": each for name, each in scores.items()}
        self.export(self.output_folder / "model", scores=scores)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        self._freezing.apply(self.optimizer_step)

    @needs_no_sync
    def on_fit_batch_start(self, batch: Any, should_step: bool) -> None:
        # Under --run_ahead this may lag by one, and the true number costs a wait for the device.
        step = self._trainer.progress.optimizer_step
        if step == 0 or self._freezing.thaws_at(step + 1):
            step = self.optimizer_step
        self._freezing.apply(step)
        # No sooner, so that the statistics of a checkpoint or of --init_from are kept.
        if step == 0 and self._train_set:
            fit_feature_norms(self.modules, self._train_set)

    @cached_property
    def _freezing(self) -> Freezing:
        settings = vars(self.hparams)
        return Freezing(self.modules, settings.get("freeze"), settings.get("freeze_until"))

    def export(self, folder: Path, **options: Any) -> None:
        export_model(
            folder,
            task=self.task,
            sample_rate=self.hparams.sample_rate,
            recipe=getattr(self.hparams, "recipe", None),
            **{"modules": self.modules, **self.export_parts(), **options},
        )

    def _check_sources(self, splits: Splits, scored: str) -> None:
        users = list(modules_in(splits[scored]))
        if not self.run_opts.test_only:
            users += [*modules_in(splits["train"]), *modules_in(splits["valid"])]
            users.append(getattr(self.hparams, "augment", None))
        recipe = getattr(self.hparams, "recipe", None)
        check_sources(users, recipe.settings if recipe else {})

    def _check_model_folder(self) -> None:
        """Find out before training whether the export at its end would be refused."""
        if not self.run_opts.test_only:
            check = partial(replaceable_files, self.output_folder / "model")
            find_disks(self.output_folder).on_each("checking the model's folder", check)

    def _write_draft(self) -> None:
        """A run that resumes keeps its draft until `fit` has accepted what has changed."""
        draft = self.output_folder / DRAFT
        write = partial(self.export, draft, weights=False)
        has_begun = bool(self.checkpointer and self.checkpointer.list_checkpoints())
        if any(gather(has_begun)) and not (self.run_opts.restart or self.run_opts.debug):
            self._trainer.after_resume = write
        else:
            # Not on a resume, since a large language model takes minutes to read.
            self._check_decoding()
            write()

    def _check_decoding(self) -> None:
        """Raise if a decoder that only the test uses can't work."""

    def export_parts(self) -> Mapping[str, Any]:
        """More arguments for `export_model`, such as its `assets`."""
        model = self.task_model
        return {"assets": model.assets, "settings": model.settings}

    def augmented(self, sig: tuple[Tensor, Tensor], stage: Stage) -> tuple[Tensor, Tensor]:
        """In training, the waveforms after the YAML's `augment`, if it has one."""
        augment = getattr(self.hparams, "augment", None)
        if augment is None or stage is not Stage.TRAIN:
            return sig
        with torch.autocast(self.device.type, enabled=False):
            return run_chain([augment], *sig)

    def write_results(self, write: Callable[[Path], None]) -> None:
        """Call `write(folder)` once for each disk. Every rank calls this.

        The folder is the run's, or `tests/N` in it when `--test_only` tests a run again.
        """
        if RunFolder.active and RunFolder.covers(self.output_folder):
            RunFolder.active.write_results(write)
        else:
            disks = find_disks(self.output_folder)
            disks.on_each("writing results", lambda: write(self.output_folder))

    @property
    def _results_name(self) -> str:
        """What the present test's files are named after."""
        return "test" if self.current_split in (None, "valid") else str(self.current_split)

    @property
    def output_folder(self) -> Path:
        return Path(self.hparams.output_folder)
