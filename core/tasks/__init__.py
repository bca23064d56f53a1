"""Ready Brains, with which a recipe is little more than its data and its YAML."""

from motet.core.tasks.base import TaskBrain
from motet.core.tasks.ctc import CTCBrain

__all__ = ["CTCBrain", "TaskBrain"]
