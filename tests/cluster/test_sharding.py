"""Promise 27 for models. The tests of promises 7 to 22 run in this form too: see conftest.py."""

import copy
import shutil
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from motet.core import Muon, Stage
from motet.core.checkpoint import catalog
from motet.core.checkpoint.pretrainer import read_weights
from motet.core.cli import main
from motet.utils.distributed import rank, run_on_main, sharded_weight, sharding, weight_exchange
from motet.utils.distributed.sharded_weight import is_sharded
from tests.cluster import brains
from tests.core.checkpoint import laden
from tests.harness import TOY, Cluster, Fault, note, toy

long = pytest.mark.long
SHARDED = "--parallelism", "sharded"
FIXTURE = Path(__file__).parents[1] / "core/checkpoint/format_1_sharded"


class Deep(brains.Plain):
    """Each utterance takes its own way through the layers, as under LayerDrop or in a search."""

    opt_class = partial(Muon, lr=0.01)

    @staticmethod
    def make_modules():
        layers = nn.ModuleList(nn.Linear(toy.FEATURES, toy.FEATURES) for _ in range(6))
        layers[5].weight = layers[0].weight
        layers[2].requires_grad_(False)
        nn.utils.parametrizations.weight_norm(layers[3])
        layers[4] = torch.jit.script(layers[4])
        return {"layers": layers, "memory": nn.GRU(toy.FEATURES, 2), **brains.Plain.make_modules()}

    def compute_forward(self, batch, stage):
        rows = []
        for id, x in zip(batch.id, batch.x.data, strict=True):
            number = int(id.rpartition("-")[2])
            for turn in range(1 + number % 4):
                layer = self.modules.layers[(number + 2 * turn) % 6]
                x = x + checkpoint(lambda x, layer=layer: layer(x).tanh(), x, use_reentrant=False)
            x = x @ self.modules.layers[1].weight.T
            rows.append(self.modules.net(x).mean() + self.modules.memory(x)[0].mean())
        return torch.stack(rows)

    def compute_objectives(self, predictions, batch, stage):
        penalty = sum(weight.square().sum() for weight in self.modules.net.parameters())
        return super().compute_objectives(predictions, batch, stage) + 0.01 * penalty

    def on_update_end(self):
        self.modules.net[0].weight.data.clamp_(-0.4, 0.4)


def train_deep(**options):
    weight_exchange.UNIT_BYTES = 100
    torch.manual_seed(rank())
    brain = Deep(Deep.make_modules(), Deep.opt_class, run_opts={"ema_decay": 0.5, **options})
    sets = toy.dataset("train", 21), toy.dataset("valid", 7)
    brain.fit(2, *sets, train_loader_kwargs={"batch_size": 5})
    scores = [record["loss"] for record in brain._trainer.progress.history]
    return {
        key: value.detach() for key, value in copy.deepcopy(brain.modules).state_dict().items()
    }, scores


@pytest.mark.parametrize(
    ("nodes", "over"),
    [([3], "job"), pytest.param([2, 2], "node", marks=long), pytest.param([2], "job", marks=long)],
)
def test_ranks_that_use_different_weights_train_and_score_as_one_process(cluster_of, nodes, over):
    [expected] = cluster_of([1]).run(train_deep).results
    work = partial(train_deep, parallelism="sharded", shard_over=over, micro_batch_size=1)
    for found in cluster_of(nodes).run(work).results:
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


class Alternating(brains.Plain):
    """Two updates of one optimizer in each step, which differ in what is frozen."""

    def fit_batch(self, batch):
        for is_thawed in True, False:
            self.modules.net[0].bias.requires_grad_(is_thawed)
            self.update(
                self.compute_objectives(self.compute_forward(batch, Stage.TRAIN), batch, None)
            )


@long
def test_updates_that_differ_only_in_what_is_frozen_are_kept_apart(cluster_of):
    def train_both():
        forms = "replicated", "sharded"
        return [brains.train(Alternating, parallelism=form, micro_batch_size=1) for form in forms]

    for replicated, sharded in cluster_of([2]).run(train_both).results:
        torch.testing.assert_close(sharded, replicated)


def train_wide(*flags):
    class Watched(toy.Toy):
        def compute_objectives(self, predictions, batch, stage):
            note("in a step", brains.matrix_bytes())
            return super().compute_objectives(predictions, batch, stage)

    sharding.BUILT_WHOLE_BYTES = weight_exchange.UNIT_BYTES = 0
    net, spare = "!apply:tests.cluster.brains.wide []", "!new:torch.nn.Linear [3, 3]"
    Path(f"{rank()}.yaml").write_text(f"{toy.RECIPE.read_text()}\nspare: {spare}\n")
    flags = f"{rank()}.yaml", "--modules.net", net, "--epochs", 1, "--lr", 1e-4, *flags
    brain = toy.start(*flags, brain_class=Watched)
    assert not is_sharded(brain.hparams.spare.weight)
    with sharded_weight.fetching_again_in_backward():
        brain.hparams.spare(torch.ones(1, 3, requires_grad=True)).sum().backward()
    return toy.fit(brain), brain.hparams.spare.weight


@long
def test_no_rank_holds_the_whole_model_from_its_building_on(cluster_of):
    whole = 40 * 64 * 64 * 4
    [expected] = cluster_of([1]).run(train_wide).results
    job = cluster_of([4]).run(train_wide, *SHARDED)
    for found in job.results:
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
    assert max(size for [size] in job.notes("built")) < 0.35 * whole
    for steps in job.notes("in a step"):
        assert max(steps) < 3 * 0.3 * whole  # With AdamW's two moments.


def kept_for_backward(precision):
    """How many of the fetched weights are still in memory at the end of the forward pass."""

    class Counting(toy.Toy):
        def compute_objectives(self, predictions, batch, stage):
            note("kept", len(sharded_weight._originals))
            return super().compute_objectives(predictions, batch, stage)

    weight_exchange.UNIT_BYTES = 0
    options = {"parallelism": "sharded", "precision": precision}
    brain = Counting({"net": brains.wide()}, brains.SGD, run_opts=options)
    brain.fit(1, toy.dataset("train", 4), train_loader_kwargs={"batch_size": 4})


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_forward_pass_keeps_no_fetched_weight(cluster_of, precision):
    for [kept] in cluster_of([2]).run(kept_for_backward, precision).succeeded().notes("kept"):
        assert kept <= 42 / 2 + weight_exchange.UNITS_KEPT + 1  # Its own, and the last units.


@long
def test_from_four_sharded_ranks_to_one_to_three_nothing_is_repeated_or_skipped(cluster_of):
    whole, cluster = cluster_of([1]), cluster_of([2, 2], "shared")
    flags = "--ema_decay", 0.5, "--batch_size", 5
    [[expected]] = whole.run(TOY, *flags).succeeded().notes("weights")
    jobs = [
        cluster.run(TOY, *flags, *form, nodes=nodes, faults=[Fault("SIGTERM", point)])
        for nodes, form, point in [
            ([2, 2], SHARDED, "step 3"),
            ([1], (), "step 7"),
            ([3], SHARDED, ""),
        ]
    ]
    steps = [step for job in jobs for of_rank in job.notes("train") for step in of_rank]
    seen = Counter((epoch, id) for epoch, _, ids in steps for id in ids)
    assert seen == Counter((epoch, f"train-{n}") for epoch in (1, 2) for n in range(24))
    for [weights] in jobs[-1].succeeded().notes("weights"):
        torch.testing.assert_close(weights, expected, rtol=1e-4, atol=1e-5)
    ours, theirs = ([record["loss"] for record in laden.scores_on(c)] for c in (cluster, whole))
    assert ours == pytest.approx(theirs, rel=1e-4)


def test_each_rank_writes_its_part_and_a_lost_one_is_named(cluster_of, capsys):
    def files(node):
        return {p: p.read_bytes() for p in cluster.disk(node).glob("run/checkpoints/*/*")}

    cluster = cluster_of([1, 1])
    job = cluster.run(laden.main, *SHARDED, faults=[Fault("SIGTERM", "step 6")])
    assert job.output.count("so losing a node loses it") == 1
    for node in 0, 1:
        parts = {path.name for path in files(node) if catalog.is_part(path.name)}
        assert parts == set(catalog.part_files(node))
    main(["status", str(cluster.disk() / "run")])
    assert capsys.readouterr().out.count("with parts that this disk lacks") == 2
    before, saved = files(0), cluster.snapshot(1)
    cluster.wipe(1)
    cause = cluster.run(laden.main, *SHARDED).stopped()
    assert "part-00001.safetensors, since a lost or absent node held the only copy" in cause
    assert files(0) == before
    cluster.roll_back(1, saved)
    assert laden.resumed_step(cluster.run(laden.main, *SHARDED).succeeded()) == 6


@long
def test_shards_within_each_node_outlast_a_lost_disk(cluster_of):
    flags, cluster, unbroken = (
        (*SHARDED, "--shard_over", "node"),
        cluster_of([2, 2]),
        cluster_of([2, 2]),
    )
    cluster.run(laden.main, *flags, faults=[Fault("SIGTERM", "step 6")]).stopped()
    cluster.wipe(0)
    job = cluster.run(laden.main, *flags)
    assert laden.resumed_step(job) == 6
    assert job.results == unbroken.run(laden.main, *flags).results


def test_the_stored_sharded_checkpoint_resumes_in_either_form(cluster_of):
    """The fixture is `toy.py --ema_decay 0.5` on two sharded ranks, stopped at its sixth step."""
    flags = "--ema_decay", 0.5
    [[expected]] = cluster_of([1]).run(TOY, *flags).succeeded().notes("weights")
    for nodes, form in ([1], ()), ([3], SHARDED):
        shutil.copytree(FIXTURE, (cluster := cluster_of(nodes)).disk() / "run")
        job = cluster.run(TOY, *flags, *form).succeeded()
        assert "at optimizer step 6" in job.output
        torch.testing.assert_close(job.notes("weights")[0][0], expected, rtol=1e-4, atol=1e-5)


@long
def test_weights_are_taken_from_a_sharded_run_and_into_one(cluster_of):
    cluster = cluster_of([1, 1])
    flags = *SHARDED, "--output_folder", "new", "--lr", 0, "--init_from", FIXTURE
    for [weights] in cluster.run(TOY, *flags).succeeded().notes("weights"):
        expected = read_weights(FIXTURE / "checkpoints/ckpt-0001-000001")
        torch.testing.assert_close(weights, expected, rtol=0, atol=0)


def change_on_ranks_with_data():
    class Clipping(toy.Toy):
        def on_fit_batch_end(self, batch, outputs, loss, should_step):
            for layer in self.modules.net[::4]:
                layer.weight.data.clamp_(-0.1, 0.1)

    toy.fit(toy.start(*SHARDED, "--train_size", 7, brain_class=Clipping))


def forget_the_options():
    toy.Toy(toy.start(*SHARDED).modules, brains.SGD)


def use_in_preparation():
    run_on_main(toy.start(*SHARDED).modules.net, [torch.ones(1, toy.FEATURES)])


@pytest.mark.parametrize(
    ("nodes", "script", "words"),
    [
        ([2], partial(toy.main, *SHARDED, "--compile"), "can't be compiled"),
        ([2, 1], partial(toy.main, *SHARDED, "--shard_over", "node"), "but they have 2, 1"),
        ([2], partial(toy.main, "--shard_over", "node"), "needs --parallelism sharded"),
        (
            [2],
            change_on_ranks_with_data,
            "net.4.weight was changed outside self.update, but not on",
        ),
        ([2], forget_the_options, "give the Brain the run_opts"),
        ([2], use_in_preparation, "can't be used in a loader's worker or inside run_on_main"),
    ],
)
def test_what_cant_work_is_refused(tmp_path, nodes, script, words):
    with Cluster(tmp_path, nodes) as cluster:
        assert words in cluster.run(script).stopped()


def use_on_one_rank():
    class Showing(toy.Toy):
        def on_stage_end(self, stage, stage_loss, epoch=None):
            if rank() == 1 and stage is Stage.VALID:
                torch.save(self.modules.state_dict(), "weights.pt")
            return super().on_stage_end(stage, stage_loss, epoch)

    weights = toy.fit(toy.start(*SHARDED, brain_class=Showing))
    torch.testing.assert_close(torch.load("weights.pt"), weights, rtol=0, atol=0)


def test_one_rank_alone_may_read_the_whole_model(cluster_of):
    cluster_of([3]).run(use_on_one_rank).succeeded()
