"""The first call of a training script."""

import logging
import platform
import socket
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from motet.core.agreement import comparable_settings, require_same
from motet.core.checkpoint.mirror import Mirror
from motet.core.config import Recipe
from motet.core.config.command_line import read_command_line
from motet.core.config.recipe import read_document
from motet.core.data.manifests.annotations.options import span_options, spans_by_default
from motet.core.options import RunOptions
from motet.core.porting.review import listing_edits, warn_before_brain
from motet.core.runs.contents import (
    STATUS,
    has_checkpoints,
    has_progress,
    read_environment,
    read_object,
)
from motet.core.runs.defaults import Defaults, is_shipped, stored_defaults, with_new_keys
from motet.core.runs.folder import RunFolder
from motet.core.runs.launchers import Launchers
from motet.core.training.step.sharded import is_sharding
from motet.utils import launch
from motet.utils.distributed import run_once_per_job
from motet.utils.distributed.devices import choose_device, warn_of_hidden_gpus
from motet.utils.distributed.job import Job, join
from motet.utils.distributed.sharding import sharding_while_building, weight_exchange
from motet.utils.encoding import default_encoding
from motet.utils.ending import ending
from motet.utils.errors import InputError
from motet.utils.files import PathLike
from motet.utils.logs import log_to_console
from motet.utils.seeds import seed_host, use_deterministic_kernels
from motet.utils.signals import signals
from motet.utils.stores.requests import url_of
from motet.utils.tuning import tune_process

logger = logging.getLogger(__name__)

LIBRARIES = ("motet", "torch", "torchaudio", "hyperpyyaml", "sentencepiece", "numpy", "pyarrow")
TRAINING_LIMITS = ("optimizer_step_limit", "early_stopping_patience")
READS_SPANS = "reads_spans"
_until_exit = ExitStack()
_until_next_start = ExitStack()


def start_experiment(
    argv: Sequence[str] | None = None, *, default_recipe: PathLike | None = None
) -> tuple[dict[str, Any], RunOptions]:
    """Read the command line, join the job, seed, lock the output folder and build the YAML.

    Returns the YAML's objects, with the recipe itself under "recipe", and the run options.
    `default_recipe` is the YAML for a command line that names none.
    """
    ending.install()
    arguments = list(sys.argv[1:] if argv is None else argv)
    with listing_edits(arguments=[*arguments, default_recipe]):
        return _start(arguments, Path(default_recipe) if default_recipe else None)


def _start(arguments: list[str], default_recipe: Path | None) -> tuple[dict[str, Any], RunOptions]:
    recipe, options = read_command_line(arguments, default_recipe)
    recipe.check()
    if (code := launch.run_script(options.launcher, options.nproc, options.device)) is not None:
        sys.exit(code)

    tune_process()
    job = join(options.device, options.peer_timeout)
    _until_exit.enter_context(signals.listening())
    log_to_console()
    launchers = Launchers(job, _output_folder(recipe) / ("debug" if options.debug else ""))
    restart = (options.restart or options.debug) and launchers.allow_restart()
    defaults = None
    if job.agree("finding the recipe", is_shipped(recipe.path))[0]:
        defaults = _defaults_for(job, recipe, arguments, begins_anew=restart or options.debug)
        current = recipe
        recipe, options = read_command_line(arguments, recipe.path, defaults.document)
        if has_progress(path := _output_folder(current)) and _output_folder(recipe) != path:
            recipe = recipe.with_overrides({"output_folder": str(path)})  # It was moved here.
        if kept := _changed_keys(recipe.settings, current.settings):
            logger.info("The run keeps the recipe's earlier defaults for %s.", ", ".join(kept))
    _until_exit.enter_context(default_encoding(options.encoding))
    device = choose_device(options.device, job.place)
    warn_of_hidden_gpus(device, job.place, job.places)
    if options.deterministic:
        use_deterministic_kernels()

    if options.debug:
        recipe = recipe.with_overrides({"output_folder": str(_output_folder(recipe) / "debug")})
    require_same(job, "settings", comparable_settings(recipe.settings, options))
    options = replace(options, restart=restart)
    if job.agree("starting", _only_tests_other_data(recipe, options))[0]:
        logger.info("The run has finished and only test_data is new, so this is --test_only.")
        options = replace(options, test_only=True)
    [is_uncut] = job.agree("starting", not restart and _predates_spans(_output_folder(recipe)))
    spans = span_options(options.spans_from, options.tiers, options.join_seconds)
    _until_next_start.close()
    _until_next_start.enter_context(spans)
    _until_next_start.enter_context(spans_by_default(not is_uncut))
    folder = RunFolder(_output_folder(recipe), options.restart, options.test_only, recipe.path)
    if options.checkpoint_mirror and restart and not options.debug:
        # Now, since a job that is preempted before it trains comes back without --restart.
        run_once_per_job(Mirror(options.checkpoint_mirror).forget_runs_within)
    launchers.record(folder.disks, begins_anew=restart)
    logger.info("Running %s in %s.", recipe.path, folder.path)
    warn_before_brain([recipe.path])

    seed = _seed(recipe)
    seed_host(seed, "building")
    torch.manual_seed(seed % 2**63)
    with ExitStack() as building:
        if is_sharding(job, options):
            exchange = weight_exchange(job, options.shard_over)
            building.enter_context(sharding_while_building(exchange))
        hparams = {"recipe": recipe, **recipe.build()}
    environment = _environment(recipe, options, job, device) | {READS_SPANS: not is_uncut}
    if defaults:
        if defaults.epochs and hparams.get("epochs") is None:
            hparams["epochs"] = defaults.epochs
        environment["defaults"] = defaults.document.text
    folder.record_settings(recipe.text, environment)
    return hparams, options


def _defaults_for(job: Job, recipe: Recipe, arguments: list[str], begins_anew: bool) -> Defaults:
    """The shipped YAML, as it was when the run began. Any node may hold the only record of that."""
    current = read_document(recipe.path)
    own = None if begins_anew else stored_defaults(_output_folder(recipe), recipe.path, arguments)
    if stored := next(filter(None, job.gather("reading the run's defaults", own)), None):
        return Defaults(with_new_keys(stored.document, current, arguments), stored.epochs)
    return Defaults(current)


def _only_tests_other_data(recipe: Recipe, options: RunOptions) -> bool:
    """Whether this start of a finished run differs from the last in `test_data` alone."""
    folder = _output_folder(recipe)
    is_finished = read_object(folder / STATUS).get("state") == "finished"
    if options.test_only or not (is_finished and has_checkpoints(folder)):
        return False
    earlier = read_environment(folder)
    limits = {key: earlier.get("options", {}).get(key) for key in TRAINING_LIMITS}
    changed = _changed_keys(earlier.get("settings", {}), recipe.settings)
    return (
        {key.partition(".")[0] for key in changed} == {"test_data"}
        and limits.items() <= asdict(options).items()
        and not options.restart
    )


def _predates_spans(folder: Path) -> bool:
    """Whether the run was begun by a release that ignored the annotations in a folder of audio."""
    environment = read_environment(folder)
    return bool(environment) and has_progress(folder) and not environment.get(READS_SPANS)


def _changed_keys(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [key for key in before | now if before.get(key) != now.get(key)]


def _output_folder(recipe: Recipe) -> Path:
    folder = recipe.get("output_folder")
    if folder is None or folder == "":
        raise InputError(f"{recipe.path} has no output_folder. Add one, or pass --output_folder.")
    if url_of(str(folder)):
        raise InputError(
            f"output_folder must be on a disk, unlike {folder}. To keep the checkpoints there too, "
            "pass --checkpoint_mirror."
        )
    return Path(str(folder))


def _seed(recipe: Recipe) -> int:
    seed = recipe.get("seed", 0)
    if not isinstance(seed, int):
        raise InputError(f"{recipe.path}: seed must be a whole number, not {seed!r}.")
    return seed


def _environment(
    recipe: Recipe, options: RunOptions, job: Job, device: torch.device
) -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return {
        "command": sys.argv,
        "versions": versions,
        "host": socket.gethostname(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "world_size": job.size,
        "nodes": len({place.node for place in job.places}),
        "threads": torch.get_num_threads(),
        "settings": recipe.settings,
        "options": asdict(options),
    }
