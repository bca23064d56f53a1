"""Building a transformers model from settings that may come from a stranger."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import nn

from motet.core.pretrained.frozen import digest_of, digests_in
from motet.core.pretrained.sources import fetch, lasting_name, library, read_json
from motet.utils.distributed.sharded_weight import is_held_here, own_values
from motet.utils.errors import InputError, did_you_mean
from motet.utils.files import PathLike

logger = logging.getLogger(__name__)
Settings = Mapping[str, Any]
# peft has other settings, which import modules and read files.
LORA_SETTINGS = ("r", "lora_alpha", "lora_dropout", "target_modules", "use_rslora", "use_dora")
# Only training's masks use it, and many checkpoints come without it.
MASK_EMBEDDING = "masked_spec_embed"

_draws_weights = ContextVar("draws_weights", default=True)


class NoHeadError(InputError):
    """The source is an encoder alone, which writes no text."""


class Pretrained(nn.Module):
    """Holds a transformers model as `model`. Its export has all it needs without the source."""

    file_arguments = ("source",)
    model_types: ClassVar[tuple[str, ...]]
    # The dotted names of the encoder, of its first convolutions and of its list of layers.
    encoder_name: ClassVar[str]
    front_name: ClassVar[str]
    layers_name: ClassVar[str]
    sample_rate = 16000
    has_new_head = False  # One that `_set_vocabulary` made, and that must learn to write.
    model: Any

    def _fetch(self, source: PathLike | None, lora: Settings | None) -> Path | None:
        folder = None if source is None else fetch(source)
        self._source, self._source_digests = "", set[str]()
        if source is not None and folder and lora is not None:
            self._source, self._source_digests = lasting_name(source, folder), digests_in(folder)
        return folder

    def _configure(self, folder: Path | None, changes: Settings | None) -> Any:
        """The folder's configuration with `changes`, and with nothing that could name code."""
        transformers, changes = library("transformers"), dict(changes or {})
        stored = read_json(folder / "config.json") if folder else {}
        model_type = changes.pop("model_type", stored.get("model_type"))
        if model_type not in self.model_types:
            raise InputError(
                f"{folder or 'The config'} describes a model of type {model_type}, but "
                f"{type(self).__name__} takes {', '.join(self.model_types)}."
            )
        if model_type not in transformers.CONFIG_MAPPING:
            raise InputError(f"{model_type} needs a newer library: pip install -U transformers.")
        return _configured(transformers.CONFIG_MAPPING[model_type], stored, changes, bool(folder))

    def _build(self, auto_class: str, folder: Path | None, config: Any) -> Any:
        kind = getattr(library("transformers"), auto_class)
        options = {"dtype": torch.float32, "trust_remote_code": False}
        if folder is None and _draws_weights.get():
            return kind.from_config(config, **options)
        if folder is None:
            with library("transformers.initialization").no_init_weights():
                model = kind.from_config(config, **options)
            model.tie_weights()
            return model
        try:
            with quietly():
                model, report = kind.from_pretrained(
                    folder,
                    config=config,
                    ignore_mismatched_sizes=True,
                    output_loading_info=True,
                    **options,
                )
        except (OSError, library("safetensors").SafetensorError) as error:
            raise InputError(f"Can't read the weights in {folder}: {error}") from None
        _check_loading(model, report, folder)
        return model

    def _adapt(self, lora: Settings | None, gradient_checkpointing: bool) -> None:
        if gradient_checkpointing:
            renamed = getattr(self.model, "activation_checkpointing_enable", None)
            # The reentrant kind gives no gradients to layers that come after frozen ones.
            (renamed or self.model.gradient_checkpointing_enable)({"use_reentrant": False})
        self.lora = None if lora is None else {"target_modules": ["q_proj", "v_proj"], **lora}
        if self.lora is None:
            return
        for key in self.lora.keys() - set(LORA_SETTINGS):
            hint = did_you_mean(key, LORA_SETTINGS) or f" It takes {', '.join(LORA_SETTINGS)}."
            raise InputError(f"lora has no setting '{key}'.{hint}")
        peft = library("peft")
        try:
            peft.inject_adapter_in_model(peft.LoraConfig(**self.lora), self.model)
        except ValueError as error:
            raise InputError(f"Can't add LoRA: {error}") from None

    def _weights_in_source(self) -> dict[str, tuple[str, str]]:
        """With LoRA, the source and the digest of each frozen weight that is still the source's."""
        weights = self.named_parameters(remove_duplicate=False) if self._source else ()
        digests = {
            name: digest_of(own_values(weight))
            for name, weight in weights
            if not weight.requires_grad and is_held_here(weight)
        }
        return {name: (self._source, d) for name, d in digests.items() if d in self._source_digests}

    def _merge_lora(self) -> None:
        """Add the adapters to the weights that they adapt, and remove them."""
        if self.lora is None:
            return
        for name, layer in list(self.model.named_modules()):
            if isinstance(layer, library("peft.tuners.lora").LoraLayer):
                layer.merge()
                self.model.set_submodule(name, layer.get_base_layer())
        del self.model.peft_config
        self.lora, self._source = None, ""

    def export_arguments(self) -> dict[str, Any]:
        config = self.model.config
        settings = {"model_type": config.model_type, **_architecture(config)}
        return {"source": None, "config": settings, "lora": self.lora}


@contextmanager
def weights_to_follow() -> Iterator[None]:
    """Modules without a source draw no random weights, which takes a large one half a minute."""
    token = _draws_weights.set(False)
    try:
        yield
    finally:
        _draws_weights.reset(token)


def _configured(kind: Any, stored: Settings, changes: Settings, is_strict: bool) -> Any:
    """A configuration of this class. One within it, such as its encoder's, keeps its class too."""
    defaults = kind()
    known = _architecture(defaults)
    for key in changes.keys() - known.keys() if is_strict else ():
        raise InputError(f"{kind.model_type} has no setting '{key}'.{did_you_mean(key, known)}")
    settings = {key: value for key, value in {**stored, **changes}.items() if key in known}
    for key in filter(lambda key: hasattr(getattr(defaults, key), "to_dict"), known):
        parts = stored.get(key) or {}, changes.get(key) or {}
        settings[key] = _configured(type(getattr(defaults, key)), *parts, is_strict)
    try:
        return kind(**settings)
    except Exception as error:  # The hub's library checks the types, and raises its own errors.
        raise InputError(f"The settings of this {kind.model_type} are wrong: {error}") from None


def _architecture(config: Any) -> dict[str, Any]:
    """The settings that all models share are left out: they can name classes and hub kernels."""
    shared = library("transformers").PreTrainedConfig().to_dict()
    settings = {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in config.to_dict().items()
        if key not in shared and not key.startswith("_")
    }
    parts = {key: getattr(config, key) for key in settings}
    return settings | {key: _architecture(p) for key, p in parts.items() if hasattr(p, "to_dict")}


def _check_loading(model: nn.Module, report: Settings, folder: Path) -> None:
    lacking = sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])])
    for name in lacking:
        if name.endswith(MASK_EMBEDDING):
            # Every loading of a source gives the same model, so that results can be cached.
            nn.init.uniform_(model.get_parameter(name), generator=torch.Generator().manual_seed(0))
        elif name.startswith("lm_head"):
            raise NoHeadError(
                f"{folder} has no CTC head. Set head: false, and add an Output layer."
            )
        else:
            raise InputError(
                f"{folder} has no weights that fit {name}. Is the file whole, and does `config` "
                "keep the model's sizes?"
            )
    unused = sorted({key.partition(".")[0] for key in report["unexpected_keys"]})
    logger.info(
        "Loaded %s%s.", folder, f", leaving out weights of {', '.join(unused)}" * any(unused)
    )


@contextmanager
def quietly() -> Iterator[None]:
    """Every rank would print a progress bar, and a table of what `_check_loading` sums up."""
    reports = library("transformers.utils.logging")
    level, had_bars = reports.get_verbosity(), reports.is_progress_bar_enabled()
    reports.set_verbosity_error()
    reports.disable_progress_bar()
    try:
        yield
    finally:
        reports.set_verbosity(level)
        if had_bars:
            reports.enable_progress_bar()
