import pytest
import torch

from motet.core import nn
from motet.core.nn.adapter import refuse_unadapted
from motet.utils.errors import InputError

WAVS, LENGTHS = torch.randn(2, 3200), torch.tensor([3200, 1600])


def test_a_chain_passes_lengths_only_to_those_that_take_them():
    parts = {"a": nn.Fbank(), "b": nn.ConvEncoder(40, 8, 1).eval(), "c": torch.nn.Linear(8, 3)}
    expected = parts["c"](parts["b"](*parts["a"](WAVS, LENGTHS))[0])
    nested = [nn.Chain(parts["a"], parts["b"]), parts["c"]]
    for modules in (parts, torch.nn.ModuleDict(parts), nested):
        logits, lengths = nn.run_chain(modules, WAVS, LENGTHS)
        assert logits.equal(expected)
        assert lengths.tolist() == [6, 3]


@pytest.mark.parametrize("module", [torch.nn.GRU(40, 4), torch.nn.AvgPool2d((2, 1))])
def test_a_plain_module_may_not_leave_the_lengths_stale(module):
    with pytest.raises(InputError, match=f"{type(module).__name__} doesn't take lengths"):
        nn.Chain(nn.Fbank(), module)(WAVS, LENGTHS)


def test_speechbrains_modules_work_only_through_the_adapter():
    features = pytest.importorskip("speechbrain.processing.features")
    from speechbrain.lobes.features import Fbank

    norm = features.InputNormalization(norm_type="sentence")
    with pytest.raises(InputError, match=r"'front\.1' is SpeechBrain's InputNormalization"):
        refuse_unadapted({"front": nn.Chain(nn.Fbank(), norm)})

    chain = nn.Chain(nn.SpeechBrainAdapter(Fbank()), nn.SpeechBrainAdapter(norm))
    refuse_unadapted(torch.nn.ModuleDict({"front": chain}))
    x, lengths = chain(WAVS, LENGTHS)
    assert lengths.tolist() == [21, 11]
    assert x[1, :11].mean(0).abs().max() < 1e-3

    with pytest.raises(InputError, match="GlobalNorm"):
        nn.SpeechBrainAdapter(features.InputNormalization())
