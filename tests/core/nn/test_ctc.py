import math
import os
import pickle
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

from motet.core.nn import TranscriptTooLongError, ctc_greedy_decode, ctc_loss
from motet.utils.errors import InputError
from tests.core.nn.ctc_cases import (
    BATCH,
    LENGTHS,
    LOG_PROBS,
    TARGET_LENGTHS,
    TARGETS,
    compare_with_torch,
)


def test_the_loss_counts_every_alignment():
    uniform = torch.full((1, 2, 4), math.log(1 / 4))
    loss = ctc_loss(uniform, torch.tensor([2]), torch.tensor([[1]]), torch.tensor([1]), blank_id=0)
    assert loss == pytest.approx(-math.log(3 / 16))


def test_the_loss_is_a_mean_over_utterances():
    alone = [ctc_loss(*(part[row, None] for part in BATCH), blank_id=0) for row in range(3)]
    assert ctc_loss(*BATCH, blank_id=0) == pytest.approx(sum(alone) / 3)


def test_a_batch_of_empty_transcripts_costs_its_blanks():
    loss = ctc_loss(LOG_PROBS[:1], LENGTHS[:1], torch.empty(1, 0), torch.tensor([0]), blank_id=0)
    assert loss == pytest.approx(-LOG_PROBS[0, :, 0].sum())


def test_the_loss_is_float32_under_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        assert ctc_loss(LOG_PROBS.bfloat16(), *BATCH[1:], blank_id=0).dtype == torch.float32


def test_a_transcript_that_is_too_long_with_its_repeats_names_its_rows():
    assert ctc_loss(LOG_PROBS, torch.tensor([4, 1, 1]), *BATCH[2:], blank_id=0).isfinite()
    with pytest.raises(TranscriptTooLongError, match=r"needs 4 frames.*gives 3") as caught:
        ctc_loss(LOG_PROBS, torch.tensor([3, 0, 1]), *BATCH[2:], blank_id=0)
    assert pickle.loads(pickle.dumps(caught.value)).rows == [0, 1]


def test_bad_targets_and_lengths_are_refused():
    with pytest.raises(InputError, match="holds the blank"):
        ctc_loss(*BATCH, blank_id=3)
    with pytest.raises(InputError, match="4 outputs don't cover"):
        ctc_loss(LOG_PROBS, LENGTHS, TARGETS + 1, TARGET_LENGTHS, blank_id=0)
    with pytest.raises(InputError, match="whole numbers"):
        ctc_loss(*BATCH[:3], TARGET_LENGTHS / 3, blank_id=0)
    with pytest.raises(InputError, match="has 6 steps"):
        ctc_greedy_decode(LOG_PROBS, LENGTHS * 2, blank_id=0)


def test_greedy_decoding_merges_repeats_and_stops_at_the_length():
    scores = torch.eye(4)[torch.tensor([[1, 1, 3, 1, 0, 0], [3, 2, 2, 3, 1, 1], [3] * 6])]
    assert ctc_greedy_decode(scores, LENGTHS, blank_id=3) == [[1, 1, 0], [2], []]


def interpret_the_kernel():
    from motet.core.nn.ctc_kernel import negative_log_likelihoods

    def loss_of(*batch, blank_id):
        return negative_log_likelihoods(*batch, blank_id).mean()

    for sizes in (2, 1), (9, 4), (30, 11):
        compare_with_torch(loss_of, "cpu", *sizes)


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
@pytest.mark.long
def test_the_cuda_kernel_agrees_with_torch_in_tritons_interpreter():
    code = f"from {__name__} import interpret_the_kernel as run; run()"
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True
    )
