"""Reading and checking run options, wherever they were given."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import fields
from numbers import Real
from typing import Any, Literal, get_args, get_origin

from rapidfuzz.distance import OSA

from motet.core.config.overrides import BOOLEANS
from motet.core.config.parsing import scalar
from motet.core.options import RunOptions
from motet.utils.errors import InputError, did_you_mean

OPTIONS = {field.name: field for field in fields(RunOptions)}
RESERVED = [name for name, field in OPTIONS.items() if not field.metadata["shares_name"]]
KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
DEVICE = re.compile(r"cpu|(cuda|mps)(:\d+)?")

_ADVICE = {
    "auto_mix_prec": "Use --precision fp16.",
    "bfloat16_mix_prec": "Use --precision bf16.",
    "jit jit_module_keys compile_module_keys compile_mode compile_using_fullgraph "
    "compile_using_dynamic_shape_tracing": "Use --compile.",
    "data_parallel_backend data_parallel_count distributed_launch": "Use --nproc N, or torchrun.",
    "distributed_backend": "Leave it out: the backend follows from --device.",
    "find_unused_parameters": "Leave it out: unused parameters need no setting.",
    "skip_nonfinite_grads": "Such steps are always skipped; see --nonfinite_patience.",
    "debug_persistently": "Use --debug, which keeps its folder.",
    "profile_training profile_warmup profile_steps": "Use --profile.",
    "remove_vector_weight_decay": "Make the parameter groups in the function given as opt_class.",
    "tqdm_colored_bar tqdm_barcolor": "Leave it out, or use --noprogressbar.",
    "log_config": "Configure Python's logging in the script.",
}
SPEECHBRAIN_ONLY = {
    name: f"'{name}' is a SpeechBrain option that Motet doesn't have. {advice}"
    for names, advice in _ADVICE.items()
    for name in names.split()
}


def options_in(hparams: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in hparams.items() if is_option(name, value)}


def is_option(name: str, value: Any) -> bool:
    """Whether a recipe's key with this value sets a run option."""
    if name not in OPTIONS or name in RESERVED:
        return name in OPTIONS
    try:
        parse_option(name, value, name)
    except InputError:
        return False
    return True


def parse_options(options: RunOptions | Mapping[str, Any] | None) -> RunOptions:
    """Check names, types and ranges. Text is read as it would be on the command line."""
    given = vars(options) if isinstance(options, RunOptions) else options or {}
    for name in given:
        if name not in OPTIONS:
            unknown = f"There is no run option '{name}'.{did_you_mean(name, OPTIONS)}"
            raise InputError(SPEECHBRAIN_ONLY.get(name, unknown))
    return RunOptions(**{name: parse_option(name, value, name) for name, value in given.items()})


def parse_option(name: str, value: Any, label: str) -> Any:
    """`label` is how a message names the option: as a flag, or with its line."""
    field, kind = OPTIONS[name], kind_of(name)
    if field.default is None and (value is None or value in ("null", "None")):
        return None
    if isinstance(kind, tuple):
        if value not in kind:
            hint = did_you_mean(value, kind)
            raise InputError(f"{label} must be one of {', '.join(kind)}, not {value!r}.{hint}")
        return value
    if name == "device":
        if not DEVICE.fullmatch(str(value)):
            raise InputError(f"{label} must be cpu, cuda, cuda:N or mps, not {value!r}.")
        return str(value)
    takes_auto = Literal["auto"] in get_args(field.type)
    if takes_auto and value == "auto":
        return value
    if (converted := _convert(value, kind)) is None:
        raise InputError(f"{label} must be {KINDS[kind]}{' or auto' * takes_auto}, not {value!r}.")
    least = field.metadata["least"]
    if least is not None and converted < least:
        raise InputError(
            f"{label} must be at least {least}, not {value} ({field.metadata['help']})."
        )
    return converted


def kind_of(name: str) -> Any:
    """An option's type, or the tuple of its choices."""
    annotation = OPTIONS[name].type
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return (get_args(annotation) or [annotation])[0]


def near_miss(name: object, names: Iterable[str]) -> str | None:
    """The name that this one misses by a slip of the finger, if there is one."""
    typed = str(name).lower().replace("-", "_")
    for other in sorted(names):
        slips = 0 if len(other) < 4 else 1 if len(other) < 12 else 2
        if other != name and OSA.distance(typed, other) <= slips:
            return other
    return None


def _convert(value: Any, kind: type) -> Any:
    if kind is bool:
        return BOOLEANS.get(str(value).lower())
    if kind is str:
        return os.fspath(value) if isinstance(value, str | os.PathLike) else None
    number = scalar(value) if isinstance(value, str) else value
    if isinstance(number, bool) or not isinstance(number, Real) or math.isnan(number):
        return None
    return kind(number) if kind is float or float(number).is_integer() else None
