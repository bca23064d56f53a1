import copy

import pytest
import torch

from motet.core import Muon


def model():
    torch.manual_seed(0)
    sizes = [(8, 16), (16, 16), (16, 16), (16, 4)]
    return torch.nn.Sequential(*(torch.nn.Linear(*size) for size in sizes))


def train(network, *optimizers, steps=3):
    x = torch.randn(64, 8, generator=torch.Generator().manual_seed(1))
    for _ in range(steps):
        network.zero_grad()
        (network(x) - x[:, :4]).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
    return torch.nn.utils.parameters_to_vector(network.parameters())


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs torch 2.9")
def test_it_steps_as_torchs_muon_and_adamw_do_together():
    ours, theirs, start = model(), model(), train(model(), steps=0)
    weights, biases = zip(*((layer.weight, layer.bias) for layer in theirs), strict=True)
    expected = train(
        theirs,
        torch.optim.Muon(weights, 0.01, weight_decay=0.5, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(biases, 0.01, betas=(0.9, 0.98), weight_decay=0),
    )
    actual = train(ours, Muon(ours.parameters(), 0.01, weight_decay=0.5))
    assert (actual - expected).norm() < 0.1 * (expected - start).norm()


def test_it_resumes_exactly():
    network = model()
    optimizer = Muon(network.parameters())
    train(network, optimizer)
    resumed = copy.deepcopy(network)
    fresh = Muon(resumed.parameters())
    fresh.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert train(resumed, fresh).equal(train(network, optimizer))


def test_frozen_weights_and_zero_gradients_stay_as_they_are():
    network = model()
    network[0].weight.grad = torch.zeros(16, 8)
    Muon(network.parameters(), weight_decay=0).step()
    assert train(network, steps=0).equal(train(model(), steps=0))
