"""Train a recognizer on LibriSpeech: with CTC, unless the YAML names another `brain_class`.

python train.py hparams/conformer_small.yaml --data_folder path/to/LibriSpeech
"""

from pathlib import Path

from motet.core import start_experiment
from motet.core.tasks import CTCBrain
from motet.recipes.librispeech.prepare import find_parts, prepare_librispeech, transcripts_of
from motet.utils.distributed import run_on_main


def main() -> None:
    hparams, run_opts = start_experiment()
    parts = find_parts(hparams["data_folder"], hparams["parts"])
    folder = Path(hparams["prepared_folder"])
    manifests = run_on_main(
        prepare_librispeech, args=[parts, folder], output=folder, inputs=transcripts_of(parts)
    )
    hparams.get("brain_class", CTCBrain).run(hparams | manifests, run_opts)


if __name__ == "__main__":
    main()
