"""Train a speech recognizer that transcribes live audio, score it and export it.

    python train.py                            # on the synthetic demo corpus
    python train.py --train_data my_data.csv   # on your own recordings

The model and its training are in train.yaml, and `--help` lists what can be set from here.
"""

from pathlib import Path

from motet.core import start_experiment
from motet.core.tasks import CTCBrain
from motet.templates import demo

DEMO_EPOCHS, EPOCHS = 20, 80


def main() -> None:
    hparams, run_opts = start_experiment(default_recipe=Path(__file__).with_name("train.yaml"))
    on_demo = demo.fill_in(hparams)  # Only if there is no train_data.
    if hparams["epochs"] is None:
        hparams["epochs"] = DEMO_EPOCHS if on_demo else EPOCHS
    # The YAML's features and encoder are what make it stream. Training is as for any CTC model.
    CTCBrain.run(hparams, run_opts)


if __name__ == "__main__":
    main()
