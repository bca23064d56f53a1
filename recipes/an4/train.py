"""Train a recognizer on AN4: with CTC, unless the YAML names another `brain_class`.

python train.py hparams/ctc.yaml --data_folder path/to/an4
"""

from pathlib import Path

from motet.core import start_experiment
from motet.core.tasks import CTCBrain
from motet.recipes.an4.prepare import prepare_an4
from motet.utils.distributed import run_on_main


def main() -> None:
    hparams, run_opts = start_experiment()
    corpus, folder = Path(hparams["data_folder"]).resolve(), Path(hparams["prepared_folder"])
    run_on_main(prepare_an4, args=[corpus, folder], output=folder, inputs=[corpus])
    hparams.get("brain_class", CTCBrain).run(hparams, run_opts)


if __name__ == "__main__":
    main()
