import pytest
import torch

from motet.core.nn.transducer import lattice
from tests.core.nn.transducer_cases import assert_same, case_of


@pytest.mark.parametrize("durations", [None, [0, 1, 2, 3, 4]], ids=str)
@pytest.mark.parametrize("shape", [([9, 4, 1], [3, 6, 0]), ([400, 350], [150, 300])], ids=str)
def test_the_loss_and_its_gradients_are_the_cpus(shape, durations):
    cases = [case_of(*shape, durations, device=device) for device in ("cuda", "cpu")]
    assert_same(*(case.with_gradients(case.loss()) for case in cases), tolerance=5e-3)
    assert lattice._cuda_walk(torch.device("cuda", 0)) is not lattice.walk


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_the_pruned_loss_repeats_to_the_bit_under_autocast(dtype):
    case, results = case_of([300] * 8, [60] * 8, device="cuda"), []
    for _ in range(2):
        with torch.autocast("cuda", dtype):
            loss = case.loss(pruned=True)
        results.append(case.with_gradients(loss))
    assert all(each.isfinite().all() for each in results[0])
    assert all(map(torch.equal, *results))
