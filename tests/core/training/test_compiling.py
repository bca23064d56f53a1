"""Promise 28: `--compile` makes few graphs, whose updates equal the eager ones."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters

from motet.core import Brain
from motet.core.data import DynamicItemDataset, read_manifest
from motet.core.nn import Chain, Conformer, ConvEncoder, Fbank, StreamingConformer, run_chain
from motet.core.training.step.compiling import blocks_of
from motet.templates.demo import FOLDER
from tests.core.training.toys import SGD, weights

long = pytest.mark.long
ENCODERS = {
    "conformer": lambda: Conformer(8, 16, 3, 2),
    "streaming": lambda: StreamingConformer(8, 16, 3, 2),
    "convolutions": lambda: ConvEncoder(8, 16, 3),
}


class Encoding(Brain):
    def fit_batch(self, batch):
        self.state.setdefault("shapes", []).append(tuple(batch.x.data.shape))
        encoded, _ = run_chain(self.modules, *batch.x)
        self.update(encoded.float().sin().mean())


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    counters.clear()


@pytest.fixture
def use_backend(monkeypatch):
    """The "eager" one traces graphs as Inductor does, without its minute in a C++ compiler."""
    return lambda name: monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=name))


def train(make, durations, **options):
    data = DynamicItemDataset({str(n): {"duration": each} for n, each in enumerate(durations)})
    data.add_dynamic_item(lambda seconds: torch.randn(int(100 * seconds), 8), "duration", "x")
    torch.manual_seed(0)
    brain = Encoding({"encoder": make()}, SGD, run_opts=options)
    brain.fit(1, data, train_loader_kwargs={"batch_seconds": 4 * max(durations)})
    return brain


def demo_durations():
    return read_manifest(FOLDER / "train.csv")["duration"].to_pylist()[:60]


@pytest.mark.parametrize(
    ("name", "backend"),
    [("conformer", "eager"), *(pytest.param(name, "inductor", marks=long) for name in ENCODERS)],
)
def test_all_layers_and_shapes_share_a_graph_that_trains_alike(name, backend, use_backend, caplog):
    use_backend(backend)
    compiled = train(ENCODERS[name], demo_durations(), compile=True)
    plain = train(ENCODERS[name], demo_durations())
    assert len(set(compiled.state["shapes"])) > 5 and "eagerly" not in caplog.text
    assert counters["stats"]["unique_graphs"] == 1 and not counters["graph_break"]
    torch.testing.assert_close(compiled.modules.state_dict(), plain.modules.state_dict())


@long
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_an_epoch_of_librispeech_makes_two_graphs_at_most(precision, real_data, caplog):
    """The compiler makes one more for a batch of one."""
    manifest = real_data / "manifests/speechbrain_librispeech.json"
    durations = read_manifest(manifest, real_data)["duration"].to_pylist()
    options = {"compile": True, "precision": precision, "micro_batch_seconds": 25}
    shapes = train(ENCODERS["conformer"], durations, **options).state["shapes"]
    assert len(set(shapes)) > 40 and min(shapes)[0] == 1
    assert counters["stats"]["unique_graphs"] == 2 and "eagerly" not in caplog.text


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(8, 8)

    def forward(self, x):
        return x * self.gate(x).sigmoid()


class Fickle(Gated):
    def forward(self, x):
        return self.gate(x) if x.sum() > 0 else -self.gate(x)


class Faulty(Gated):
    def forward(self, x):
        return self.gate(x[..., 1:])


def test_a_users_module_is_compiled_too_or_says_why_not(use_backend, caplog):
    def make():
        return Chain(Gated(), Fickle())

    use_backend("eager")
    compiled = train(make, demo_durations(), compile=True)
    [warning] = [message for message in caplog.messages if "eagerly" in message]
    assert warning.startswith("Fickle can't be compiled") and "branching" in warning
    assert counters["stats"]["unique_graphs"] == 1
    torch.testing.assert_close(
        weights(compiled.modules), weights(train(make, demo_durations()).modules)
    )
    assert "forward" not in vars(copy.deepcopy(compiled.modules).encoder[0])


def test_a_teachers_pass_in_eval_mode_leaves_training_compiled(use_backend, caplog, monkeypatch):
    fit_batch = Encoding.fit_batch

    def with_teacher(self, batch):
        run_chain(self.modules.eval(), *batch.x)
        self.modules.train()
        fit_batch(self, batch)

    use_backend("eager")
    monkeypatch.setattr(Encoding, "fit_batch", with_teacher)
    train(ENCODERS["convolutions"], demo_durations(), compile=True)
    assert counters["stats"]["unique_graphs"] == 1 and "eagerly" not in caplog.text


def test_a_modules_own_fault_is_not_blamed_on_the_compiler(caplog):
    with pytest.raises(RuntimeError, match=r"^mat1 and mat2 shapes"):
        train(Faulty, demo_durations(), compile=True)
    assert "eagerly" not in caplog.text


def test_which_modules_are_blocks():
    conformer, own = ENCODERS["conformer"](), Gated()
    assert blocks_of(Chain(Fbank(), conformer)) == list(conformer.blocks)
    assert blocks_of(nn.Sequential(nn.Linear(8, 8), own)) == [own]
    assert blocks_of(nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))) == []
