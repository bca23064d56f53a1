"""Train speaker embeddings on AN4, and score them on speakers that training never heard.

python train_speaker.py hparams/speaker.yaml --data_folder path/to/an4
"""

from pathlib import Path

from motet.core import start_experiment
from motet.core.tasks import VerificationBrain
from motet.recipes.an4.prepare import prepare_an4
from motet.utils.distributed import run_on_main

if __name__ == "__main__":
    hparams, run_opts = start_experiment()
    corpus, folder = Path(hparams["data_folder"]).resolve(), Path(hparams["prepared_folder"])
    run_on_main(prepare_an4, args=[corpus, folder], output=folder, inputs=[corpus])
    VerificationBrain.run(hparams, run_opts)
