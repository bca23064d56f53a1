"""A run begun with `motet run NAME` resumes with the same command after the defaults change."""

import json
import shutil
from contextlib import ExitStack

import pytest

from motet.core.runs.contents import SHIPPED_RECIPE
from tests.harness import Cluster

SCRIPT = """
from motet.core import start_experiment
from tests.core.checkpoint.small import Small, fit, layers

hparams, options = start_experiment()
modules = layers(hparams["width"])
brain = Small(modules, hparams["opt_class"], hparams, options, hparams["checkpointer"])
fit(brain, hparams["epochs"] or {epochs})
"""
RECIPE = """
seed: {seed}
output_folder: !ref results/<seed>
width: {width}
epochs: null
opt_class: !name:torch.optim.SGD {{lr: {lr}}}
checkpointer: !new:motet.core.Checkpointer [!ref <output_folder>/checkpoints]
"""


class Installation:
    def __init__(self, cluster):
        self.cluster, self.folder = cluster, cluster.folder / "motet/templates/line"
        self.folder.mkdir(parents=True)
        self.install(seed=1, width=3, lr=0.1, epochs=2)

    def install(self, added="", **defaults):
        (self.folder / "train.py").write_text(SCRIPT.format(**defaults))
        (self.folder / "train.yaml").write_text(RECIPE.format(**defaults) + added)

    def start(self, *flags):
        yaml = self.folder / "train.yaml"
        environment = {SHIPPED_RECIPE: str(yaml)}
        return self.cluster.run(self.folder / "train.py", yaml, *flags, env=environment)

    def read(self, name, seed=1):
        return (self.cluster.disk() / f"results/{seed}" / name).read_text()


@pytest.fixture
def install(tmp_path):
    with ExitStack() as stack:
        yield lambda name, nodes=(1,): Installation(
            stack.enter_context(Cluster(tmp_path / name, nodes, mounts=False))
        )


@pytest.mark.parametrize(("seed", "is_of_0_1_0"), [(1, True), (2, False)])
def test_a_run_ends_as_it_would_have_with_its_first_defaults(install, seed, is_of_0_1_0):
    unbroken, motet = install("unbroken"), install("upgraded")
    unbroken.start().succeeded()
    assert motet.start("--max_minutes", 0).codes == [75]
    if is_of_0_1_0:
        environment = json.loads(motet.read("env.json"))
        del environment["defaults"]
        (motet.cluster.disk() / "results/1/env.json").write_text(json.dumps(environment))
    motet.install("max_grad_norm: 0.01\nlanguage: null\n", seed=seed, width=5, lr=0.5, epochs=3)
    job = motet.start("--max_minutes", 0)
    assert job.codes == [75] and "keeps the recipe's earlier defaults" in job.output
    motet.install("max_grad_norm: 0.01\nlanguage: null\n", seed=1, width=5, lr=0.5, epochs=3)
    motet.start("--language", "en").succeeded()
    assert motet.read("metrics.jsonl") == unbroken.read("metrics.jsonl")


@pytest.mark.long
def test_flags_are_no_defaults_and_a_restart_takes_the_new_ones(install):
    motet = install("job", nodes=(1, 1))
    motet.start("--epochs", 1).succeeded()
    motet.install(seed=1, width=5, lr=0.5, epochs=2)
    shutil.rmtree(motet.cluster.disk(0) / "results")
    motet.start().succeeded()
    assert json.loads(motet.read("status.json"))["epoch"] == 2
    assert "width: 3" in motet.read("hyperparams.yaml")
    motet.start("--restart").succeeded()
    assert "width: 5" in motet.read("hyperparams.yaml")
