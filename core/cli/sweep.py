"""`motet sweep`."""

import argparse
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from motet.core.checkpoint.catalog import goal_of
from motet.core.cli import catalog
from motet.core.cli.compare import comparison
from motet.core.cli.terminal import printable, warn
from motet.core.options import RunOptions
from motet.core.runs.contents import SHIPPED_RECIPE
from motet.core.sweep.command import Command
from motet.core.sweep.folder import SweepFolder, opened
from motet.core.sweep.on_ray import RayPool
from motet.core.sweep.processes import LocalPool, Pool
from motet.core.sweep.ranking import best_first, cost_text
from motet.core.sweep.scheduler import Scheduler
from motet.core.sweep.search import GridSearch, OptunaSearch, Search
from motet.core.sweep.space import examples_of, read_space, settings_text
from motet.utils.ending import EXIT_CODES
from motet.utils.errors import InputError, JobError
from motet.utils.launch import kubeflow
from motet.utils.launch.on_ray import ray_connection

EPILOG = """Other flags go to every trial, as in `motet run`, and so does all that follows `--`.
--nproc N gives each trial N ranks, --launcher ray runs the trials on Ray, and --max_minutes limits
the whole sweep. The same command resumes a sweep."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "motet sweep NAME [YAML] --vary KEY=VALUES ... [options] [--KEY VALUE ...]"
    parser.epilog = EPILOG
    parser.set_defaults(other_flags=[])
    add = parser.add_argument
    add("name", metavar="NAME", help="what `motet run` takes, or a training script")
    add(
        "--vary",
        metavar="KEY=VALUES",
        nargs="+",
        action="extend",
        required=True,
        help="a list such as lr=0.001,0.003; with --trials also a range, LOW:HIGH or LOW:HIGH:log",
    )
    add("--trials", metavar="N", type=int, help="let Optuna choose N trials, in place of the grid")
    add(
        "--prune",
        metavar="N",
        nargs="?",
        type=int,
        const=3,
        help="stop trials that are behind the median, from their Nth validation on (3)",
    )
    add("--parallel", metavar="N", type=int, help="trials at once; one for each GPU, or else core")
    goal = parser.add_mutually_exclusive_group().add_argument
    goal("--minimize", metavar="SCORE", help="rank by this validation score, not the recipe's own")
    goal("--maximize", metavar="SCORE", help="the same, where higher is better")
    add(
        "--output_folder",
        metavar="FOLDER",
        type=Path,
        default=Path("results/sweep"),
        help="gets a folder for each trial (results/sweep)",
    )


def run(args: argparse.Namespace) -> int:
    for name in ("trials", "prune", "parallel"):
        if (count := getattr(args, name)) is not None and count < 1:
            raise InputError(f"--{name} is a count, from 1.")
    path, command = args.output_folder.expanduser(), _command(args.name, args.other_flags)
    space = command.fitted(read_space(args.vary))
    recipe, options = command.read(examples_of(space)[0] | {"output_folder": path})
    seed = recipe.get("seed") if "seed" not in space else None
    search: Search = (
        OptunaSearch(space, args.trials, seed if isinstance(seed, int) else 0)
        if args.trials
        else GridSearch(space)
    )
    command.check(space, path)
    with (
        _progress_shown(),
        _pool(options, args.parallel, search.size) as pool,
        opened(path, command, space) as folder,
    ):
        goal = goal_of(args.minimize, args.maximize)
        scheduler = Scheduler(folder, space, search, pool, options, goal, args.prune)
        if not scheduler.run():
            warn(f"The sweep in {path} has not ended. The same command resumes it.")
            return EXIT_CODES["preempted"]
        _conclude(folder, scheduler)
    return 0


def _command(name: str, flags: list[str]) -> Command:
    flags = [flag for flag in flags if flag != "--"]
    names_yaml = flags and flags[0].endswith((".yaml", ".yml")) and not flags[0].startswith("-")
    yaml = flags.pop(0) if names_yaml else None
    if not name.endswith(".py"):
        entry = catalog.find(name, yaml)
        if entry.is_shipped:  # Its trials then resume with the defaults that they began with.
            os.environ[SHIPPED_RECIPE] = str(entry.yaml.absolute())
        return Command(entry.script, entry.yaml, flags)
    if not Path(name).is_file():
        raise InputError(f"There is no script {name}.")
    if yaml and Path(yaml).is_file():
        return Command(Path(name), Path(yaml), flags)
    return Command(Path(name), catalog.find(str(Path(name).parent), yaml).yaml, flags)


@contextmanager
def _pool(options: RunOptions, parallel: int | None, trials: int) -> Iterator[Pool]:
    from motet.utils.distributed.place import read_place  # Its package imports torch.

    if not hasattr(os, "fork"):
        raise InputError("A sweep stops its trials with signals, which Windows lacks. Use WSL.")
    is_one_of_several_pods = kubeflow.is_in_pod() and kubeflow.torchrun_flags() is not None
    if is_one_of_several_pods or ((place := read_place()) and place.world_size > 1):
        raise InputError("Start a sweep once, not on every rank. --nproc N gives each trial N.")
    if options.launcher == "ray":
        with ray_connection() as ray:
            yield RayPool(ray, options, parallel, trials)
    else:
        yield LocalPool(options, parallel, trials)


@contextmanager
def _progress_shown() -> Iterator[None]:
    logger, handler = logging.getLogger("motet.core.sweep"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _conclude(folder: SweepFolder, scheduler: Scheduler) -> None:
    """Print the table, and name the best trial there and in sweep.json."""
    goal = scheduler.goal
    trials = best_first(folder.trials, goal) if goal else folder.trials
    print(comparison([trial.run for trial in trials]))
    for trial in scheduler.failures:
        warn(f"{trial.folder} failed, with {settings_text(trial.settings)}.")
    if not any(trial.state == "finished" for trial in trials):
        raise JobError(f"No trial finished. {trials[0].name}: {trials[0].cause}")
    if goal is None:
        raise JobError("No checkpoint tells which score ranks. Pass --minimize or --maximize.")
    best = trials[0]
    cost = best.cost(goal)
    if cost == float("inf"):
        raise JobError(f"No trial that finished has a finite validation {goal.key}.")
    folder.save({"trial": best.name, "key": goal.key, "value": goal.sign * cost})
    score = f"{best.run.ranking_stage} {goal.key} {cost_text(cost, goal)}"
    verdict = f"The best trial is {best.folder}, with {score}:"
    print(printable(f"\n{verdict} {settings_text(best.settings)}"))
