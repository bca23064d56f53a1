import pytest
import torch

from motet.core.data import DynamicItemDataset
from motet.core.inference.folder import Description
from motet.recipes.separation.separator import MaskSeparator, Separator, best_si_snr
from tests.core.tasks.voices import write_corpus


def test_each_mixture_is_scored_in_its_own_best_order():
    one, other = torch.tensor([1.0, 1, -1, -1]), torch.tensor([1.0, -1, 1, -1])
    voices = torch.stack([one, other], 1).expand(2, -1, -1)
    leaky = voices[0] + voices[0].flip(1) / 10
    ratios = best_si_snr(torch.stack([leaky, leaky.flip(1)]), voices, torch.tensor([4, 4]))
    assert ratios.tolist() == pytest.approx([20, 20], abs=1e-3)


def test_padding_changes_nothing_and_the_voices_add_up_to_the_mixture():
    torch.manual_seed(0)
    network, wavs = MaskSeparator(8000, 16, 2), torch.randn(2, 3000)
    both, _ = network(wavs, torch.tensor([3000, 1700]))
    alone, _ = network(wavs[1:, :1700], torch.tensor([1700]))
    torch.testing.assert_close(both[1, :1700], alone[0], atol=1e-5, rtol=0)
    torch.testing.assert_close(both[0].sum(1), wavs[0])


def test_evaluation_always_mixes_the_same_two_speakers(tmp_path):
    write_corpus(tmp_path / "hums.csv", [200, 900], 3, rate=8000)
    dataset = DynamicItemDataset.from_manifest(tmp_path / "hums.csv")
    model = Separator(Description("", 8000, []), torch.nn.ModuleDict(), {}, torch.device("cpu"))
    model.add_targets(dataset, training=False)
    for first, again in zip(dataset, dataset, strict=True):
        assert torch.equal(first["sig"], again["sig"])
        peaks = torch.fft.rfft(first["voices"], 8000, dim=0).abs().argmax(0)
        assert sorted(peaks.tolist()) == pytest.approx([200, 900], abs=5)


def test_the_network_gives_nearly_the_same_voices_in_bf16():
    torch.manual_seed(0)
    network, wavs = MaskSeparator(8000, d_model=16, num_layers=1), torch.randn(2, 4000)
    exact, _ = network(wavs, torch.tensor([4000, 3000]))
    with torch.autocast("cpu", torch.bfloat16):
        rough, _ = network(wavs, torch.tensor([4000, 3000]))
    assert (rough - exact).norm() < 0.02 * exact.norm()
