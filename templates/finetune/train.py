"""Fine-tune a pretrained recognizer, export it, and compare it with its untuned self.

    python train.py --source openai/whisper-small --train_data my_data.csv

The settings are in train.yaml, and `--help` lists what can be set from here.
"""

from pathlib import Path

from motet.core import start_experiment
from motet.core.tasks import finetuning_brain
from motet.templates import demo


def main() -> None:
    # Reads the command line, joins the job's other processes, seeds, and loads the source.
    hparams, run_opts = start_experiment(default_recipe=Path(__file__).with_name("train.yaml"))
    demo.fill_in(hparams)  # Only if there is no train_data.

    # The Brain for this kind of model. Subclass it to change the loss or to add hooks.
    brain_class = finetuning_brain(hparams["model"])

    # Scores the source, trains, tests the best epoch, and exports it to <output_folder>/model.
    brain_class.run(hparams, run_opts)


if __name__ == "__main__":
    main()
