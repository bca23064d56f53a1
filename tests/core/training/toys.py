"""A regression small enough to check against a hand-written loop."""

from functools import partial

import torch
from torch import nn

from motet.core import Brain

SGD = partial(torch.optim.SGD, lr=0.1)


def points(count=12):
    x = torch.randn(count, 3, generator=torch.Generator().manual_seed(0))
    return [{"id": f"p{i}", "x": row, "y": row.sum() + 1} for i, row in enumerate(x)]


def network():
    torch.manual_seed(0)
    return {"first": nn.Linear(3, 4), "second": nn.Linear(4, 1)}


def predict(modules, x):
    return modules["second"](modules["first"](x).tanh())[:, 0]


def weights(modules):
    return torch.cat([p.detach().flatten() for m in modules.values() for p in m.parameters()])


class Regression(Brain):
    def compute_forward(self, batch, stage):
        return predict(self.modules, batch.x.data)

    def compute_objectives(self, predictions, batch, stage):
        return (predictions - batch.y).square().mean()


def fitted(
    kind=Regression, epochs=1, batch_size=4, valid=None, opt_class=SGD, hparams=None, **options
):
    brain = kind(network(), opt_class, hparams, options)
    loader = {"batch_size": batch_size}
    brain.fit(epochs, points(), valid, train_loader_kwargs=loader, valid_loader_kwargs=loader)
    return brain
