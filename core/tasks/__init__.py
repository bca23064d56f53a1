"""Ready Brains, with which a recipe is little more than its data and its YAML."""

from motet.core.tasks.attention import AttentionBrain
from motet.core.tasks.base import TaskBrain
from motet.core.tasks.classification import ClassificationBrain, VerificationBrain
from motet.core.tasks.ctc import CTCBrain
from motet.core.tasks.enhancement import EnhancementBrain, EnhancementGANBrain
from motet.core.tasks.finetuning import finetuning_brain
from motet.core.tasks.freezing import Freezing
from motet.core.tasks.seq2seq import Seq2SeqBrain
from motet.core.tasks.transducer import TransducerBrain

__all__ = [
    "AttentionBrain",
    "CTCBrain",
    "ClassificationBrain",
    "EnhancementBrain",
    "EnhancementGANBrain",
    "Freezing",
    "Seq2SeqBrain",
    "TaskBrain",
    "TransducerBrain",
    "VerificationBrain",
    "finetuning_brain",
]
