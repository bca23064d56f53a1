import pytest
import torch

from motet.core import Brain
from motet.core.nn import ctc, ctc_loss
from motet.utils.errors import InputError
from tests.core.nn.ctc_cases import BATCH, compare_with_torch


@pytest.mark.parametrize("sizes", [(2, 1), (30, 11), (400, 150), (3000, 1100)], ids=str)
def test_the_loss_and_its_gradient_are_torchs(sizes):
    compare_with_torch(ctc_loss, "cuda", *sizes)
    assert ctc._cuda_kernel(torch.device("cuda", 0))


def lose_the_compiler():
    compare_with_torch(ctc_loss, "cuda", 30, 11)


def test_without_a_compiler_it_says_so_and_uses_torchs(gpus_of, tmp_path):
    env = {"CC": "no-such-compiler", "TRITON_CACHE_DIR": str(tmp_path / "triton")}
    job = gpus_of([1]).run(lose_the_compiler, env=env).succeeded()
    assert "Triton doesn't work here" in job.output


class Speller(Brain):
    def fit_batch(self, batch):
        scores = self.modules.output(batch.x.data).log_softmax(-1)
        self.update(ctc_loss(scores, batch.x.lengths, *batch.tokens, blank_id=0))


def train(device, transcripts, micro_batch_size=None):
    torch.manual_seed(0)
    rows = [{"x": torch.ones(4, 2), "tokens": torch.tensor(each)} for each in transcripts]
    options = {"device": device, "micro_batch_size": micro_batch_size}
    brain = Speller({"output": torch.nn.Linear(2, 4)}, torch.optim.SGD, run_opts=options)
    brain.fit(1, rows, train_loader_kwargs={"batch_size": 4, "num_workers": 0})
    return brain.modules.output.weight.cpu()


@pytest.mark.parametrize("micro_batch_size", [None, 1])
def test_bad_transcripts_are_treated_as_on_a_cpu(micro_batch_size):
    with pytest.raises(InputError, match="4 outputs don't cover"):
        train("cuda", [[1], [9], [2]], micro_batch_size)
    unalignable = train("cuda", [[1], [1, 1, 1], [2], [3]], micro_batch_size)
    torch.testing.assert_close(unalignable, train("cpu", [[1], [2], [3]]))


def test_outside_a_brain_it_raises_at_once():
    with pytest.raises(InputError, match="holds the blank"):
        ctc_loss(*(part.cuda() for part in BATCH), blank_id=3)
