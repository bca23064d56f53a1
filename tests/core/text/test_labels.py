import pickle

import pytest
import torch

from motet.core.data import DynamicItemDataset
from motet.core.text import CategoricalEncoder
from motet.utils.errors import InputError


def test_indices_do_not_depend_on_the_order_of_the_data():
    encoder = CategoricalEncoder()
    rows = [{"id": str(i), "label": label} for i, label in enumerate(["dog", "cat", "007", "cat"])]
    encoder.update_from_didataset(DynamicItemDataset(rows), "label")
    assert encoder.labels == ["007", "cat", "dog"]
    assert encoder.fingerprint == CategoricalEncoder(["cat", "007", "dog"]).fingerprint
    assert encoder.fingerprint != CategoricalEncoder(["cat", "007", "cow"]).fingerprint
    assert encoder.encode_label_torch("dog").tolist() == [2]
    assert encoder.decode_torch(torch.tensor([[2], [0]])) == [["dog"], ["007"]]


def test_an_unknown_label_is_an_error_until_it_has_a_place():
    encoder = CategoricalEncoder(["cat", "dog"])
    with pytest.raises(InputError, match="Did you mean 'dog'"):
        encoder.encode_label("Dog")
    assert encoder.add_unk() == encoder.encode_label("Dog") == 2
    with pytest.raises(InputError, match="index -1"):
        encoder.decode_ndim([-1])
    with pytest.raises(InputError, match="not None"):
        encoder.update_from_iterable(["cow", None])


def test_it_is_saved_and_pickled(tmp_path):
    encoder = CategoricalEncoder()
    encoder.update_from_iterable([["é", 7], ["7"]], sequence_input=True)
    encoder.add_unk()
    encoder.save(tmp_path)
    for copy in (CategoricalEncoder.load(tmp_path), pickle.loads(pickle.dumps(encoder))):
        assert copy.fingerprint == encoder.fingerprint
        assert copy.encode_sequence([7, "7", "é", "new"]) == [0, 1, 2, 3]
