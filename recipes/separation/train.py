"""Train a model that separates two speakers, on mixtures of single speakers' utterances.

python train.py hparams/mask.yaml --train_data path/to/LibriSpeech/train-clean-100
"""

from motet.core import start_experiment
from motet.core.tasks import TaskBrain
from motet.recipes.separation.separator import Separator


class SeparationBrain(TaskBrain):
    task = Separator


if __name__ == "__main__":
    SeparationBrain.run(*start_experiment())
