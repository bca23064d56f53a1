"""A CTC model with three frames for each utterance."""

import torch

from motet.core import Brain
from motet.core.data import DynamicItemDataset
from motet.core.nn import ctc_loss
from tests.core.training.toys import SGD

GOOD = ["a", "ab", "bb", "aba"]


class Speller(Brain):
    def compute_forward(self, batch, stage):
        return self.modules.output(batch.frames.data).log_softmax(-1), batch.frames.lengths

    def compute_objectives(self, predictions, batch, stage):
        return ctc_loss(*predictions, *batch.tokens, blank_id=0)


def spell(texts, folder=None, batch_size=8, **options):
    """Train, validate and test on the texts. Returns the weights and the test's loss."""
    data = DynamicItemDataset({text: {"text": text} for text in texts})
    data.add_dynamic_item(lambda text: torch.tensor([*map("_ab".index, text)]), "text", "tokens")
    data.add_dynamic_item(lambda text: torch.eye(3) * len(text), "text", "frames")
    torch.manual_seed(0)
    modules, loader = (
        {"output": torch.nn.Linear(3, 3)},
        {"batch_size": batch_size, "shuffle": False},
    )
    brain = Speller(modules, SGD, {"output_folder": folder}, {"device": "cpu", **options})
    brain.fit(2, data, data, False, loader, loader)
    return brain.modules.output.weight.detach(), brain.evaluate(data, test_loader_kwargs=loader)
