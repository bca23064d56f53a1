"""SpeechBrain's stages, counters, metrics, schedulers and statistics in a Brain."""

import pytest
import torch

from motet.core import Checkpointer, PortedBrain, Stage
from motet.core.porting.state import MergedStats
from motet.utils.errors import InputError
from tests.core.training.toys import SGD, Regression, fitted, network, points, predict, weights

sb = pytest.importorskip("speechbrain")
from speechbrain.nnet import schedulers  # noqa: E402
from speechbrain.processing.features import InputNormalization  # noqa: E402
from speechbrain.utils import Accuracy, epoch_loop, metric_stats  # noqa: E402


def test_stages_equal_speechbrains():
    for ours in Stage:
        assert [theirs.name for theirs in sb.Stage if theirs == ours] == [ours.name]
        assert [theirs.name for theirs in sb.Stage if not ours != theirs] == [ours.name]  # noqa: SIM202
        assert {theirs: theirs.name for theirs in sb.Stage}[ours] == ours.name
    assert Stage.TRAIN not in (Stage.VALID, "train", "TRAIN", None)


def test_its_epoch_counter_counts_along():
    counter, seen = epoch_loop.EpochCounter(3), []

    class Watching(Regression):
        def on_stage_start(self, stage, epoch=None):
            seen.append(counter.current)

    fitted(Watching, counter)
    assert seen == [1, 2, 3]
    with pytest.raises(InputError, match="early_stopping_patience"):
        fitted(epochs=epoch_loop.EpochCounterWithStopper(3, 1, 0, "min"))


SCORES, LABELS = torch.tensor([0.9, 0.2, 0.6, 0.7]), torch.tensor([1, 0, 1, 0])
IDS, SAID, HEARD = list("abcd"), [["x"], ["y"], ["x", "y"], ["z"]], [["x"], ["z"], ["x"], ["z"]]


@pytest.mark.parametrize(
    ("make", "columns"),
    [
        (lambda: metric_stats.MetricStats(torch.square), (IDS, SCORES)),
        (metric_stats.ErrorRateStats, (IDS, HEARD, SAID)),
        (metric_stats.BinaryMetricStats, (IDS, SCORES, LABELS)),
        (metric_stats.ClassificationStats, (IDS, list("xyyx"), list("xyxx"))),
        (Accuracy.AccuracyStats, (torch.eye(4)[:, None], LABELS[:, None], torch.ones(4))),
    ],
)
def test_its_metrics_merge(make, columns):
    whole, first, second = make(), make(), make()
    whole.append(*columns)
    first.append(*(column[:1] for column in columns))
    second.append(*(column[1:] for column in columns))
    MergedStats.of(first).merge(MergedStats.of(second).state_dict())
    assert str(first.summarize()) == str(whole.summarize())


def test_a_metric_that_cant_merge_is_refused():
    with pytest.raises(InputError, match="can't be merged"):
        fitted(hparams={"scores": metric_stats.MultiMetricStats(dict)})


class Annealed(PortedBrain):
    def compute_forward(self, batch, stage):
        x, lengths = batch.x
        assert lengths.is_floating_point()
        return predict(self.modules, self.modules.norm(x[..., None], lengths)[..., 0])

    def compute_objectives(self, predictions, batch, stage):
        return (predictions - batch.y.float()).square().mean()

    def on_fit_batch_end(self, batch, outputs, loss, should_step):
        self.hparams.noam(self.optimizer)


def test_schedulers_and_statistics_resume_to_the_bit(tmp_path, caplog):
    def train(folder, epochs):
        hparams = {"noam": schedulers.NoamScheduler(0.1, 4)}
        modules = {**network(), "norm": InputNormalization()}
        brain = Annealed(modules, SGD, hparams, checkpointer=Checkpointer(tmp_path / folder))
        rows = [row | {"y": float(row["y"])} for row in points()]
        brain.fit(epochs, rows, train_loader_kwargs={"batch_size": 4})
        return brain

    unbroken, _, resumed = train("a", 3), train("b", 1), train("b", 3)
    assert torch.equal(weights(resumed.modules), weights(unbroken.modules))
    assert (resumed.hparams.noam.n_steps, resumed.modules.norm.count) == (
        9,
        unbroken.modules.norm.count,
    )
    assert "no checkpoint holds" not in caplog.text


def test_a_checkpointer_makes_its_folder(tmp_path):
    Checkpointer(tmp_path / "run/save")
    assert (tmp_path / "run/save").is_dir()
