"""Brains of several kinds, which must train alike on any number of ranks."""

import gc
from functools import partial

import torch
from torch import nn

from motet.core import Stage
from motet.core.nn import Conformer, Fbank, mean_over_time
from motet.utils.distributed import rank
from tests.harness import note, toy
from tests.harness.inside import form_under_test

SGD = partial(torch.optim.SGD, lr=0.05, momentum=0.9, weight_decay=0.01)


class Plain(toy.Toy):
    @staticmethod
    def make_modules():
        return {"net": toy.network(8, 0, False)}


class Weighted(Plain):
    """Its loss is a mean over some frames, of which a share may have none."""

    def compute_forward(self, batch, stage):
        return self.modules.net(batch.x.data)[..., 0]

    def compute_objectives(self, predictions, batch, stage):
        self.counted = batch.x.data[..., 0] > 0.5
        self.error.append(0)
        return (predictions - batch.y[:, None])[self.counted].square().mean()

    def loss_weight(self, batch):
        return self.counted.sum()


class Branching(Plain):
    """Some parameters serve few utterances and one serves none. One is of another type."""

    @staticmethod
    def make_modules():
        heads = {name: nn.Linear(toy.FEATURES, 1) for name in ("rare", "unused")}
        return {"wide": nn.Linear(toy.FEATURES, 1).double(), **heads, **Plain.make_modules()}

    def compute_forward(self, batch, stage):
        x = batch.x.data[:, 0]
        result = super().compute_forward(batch, stage) + self.modules.wide(x.double())[:, 0].float()
        is_rare = torch.tensor([id.endswith("7") for id in batch.id], device=self.device)
        return result + is_rare * self.modules.rare(x)[:, 0] if is_rare.any() else result


class Adversarial(Plain):
    """Two optimizers and a fit_batch of its own, which keeps state that decides what it does."""

    opt_class = {"net": SGD, "critic": SGD}

    @staticmethod
    def make_modules():
        return {**Plain.make_modules(), "critic": nn.Linear(1, 1)}

    def fit_batch(self, batch):
        fake, critic = self.compute_forward(batch, Stage.TRAIN)[:, None], self.modules.critic
        real = batch.y.float()[:, None]
        self.update((critic(fake.detach()).square() + (1 - critic(real)).square()).mean(), "critic")
        self.state["turns"] = self.state.get("turns", 0) + 1
        if self.state["turns"] % 3:
            self.update((1 - critic(fake)).square().mean(), "net")
        self.error.append(0)


class Acoustic(Plain):
    """Our own modules, on signals whose padding changes with their company."""

    @staticmethod
    def make_modules():
        encoder = Conformer(input_size=8, d_model=8, num_layers=1, num_heads=2, dropout=0.0)
        return {"features": Fbank(16000, n_mels=8), "encoder": encoder, "output": nn.Linear(8, 1)}

    def compute_forward(self, batch, stage):
        encoded = self.modules.encoder(*self.modules.features(*batch.sig))
        return self.modules.output(mean_over_time(*encoded))[:, 0, 0]


def dataset(split, size):
    data = toy.dataset(split, size)
    data.add_dynamic_item(
        lambda duration: torch.randn(int(2000 * duration)), takes="duration", provides="sig"
    )
    data.set_output_keys(["id", "x", "y", "sig"])
    return data


def train(kind, batch_size=5, **options):
    # Ranks that begin with other weights must take rank 0's.
    torch.manual_seed(rank())
    brain = kind(
        kind.make_modules(), getattr(kind, "opt_class", SGD), run_opts=form_under_test() | options
    )
    # The last batch holds one utterance, so that some ranks have no share.
    brain.fit(2, dataset("train", 21), train_loader_kwargs={"batch_size": batch_size})
    return dict(brain.modules.state_dict()), brain.state, brain.optimizer_step


def matrix_bytes():
    """Of all the process's tensors that are as large as a layer, each counted once."""
    tensors = (each for each in gc.get_objects() if issubclass(type(each), torch.Tensor))
    sizes = {(memory := t.untyped_storage()).data_ptr(): memory.nbytes() for t in tensors}
    return sum(size for size in sizes.values() if size >= 64 * 64 * 2)


def wide():
    layers = nn.Sequential(nn.Linear(toy.FEATURES, 64), *(nn.Linear(64, 64) for _ in range(40)))
    layers.apply(lambda layer: nn.init.eye_(layer.weight) if hasattr(layer, "weight") else None)
    note("built", matrix_bytes())
    return layers.append(nn.Linear(64, 1))
