import pickle

import numpy as np
import pytest
import torch

from motet.core.data import PaddedBatch
from motet.utils.errors import InputError


def batch_of(*values):
    return PaddedBatch([{"id": str(row), "x": value} for row, value in enumerate(values)])


def test_tensors_and_arrays_are_padded_along_their_first_axis():
    batch = pickle.loads(pickle.dumps(batch_of(torch.ones(1, 2), np.full((4, 2), 2, np.float32))))
    data, lengths = batch.x
    assert data[..., 0].tolist() == [[1, 0, 0, 0], [2, 2, 2, 2]]
    assert (lengths.tolist(), lengths.dtype) == ([1, 4], torch.int64)
    assert batch["x"].relative_lengths.tolist() == [0.25, 1]
    assert (len(batch), batch.id, "x" in batch) == (2, ["0", "1"], True)


def test_numbers_are_stacked_and_the_rest_stays_in_lists():
    assert batch_of(1, 2).x.equal(torch.tensor([1, 2]))
    assert batch_of(1, 2.5).x.tolist() == [1, 2.5]
    assert batch_of(torch.tensor(1), np.int64(2)).x.tolist() == [1, 2]
    assert batch_of([1], [2, 3]).x == [[1], [2, 3]]
    assert batch_of(None, 1).x == [None, 1]


def test_empty_token_lists_stay_whole_numbers():
    some, none = batch_of(torch.tensor([]), torch.tensor([7])).x, batch_of(torch.tensor([])).x
    assert (some.data.tolist(), some.lengths.tolist()) == ([[0], [7]], [0, 1])
    assert some.data.dtype == none.data.dtype == torch.int64
    assert none.relative_lengths.tolist() == [0]


def test_every_tensor_moves():
    batch = PaddedBatch([{"sig": torch.ones(2), "label": 1}]).to("meta", non_blocking=True)
    assert batch.sig.data.is_meta and batch.sig.lengths.is_meta and batch.label.is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_pinning():
    assert batch_of(torch.ones(2)).pin_memory().x.data.is_pinned()


def test_mistakes_are_named():
    with pytest.raises(AttributeError, match=r"no 'ids'.*Did you mean 'id'"):
        _ = batch_of(1).ids
    with pytest.raises(InputError, match=r"'x'.*\(2,\) and \(2, 2\)"):
        batch_of(torch.ones(2), torch.ones(2, 2))
