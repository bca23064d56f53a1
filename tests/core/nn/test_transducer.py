import os
import subprocess
import sys
from importlib.util import find_spec
from itertools import combinations

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from motet.core.nn import Joiner, StatelessPredictor, TranscriptTooLongError, transducer_loss
from motet.core.nn.left_out import collecting_left_out
from motet.core.nn.transducer import lattice, loss
from motet.core.nn.transducer.pruning import likely_places
from motet.utils.errors import InputError
from tests.core.nn.transducer_cases import SIZE, assert_same, case_of

SHAPES = [([9, 4, 1, 7], [3, 6, 2, 0]), ([1], [1]), ([40, 33], [17, 20])]


@pytest.fixture(params=["whole", "in pieces"])
def pieces(request, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr(loss, "CPU_LOGITS", 500)


@pytest.mark.parametrize("blank_id", [0, SIZE - 1])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_loss_and_its_gradients_are_torchaudios(shape, blank_id, pieces):
    case = case_of(*shape, blank_id=blank_id)
    assert_same(case.with_gradients(case.loss()), case.with_gradients(case.torchaudios()))


def test_a_range_that_prunes_nothing_gives_torchaudios_loss_for_both_joiners():
    case = case_of(*SHAPES[0])
    by_frame, by_place = case.joiner.simple_logits(case.frames, case.predictions)
    expected = case.torchaudios() + 0.3 * case.torchaudios(by_frame[:, :, None] + by_place[:, None])
    ours = case.loss(pruned=True, prune_range=7, simple_weight=0.3)
    assert_same(case.with_gradients(ours), case.with_gradients(expected))


@pytest.mark.parametrize(
    ("durations", "sigma"), [([0, 1, 2, 3, 4], 0), ([0, 1, 3, 20], 0.05), ([1, 2], 0)], ids=str
)
def test_with_durations_they_are_transformers(durations, sigma, pieces):
    tdt_loss = pytest.importorskip("transformers.loss.loss_tdt").tdt_loss
    case = case_of([9, 7, 3, 6], [3, 5, 2, 0], durations, blank_id=SIZE - 1)
    logits = case.logits().split([SIZE, len(durations)], dim=3)
    counts = case.targets, case.lengths, case.target_lengths
    theirs = tdt_loss(*logits, *counts, case.blank_id, durations, sigma, "mean_batch")
    ours = case.loss(sigma=sigma)
    if 0 in durations:
        assert_same(case.with_gradients(ours), case.with_gradients(theirs))
    else:  # Their gradient is NaN once a node can't be reached.
        assert_same(ours, theirs)


@pytest.mark.parametrize("count", [0, 3, 6])
def test_the_monotonic_loss_sums_over_all_choices_of_a_frame_for_each_token(count):
    case, paths = case_of([6], [count], monotonic=True), []
    log_probs, targets = case.logits()[0].log_softmax(2), case.targets[0]
    for frames in combinations(range(6), count):
        places = [sum(frame < t for frame in frames) for t in range(6)]
        ids = [int(targets[u]) if t in frames else 0 for t, u in enumerate(places)]
        paths.append(log_probs[range(6), places, ids].sum())
    expected = -torch.stack(paths).logsumexp(0)
    assert_same(case.with_gradients(case.loss()), case.with_gradients(expected))


def test_pruning_is_torchaudios_loss_with_the_other_nodes_closed(monkeypatch, pieces):
    case, chosen = case_of([20, 14], [9, 6]), []

    def recording(*args):
        chosen.append(likely_places(*args))
        return chosen[0]

    monkeypatch.setattr(loss, "likely_places", recording)
    ours = case.loss(pruned=True, prune_range=3, simple_weight=0)
    is_open = torch.zeros(2, 20, 10, dtype=torch.bool).scatter(2, chosen[0], True)
    # In a closed node all probability goes to an extra token, which no transcript holds.
    closing = torch.where(is_open, -1e3, 1e3)[..., None]
    theirs = case.torchaudios(torch.cat([case.logits(), closing], dim=3))
    assert_same(case.with_gradients(ours), case.with_gradients(theirs))
    assert ours > case.torchaudios()


def test_pruning_keeps_the_alignment_that_the_model_believes_in():
    targets, times = torch.tensor([[1, 2, 3, 4, 5, 6, 1, 2]]), [1, 2, 3, 4, 5, 26, 27, 28]
    frames = torch.zeros(1, 30, SIZE)
    frames[0, times, targets[0]] = 24.0
    frames[..., 0] = 12.0
    predictions = torch.zeros(1, 9, SIZE)
    predictions[0, range(1, 9), targets[0]] = -24.0
    parts = frames, torch.tensor([30]), predictions, targets, torch.tensor([8]), torch.add
    pruning = {"simple_logits": (frames, predictions), "prune_range": 2, "simple_weight": 0}
    whole = transducer_loss(*parts, blank_id=0)
    assert_same(transducer_loss(*parts, blank_id=0, **pruning), whole, 1e-3)
    assert whole < 0.01


@pytest.mark.parametrize(
    "kind", [{}, {"durations": [0, 1, 2]}, {"durations": [1, 3]}, {"monotonic": True}], ids=str
)
def test_pruning_always_leaves_a_path_and_padding_changes_nothing(kind):
    for seed in range(6):
        torch.manual_seed(seed)
        width, lengths = 2 + seed % 3, torch.randint(1, 12, (4,))
        most = lengths if "monotonic" in kind else lengths * (width - 1)
        most = lengths - 1 if kind == {"durations": [1, 3]} else most
        counts = [int(most[0]), *(most[1:] * torch.rand(3)).long().tolist()]
        case = case_of(lengths.tolist(), counts, seed=seed, **kind)
        together, alone = case.loss(pruned=True, prune_range=width), []
        for row, (length, count) in enumerate(zip(lengths, counts, strict=True)):
            one = case_of([int(length)], [count])
            one.joiner, one.frames = case.joiner, case.frames[row, None, :length]
            one.predictions = case.predictions[row, None, : count + 1]
            one.targets = case.targets[row, None, :count]
            alone.append(one.loss(pruned=True, prune_range=width))
        assert_same(together, torch.stack(alone).mean())


@pytest.mark.parametrize("pruned", [False, True])
def test_no_tensor_holds_the_logits_of_all_nodes(pruned, monkeypatch):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            self.size = max(self.size, result.numel() if torch.is_tensor(result) else 0)
            return result

    monkeypatch.setattr(loss, "CPU_LOGITS", 15_000)
    case, kept = case_of([30, 30], [12, 12]), []
    case.joiner.resize(200)
    saving = torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x)
    with Largest() as largest:
        with saving:
            result = case.loss(pruned)
        result.backward()
    everything = 2 * 30 * 13 * 200
    assert largest.size < everything / 7
    assert sum(each.numel() for each in kept) < everything / 2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_under_autocast_the_loss_is_float32_and_close(dtype, pieces):
    case = case_of([20, 14], [3, 4], [0, 1, 2])
    exact = case.with_gradients(case.loss(pruned=True))
    with torch.autocast("cpu", dtype):
        rough = case.loss(pruned=True)
    assert_same(case.with_gradients(rough), exact, 0.1)


def test_threads_add_in_a_fixed_order():
    case, threads = case_of([200] * 4, [40] * 4), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        first, again = (case.with_gradients(case.loss(pruned=True)) for _ in range(2))
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, first, again))


@pytest.mark.parametrize(
    ("length", "options"),
    [
        (0, {}),
        (0, {"pruned": True}),
        (1, {"pruned": True}),
        (5, {"leave_out": torch.arange(2) == 1}),
    ],
)
def test_an_utterance_without_a_loss_is_left_out_and_named(length, options):
    case = case_of([9, length], [3, 6])
    with pytest.raises(TranscriptTooLongError, match=f"6 tokens.* {length} frames") as raised:
        case.loss(**options)
    assert raised.value.rows == [1]
    with collecting_left_out() as left_out:
        result, frames, *others = case.with_gradients(case.loss(**options))
    assert (left_out.fraction, list(left_out.reasons)) == (0.5, [1])
    assert frames[0].any() and not frames[1].any()
    assert all(each.isfinite().all() for each in (result, *others))


@pytest.mark.parametrize("pruned", [False, True])
def test_a_batch_without_frames_or_without_tokens_has_a_gradient(pruned):
    silent = case_of([4, 2], [0, 0])
    blanks = silent.logits().log_softmax(3)[:, :, 0, 0]
    expected = -(blanks[0].sum() + blanks[1, :2].sum()) / 2
    assert_same(silent.loss(pruned, simple_weight=0), expected)
    empty = case_of([0], [2])
    with collecting_left_out():
        assert not any(each.any() for each in empty.with_gradients(empty.loss(pruned)))


def test_a_diverged_model_gives_nan_and_is_not_left_out():
    case = case_of([9, 8], [7, 6])
    case.frames.data[1] = torch.nan
    assert case.loss(pruned=True).isnan()


@pytest.mark.parametrize("id", [0, SIZE, -2])
def test_impossible_ids_are_refused_but_not_in_the_padding(id):
    case = case_of([9, 8], [7, 6])
    expected = case.loss(pruned=True)
    case.targets[1, 6] = id
    assert case.loss(pruned=True) == expected
    case.targets[1, 5] = id
    with pytest.raises(InputError, match="holds the blank"):
        case.loss(pruned=True)


@pytest.mark.parametrize("durations", [[0, 2], [1, 0], [-1, 1], [0, 1, 1], [0, 1.0], 4, "01"])
def test_impossible_durations_are_refused(durations):
    with pytest.raises(InputError, match="durations must be"):
        Joiner(4, 4, durations)


@pytest.mark.parametrize("context", [1, 2, 3])
def test_the_predictor_steps_as_it_is_trained(context):
    predictor, targets = StatelessPredictor(8, context, size=5).eval(), torch.tensor([[3, 1, 4, 4]])
    state, stepped = predictor.initial_state(1), []
    for token in [0, *targets[0].tolist()]:
        prediction, state = predictor.step(torch.tensor([token]), state)
        stepped.append(prediction)
    assert_same(torch.stack(stepped, dim=1), predictor.along(targets, blank_id=0))


def interpret_the_kernel():
    from motet.core.nn.transducer import kernel

    for durations in (None, [0, 1, 3]):
        case = case_of([9, 4, 1, 7], [3, 6, 2, 0], durations)
        results = []
        for walk in (lattice.walk, kernel.walk):
            lattice._walk_for = lambda _, walk=walk: walk
            results.append(case.with_gradients(case.loss(pruned=True, prune_range=3)))
        assert_same(*results)


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
@pytest.mark.long
def test_the_cuda_kernel_agrees_in_tritons_interpreter():
    code = f"from {__name__} import interpret_the_kernel as run; run()"
    env = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
