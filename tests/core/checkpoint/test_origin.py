import pytest

from motet.core.checkpoint.origin import changed_settings
from motet.core.config import load_recipe

RECIPE = """
sample_rate: 16000
lr: 0.1
features: !new:motet.core.nn.Fbank {n_mels: 8}
augment: !new:motet.core.nn.Chain [!new:motet.core.nn.Gain {}]
criterion: !new:torch.nn.CrossEntropyLoss {label_smoothing: 0.1}
relu: !new:torch.nn.ReLU
tanh: !new:torch.nn.Tanh
modules:
    noise: !ref <augment>
    body: !new:torch.nn.Sequential [!new:torch.nn.Conv1d [8, 8, 3], !new:torch.nn.Dropout {p: 0.1}]
    memory: !new:torch.nn.GRU {input_size: 8, hidden_size: 8, dropout: 0.1}
    activation: !ref <relu>
"""


@pytest.mark.parametrize(
    ("key", "value", "matters"),
    [
        ("sample_rate", 8000, True),
        ("features.f_max", 4000, True),
        ("modules.memory.batch_first", True, True),
        ("modules.activation", "!ref <tanh>", True),
        ("lr", 0.2, False),
        ("augment", "!new:motet.core.nn.SpeedPerturb", False),
        ("criterion.label_smoothing", 0, False),
        ("modules.body.1.p", 0.5, False),
        ("modules.memory.dropout", 0.5, False),
    ],
)
def test_only_what_changes_the_models_output_counts(tmp_path, key, value, matters):
    (tmp_path / "r.yaml").write_text(RECIPE)
    recipes = [load_recipe(tmp_path / "r.yaml", overrides) for overrides in ({}, {key: value})]
    recipes[0].check()
    changes = changed_settings(*(recipe.settings for recipe in recipes))
    assert [change.split()[0] for change in changes] == [key] * matters
