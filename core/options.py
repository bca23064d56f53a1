"""Run options: how a recipe is run, as opposed to what it trains."""

from dataclasses import dataclass, field
from typing import Any, Literal

from motet.core.data.manifests.annotations.options import HELP as SPAN_HELP


def option(
    default: Any,
    help: str,
    *,
    least: float | None = None,
    local: bool = False,
    shares_name: bool = False,
) -> Any:
    """Declare an option. Nodes of one job may differ in those that are `local`.

    Recipes that are older than an option may have a key of its name. With `shares_name`, such a
    key is the recipe's own if its value doesn't suit the option, and so are keys of similar names.
    """
    metadata = {"help": help, "least": least, "local": local, "shares_name": shares_name}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class RunOptions:
    """Each field is a command-line flag, and may stand at the top level of the YAML."""

    device: str | None = option(None, "cpu, cuda, cuda:N or mps; the best by default", local=True)
    precision: Literal["fp32", "bf16", "fp16"] = option("fp32", "arithmetic of training")
    eval_precision: Literal["fp32", "bf16", "fp16"] = option("fp32", "arithmetic of evaluation")
    compile: bool = option(False, "train the model's blocks through torch.compile")
    deterministic: bool = option(False, "use only deterministic kernels, in workers too")

    debug: bool = option(False, "run a few batches and epochs in a folder of their own")
    debug_batches: int = option(2, "batches a stage under --debug", least=1)
    debug_epochs: int = option(2, "epochs under --debug", least=1)
    test_only: bool = option(False, "skip training and evaluate the stored checkpoint")
    noprogressbar: bool = option(False, "show no progress bar", local=True)
    profile: bool = option(False, "write a trace and a table of a few training steps")

    max_grad_norm: float = option(5.0, "clip gradients to this norm; 0 doesn't clip", least=0)
    grad_accumulation_factor: int = option(1, "multiply the training batch", least=1)
    micro_batch_size: int | None = option(None, "most utterances in a pass", least=1, local=True)
    micro_batch_seconds: float | Literal["auto"] | None = option(
        None, "most seconds of audio in a pass, or auto", least=0.001, local=True
    )
    nonfinite_patience: int = option(3, "stop after so many non-finite steps in a row", least=0)
    on_bad_audio: Literal["stop", "skip"] = option("stop", "what unreadable audio does to the run")
    optimizer_step_limit: int | None = option(None, "end training after this many updates", least=1)
    early_stopping_patience: int | None = option(
        None, "end training after this many validations without a better score", least=1
    )

    ckpt_interval_minutes: float = option(15.0, "save this often; 0 doesn't", least=0)
    ckpt_interval_steps: int = option(0, "save every so many updates; 0 doesn't", least=0)
    max_minutes: float | None = option(None, "save and exit with 75 after this long", least=0)
    restart: bool = option(False, "move the folder's run to previous/ and begin again")
    accept_changes: bool = option(False, "resume although the data or the state has changed")
    init_from: str | None = option(
        None, "start from this run's or checkpoint's weights", local=True
    )

    nproc: int | None = option(None, "start this many ranks", least=1, local=True)
    launcher: Literal["torchrun", "ray"] = option("torchrun", "what starts them", local=True)
    peer_timeout: float = option(60.0, "seconds of silence after which a rank is lost", least=1)
    stall_timeout: float = option(600.0, "seconds that one step may take; 0 for any", least=0)

    # New options go last, since programs may pass the others by position.
    encoding: str | None = option(
        None, "of text files that aren't UTF-8; detected by default", shares_name=True
    )
    valid_interval_steps: int = option(
        0, "also validate every so many updates; 0 doesn't", least=0, shares_name=True
    )
    log_interval_steps: int = option(
        1, "write every so many updates to steps.jsonl; 0 doesn't", least=0, shares_name=True
    )
    ema_decay: float | None = option(
        None, "validate, test and export a moving average of the weights", least=0, shares_name=True
    )
    spans_from: str | None = option(None, SPAN_HELP["spans_from"], shares_name=True)
    tiers: str | None = option(None, SPAN_HELP["tiers"], shares_name=True)
    join_seconds: float | None = option(None, SPAN_HELP["join_seconds"], least=0, shares_name=True)
    parallelism: Literal["replicated", "sharded"] = option(
        "replicated", "whether each rank holds the whole model or a part", shares_name=True
    )
    shard_over: Literal["job", "node"] = option(
        "job", "the ranks that share one copy of a sharded model", shares_name=True
    )
    checkpoint_mirror: str | None = option(
        None, "an s3:// or gs:// URL that gets a copy of each checkpoint", shares_name=True
    )
    run_ahead: bool = option(
        False, "begin a step before the GPU has finished the last one", shares_name=True
    )
