import copy

import pytest
import torch
import torchaudio

from motet.core import nn
from motet.core.nn import layers
from motet.core.nn.conformer import _rotate, _rotation
from motet.utils.errors import InputError
from motet.utils.internals import has_onednn_linear
from tests.core.nn.samples import FEATURES, MODULES, TASK_MODULES, WAVES

ALL_MODULES = MODULES | TASK_MODULES
each_module = pytest.mark.parametrize(("make", "shape"), ALL_MODULES.values(), ids=ALL_MODULES)


def batch_of(shape):
    torch.manual_seed(0)
    lengths = torch.tensor([37, 32, 9, 1]) * (1 if shape else 61)
    return torch.randn(4, int(lengths[0]), *shape), lengths


@each_module
@pytest.mark.parametrize("training", [False, True])
def test_padding_changes_nothing(make, shape, training):
    x, lengths = batch_of(shape)
    module = make()
    module.train(training and not isinstance(module, nn.GlobalNorm))
    padded = torch.where(nn.length_mask(x, lengths), x, torch.nan)
    together, new_lengths = module(padded, lengths)
    assert new_lengths.dtype == torch.int64
    assert new_lengths[0] == together.shape[1]
    for row, length in enumerate(new_lengths):
        alone = nn.run_on_utterance(module, x[row, : lengths[row]])
        torch.testing.assert_close(together[row, :length], alone, atol=1e-4, rtol=1e-4)
        assert not together[row, length:].any()


@each_module
def test_wrong_lengths_are_refused(make, shape):
    x, lengths = batch_of(shape)
    with pytest.raises(InputError, match="whole numbers"):
        make()(x, lengths / lengths.max())
    with pytest.raises(InputError, match=f"the tensor has {x.shape[1]} steps"):
        make()(x, lengths + 1)
    with pytest.raises(InputError, match="one length for each"):
        make()(x, lengths[:2])


@each_module
def test_silence_and_empty_utterances_stay_finite_under_autocast(make, shape):
    x, lengths = batch_of(shape)
    x[0], lengths[1] = 0, 0
    with torch.autocast("cpu", torch.bfloat16):
        assert make()(x, lengths)[0].isfinite().all()


@pytest.mark.parametrize(("make", "shape"), MODULES.values(), ids=MODULES)
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_gpu_agrees_and_never_makes_the_host_wait(make, shape):
    x, lengths = batch_of(shape)
    module = make()
    on_gpu, inputs = copy.deepcopy(module).cuda(), (x.cuda(), lengths.cuda())
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = on_gpu(*inputs)[0]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(result.cpu(), module(x, lengths)[0], atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("name", ["conformer", "streaming", "convolutions by 4"])
@pytest.mark.parametrize("bf16", [False, True])
def test_every_weight_gets_a_finite_gradient_whatever_the_padding_holds(name, bf16):
    encoder, (x, lengths) = MODULES[name][0](), batch_of(FEATURES)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        y, _ = encoder(torch.where(nn.length_mask(x, lengths), x, torch.nan), lengths)
    y.backward(torch.randn_like(y))
    assert all(p.grad.isfinite().all() and p.grad.any() for p in encoder.parameters())


def test_fbank_is_torchaudios_log_mel_spectrogram():
    wav = torch.randn(5000, generator=torch.Generator().manual_seed(0))
    reference = torchaudio.transforms.MelSpectrogram(
        16000, 512, 400, 160, n_mels=40, pad_mode="constant"
    )
    ours = nn.run_on_utterance(nn.Fbank(16000, 40, normalize=False), wav)
    torch.testing.assert_close(ours, reference(wav).T.log(), atol=1e-3, rtol=0)


def test_fbank_ignores_the_level_and_stores_nothing():
    fbank, wav = nn.Fbank(), batch_of(WAVES)[0][0]
    loud, quiet = (nn.run_on_utterance(fbank, wav * gain) for gain in (1, 1e-3))
    torch.testing.assert_close(loud, quiet, atol=1e-3, rtol=0)
    assert loud.mean(0).abs().max() < 1e-4
    assert loud.square().mean() == pytest.approx(1, abs=1e-3)
    assert not fbank.state_dict()


def test_global_norm_pools_the_frames_seen_in_training_until_it_is_full():
    norm, (x, lengths) = nn.GlobalNorm(20, max_frames=100), batch_of(FEATURES)
    norm(x, lengths)
    norm.eval()(x + 100, lengths)
    norm.train()(3 * x + 2, lengths)
    norm(x + 100, lengths)
    frames = torch.cat([row[:length] for row, length in zip(x, lengths, strict=True)])
    seen, state = torch.cat([frames, 3 * frames + 2]), norm.state_dict()
    torch.testing.assert_close(state["mean"], seen.mean(0))
    torch.testing.assert_close(state["variance"], seen.var(0, correction=0))


def test_encoders_say_what_is_wrong_with_their_settings():
    with pytest.raises(InputError, match="input_size is 40"):
        nn.Conformer(40, 16, 1, 2)(*batch_of(FEATURES))
    with pytest.raises(InputError, match="multiple of num_heads"):
        nn.Conformer(40, 10, 1, 4)
    with pytest.raises(InputError, match="odd"):
        nn.ConvEncoder(40, kernel_size=4)


def test_attention_scores_depend_on_distance_alone():
    query, key = (_rotate(v.expand(9, 1, 8), _rotation(9, 8, "cpu")) for v in torch.randn(2, 8))
    scores = query[:, 0] @ key[:, 0].T
    torch.testing.assert_close(scores[1:, 1:], scores[:-1, :-1], atol=1e-4, rtol=0)
    assert scores[0].std() > 0.01


def test_dropout_keeps_the_mean_and_follows_the_seed():
    dropout, ones = layers.Dropout(0.1), torch.ones(999, 333)
    torch.manual_seed(0)
    first = dropout(ones)
    assert (first == 0).float().mean() == pytest.approx(26 / 256, abs=0.002)
    assert first.mean() == pytest.approx(1, abs=0.003)
    assert not dropout(ones).equal(first)
    torch.manual_seed(0)
    assert dropout(ones).equal(first)
    assert dropout.eval()(ones) is ones


def test_dropout_treats_each_unit_alike_and_on_its_own():
    dropout, ones = layers.Dropout(0.25), torch.ones(4, 16)
    torch.manual_seed(0)
    dropped = torch.stack([dropout(ones).flatten() == 0 for _ in range(4000)]).float()
    assert (dropped.mean(0) - 0.25).abs().max() < 0.03
    with_the_next_call = torch.cat([dropped[1:], dropped[:-1]], dim=1)
    assert (with_the_next_call.T.corrcoef() - torch.eye(128)).abs().max() < 0.08


def test_dropout_has_gradients_after_a_first_use_without_them():
    dropout, x = layers.Dropout(0.37), torch.ones(50, requires_grad=True)
    with torch.inference_mode():
        dropout(x)
    y = dropout(x)
    y.sum().backward()
    assert x.grad.equal(y)


@pytest.mark.skipif(not has_onednn_linear(), reason="needs oneDNN")
@pytest.mark.parametrize("shape", [(3, 37, 20), (1, 1, 20), (4, 16, 20)])
def test_the_fast_linear_layer_has_torchs_gradients(shape, monkeypatch):
    monkeypatch.setattr(layers, "BLAS_IS_SLOW", True)
    linear, x = layers.Linear(20, 7), torch.randn(shape, requires_grad=True)
    fast, plain = linear.train()(x), linear.eval()(x)
    torch.testing.assert_close(fast, plain)
    inputs, grad = [x, *linear.parameters()], torch.randn_like(plain)
    gradients = [torch.autograd.grad(y, inputs, grad) for y in (fast, plain)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_output_is_sized_by_the_script():
    output = nn.Output(8)
    with pytest.raises(InputError, match="resize"):
        output(torch.ones(8))
    weight = output.resize(5).weight
    assert output.resize(5).weight is weight
    rebuilt = nn.Output(**output.export_arguments())
    rebuilt.load_state_dict(output.state_dict())
    assert rebuilt(torch.ones(8)).equal(output(torch.ones(8)))
    assert output(torch.ones(2, 8)).shape == (2, 5)
