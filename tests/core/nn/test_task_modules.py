import math

import pytest
import torch
import torch.nn.functional as F

from motet.core import nn
from motet.core.nn.ecapa import _Tdnn
from motet.utils.errors import InputError
from tests.core.nn.samples import trained_enhancer


def test_a_tdnn_layer_is_a_dilated_convolution():
    layer, x = _Tdnn(4, 5, taps=3, dilation=2, stride=2).eval(), torch.randn(2, 11, 4)
    linear = layer.layers[0]
    kernel = linear.weight.view(5, 3, 4).mT
    expected = F.conv1d(x.mT, kernel, linear.bias, stride=2, padding=2, dilation=2).mT
    torch.testing.assert_close(layer(x), layer.layers[1:](expected))


def test_even_attention_gives_the_mean_and_the_deviation():
    torch.manual_seed(0)
    pooling, x = nn.AttentivePooling(3), torch.randn(1, 50, 3) + 2
    torch.nn.init.zeros_(pooling.scores.weight)
    statistics, _ = pooling(x, torch.tensor([40]))
    expected = torch.cat([x[0, :40].mean(0), x[0, :40].std(0, correction=0)])
    torch.testing.assert_close(statistics[0, 0], expected, atol=1e-3, rtol=0)


def margin_loss(angle):
    output = nn.AngularMargin(3, 2, margin=0.3, scale=4)
    output.weight.data = torch.tensor([[5.0, 0, 0], [0, 0, 0.1]])
    embedding = torch.tensor([[7 * math.cos(angle), 7 * math.sin(angle), 0]], requires_grad=True)
    loss = output.loss(output(embedding), torch.tensor([0]))
    loss.backward()
    assert embedding.grad.isfinite().all()
    return loss.item()


def test_the_margin_widens_the_angle_to_the_right_class():
    assert margin_loss(1.0) == pytest.approx(math.log1p(math.exp(-4 * math.cos(1.3))), rel=1e-5)
    losses = [margin_loss(math.pi * step / 40) for step in range(41)]
    assert losses == sorted(losses)


@pytest.mark.parametrize("samples", [1, 255, 256, 257, 5000])
def test_an_untrained_enhancer_only_halves(samples):
    wav = torch.randn(samples)
    enhanced = nn.run_on_utterance(nn.MaskEnhancer(), wav)
    torch.testing.assert_close(enhanced, wav / 2, atol=1e-5, rtol=0)


def test_the_enhancer_is_blind_to_the_level():
    enhancer, wav = trained_enhancer(), torch.randn(4000)
    loud, quiet = (nn.run_on_utterance(enhancer, gain * wav) / gain for gain in (1, 1e-4))
    torch.testing.assert_close(loud, quiet, atol=1e-3, rtol=0)


def test_si_snr_ignores_scale_offset_and_padding():
    torch.manual_seed(0)
    target, noise = torch.randn(2, 1, 900).double()
    estimate, lengths = target + 0.3 * noise, torch.tensor([800])
    a, b = (x[0, :800] - x[0, :800].mean() for x in (estimate, target))
    wanted = a @ b / (b @ b) * b
    expected = 10 * math.log10(wanted.square().sum() / (a - wanted).square().sum())
    estimate[:, 800:] = torch.nan
    for scale in (1, -50, 1e-5):
        found = nn.si_snr(scale * (estimate + 2), target, lengths)
        assert found.item() == pytest.approx(expected, abs=1e-3)


def test_si_snr_of_silence_has_a_finite_gradient():
    estimates = torch.stack([torch.zeros(99), torch.randn(99)]).requires_grad_()
    nn.si_snr(estimates, torch.zeros(2, 99), torch.tensor([99, 99])).sum().backward()
    assert estimates.grad.isfinite().all()


def test_bad_settings_are_refused():
    with pytest.raises(InputError, match="divides its channels"):
        nn.EcapaTdnn(20, channels=30)
    with pytest.raises(InputError, match=r"frames, 20\]"):
        nn.EcapaTdnn(20, 16)(torch.zeros(1, 5, 30), torch.tensor([5]))
    with pytest.raises(InputError, match="margin from 0"):
        nn.AngularMargin(4, margin=30)
    with pytest.raises(InputError, match="milliseconds"):
        nn.MaskEnhancer(win_length=0.032)
    with pytest.raises(InputError, match="one shape"):
        nn.si_snr(torch.zeros(1, 5), torch.zeros(1, 6), torch.tensor([5]))
