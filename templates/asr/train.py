"""Train a speech recognizer, score it and export it.

    python train.py                            # on the synthetic demo corpus
    python train.py --train_data my_data.csv   # on your own recordings

The model and its training are in train.yaml, and `--help` lists what can be set from here.
"""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

from motet.core import start_experiment
from motet.core.tasks import CTCBrain
from motet.templates import demo

DEMO_EPOCHS, EPOCHS = 20, 80


class Recognizer(CTCBrain):
    """The place for your changes.

    `compute_forward(batch, stage)` runs the YAML's modules in order, and
    `compute_objectives(predictions, batch, stage)` gives the loss. Override either, or a hook such
    as `on_stage_end`. Checkpoints, resuming and several GPUs need no code.
    """

    @classmethod
    def prepare(cls, hparams: dict[str, Any], splits: dict[str, Any]) -> None:
        super().prepare(hparams, splits)
        if is_open_ended(splits["train"].column("text")):
            logging.getLogger(__name__).info(
                "Hint: A new model needs a hundred hours or more of open-ended speech like this. "
                "A pretrained one will do far better: motet run finetune --source "
                "openai/whisper-small --train_data %s",
                hparams["train_data"],
            )


def is_open_ended(texts: list[str | None]) -> bool:
    """The share of words that occur once estimates how many a test will have that are new."""
    counts = Counter(word for text in texts for word in (text or "").lower().split())
    return len(counts) > 200 and sum(n == 1 for n in counts.values()) > 0.03 * counts.total()


def main() -> None:
    # Reads the command line, joins the job's other processes, seeds, and builds the YAML's objects.
    hparams, run_opts = start_experiment(default_recipe=Path(__file__).with_name("train.yaml"))

    on_demo = demo.fill_in(hparams)  # Only if there is no train_data.
    if hparams["epochs"] is None:
        hparams["epochs"] = DEMO_EPOCHS if on_demo else EPOCHS

    # Fits the tokenizer, trains, tests the best epoch, and exports it to <output_folder>/model.
    Recognizer.run(hparams, run_opts)


if __name__ == "__main__":
    main()
