import math

import pytest

from motet.core.sweep.search import GridSearch, OptunaSearch, Result
from motet.core.sweep.space import Range, holds, read_space
from motet.utils.errors import InputError


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1e-3, 2e-3,1e-3", ("1e-3", "2e-3")),
        ("[0,5],[5,[1,2]]", ("[0,5]", "[5,[1,2]]")),
        ("null,{order: 3, beam_size: 8}", ("null", "{order: 3, beam_size: 8}")),
        ("'a,b',it's,o'clock", ("'a,b'", "it's", "o'clock")),
        ("!name:torch.optim.SGD", ("!name:torch.optim.SGD",)),
        ("-1:1.5", Range(-1, 1.5, log=False)),
        ("16:512:log", Range(16, 512, log=True)),
    ],
)
def test_values_are_read_as_they_were_meant(text, values):
    assert read_space([f"key={text}"]) == {"key": values}


@pytest.mark.parametrize("text", ["lr", "lr=", "=1", "lr=1,,2", "lr=2:1", "lr=0:1:log", "lr=1:9:2"])
def test_values_that_make_no_sense_are_refused(text):
    with pytest.raises(InputError, match="--vary"):
        read_space([text])


def searched(search, cost, results=()):
    results = list(results)
    while settings := search.propose(results):
        results.append(Result(settings, cost(settings)))
    return results


def test_a_grid_has_each_combination_once():
    results = searched(GridSearch(read_space(["a=1,2", "b=x,y,z"])), lambda settings: 0)
    assert ["".join(each.settings.values()) for each in results] == [
        "1x",
        "1y",
        "1z",
        "2x",
        "2y",
        "2z",
    ]


def test_optuna_closes_in_on_the_best_and_resumes_with_the_same_proposals():
    pytest.importorskip("optuna")
    space = read_space(["lr=1e-6:1:log", "layers=1:4", "kind=a,b"])

    def cost(settings):
        lr = float(settings["lr"])
        return math.inf if lr > 0.1 else abs(math.log10(lr) + 4)

    whole = searched(OptunaSearch(space, 30, seed=1), cost)
    assert len(whole) == 30 and all(holds(space, each.settings) for each in whole)
    assert sum(each.cost < 1 for each in whole[20:]) > sum(each.cost < 1 for each in whole[:10])
    assert searched(OptunaSearch(space, 30, seed=1), cost, whole[:25]) == whole
    assert OptunaSearch(space, 30, seed=2).propose([]) != whole[0].settings


def test_optuna_never_repeats_a_trial_not_even_a_running_one():
    pytest.importorskip("optuna")
    search = OptunaSearch(read_space(["a=1:6", "b=x,y"]), 50, seed=0)
    results = searched(search, lambda settings: None if settings["b"] == "x" else 1.0)
    assert len({tuple(each.settings.values()) for each in results}) == len(results) == 12
