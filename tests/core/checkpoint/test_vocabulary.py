"""An output layer follows its tokens to another vocabulary, in `--init_from` and in a resume."""

import pytest
import torch
from torch import nn

from motet.core.checkpoint.pretrainer import transfer_weights
from motet.core.checkpoint.vocabulary import keys_by_token, vocabulary_of
from motet.core.nn import Output
from motet.core.text import CategoricalEncoder, SentencePiece
from tests.core.checkpoint.small import fit, make, points


def network(size, seed):
    torch.manual_seed(seed)
    return {"hidden": nn.Linear(1, 3), "out": nn.Linear(3, size)}


def brain(folder, labels, seed=0, **options):
    hparams = {"labels": CategoricalEncoder(list(labels))}
    return make(folder, modules=network(len(labels), seed), hparams=hparams, **options)


@pytest.mark.parametrize("labels", ["bcd", "bcde", "bc"])
@pytest.mark.parametrize("resumes", [False, True])
def test_shared_labels_keep_their_rows_and_others_start_anew(tmp_path, labels, resumes):
    old = fit(brain(tmp_path / "old", "abc"), 1).modules
    options = {"accept_changes": True} if resumes else {"init_from": str(tmp_path / "old")}
    new = fit(brain(tmp_path / ("old" if resumes else "new"), labels, 1, lr=0.0, **options)).modules
    fresh = network(len(labels), 1)["out"]
    assert new.hidden.weight.equal(old.hidden.weight)
    assert new.out.weight.equal(torch.cat([old.out.weight[1:], fresh.weight[2:]]))
    assert new.out.bias.equal(torch.cat([old.out.bias[1:], fresh.bias[2:]]))


def test_another_alphabet_of_the_same_size(tmp_path):
    old, new = (SentencePiece(tmp_path / t, None, [t], model_type="char") for t in ("ab", "bc"))
    modules = network(len(old), 0)
    fit(make(tmp_path / "run", modules=modules, hparams={"tokenizer": old}), 1)
    target = nn.ModuleDict(network(len(new), 1))
    fresh = target.out.weight.clone()
    transfer_weights(target, tmp_path / "run", vocabularies={"tokenizer": vocabulary_of(new)})
    for row, piece in enumerate(new.pieces):
        expected = fresh[row] if piece == "c" else modules["out"].weight[old.pieces.index(piece)]
        assert target.out.weight[row].equal(expected)


def test_a_hidden_layer_that_is_as_wide_as_the_vocabulary_is_left_alone():
    layers = {"embedding": nn.Embedding(4, 4), "output": Output(4, 4), "hidden": nn.Linear(4, 4)}
    keys = keys_by_token(nn.ModuleDict(layers), 4)
    assert keys == ["embedding.weight", "output.weight", "output.bias"]


@pytest.mark.parametrize("labels", ["bcd", "bcde"])
def test_averages_of_the_weights_follow_the_labels_too(tmp_path, labels):
    old = fit(brain(tmp_path, "abc", lr=0.0, ema_decay=0.9), 1).modules
    new = fit(brain(tmp_path, labels, 1, lr=0.0, ema_decay=0.9, accept_changes=True))
    new.evaluate(points())
    torch.testing.assert_close(new.modules.out.weight[:2], old.out.weight[1:])
