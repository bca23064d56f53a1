"""A task's name in `model.json`, and its Model. A user's own is named `module:Class`."""

import pkgutil
import sys
from pathlib import Path

from motet.core.inference.model import Model
from motet.utils.errors import InputError, did_you_mean

TASKS = {
    "classification": "motet.core.inference.classifier:Classifier",
    "verification": "motet.core.inference.classifier:Verifier",
    "enhancement": "motet.core.inference.enhancer:Enhancer",
    "attention": "motet.core.inference.attention:AttentionRecognizer",
    "ctc": "motet.core.inference.ctc:CTCRecognizer",
    "seq2seq": "motet.core.inference.seq2seq:Seq2SeqRecognizer",
    "transducer": "motet.core.inference.transducer:TransducerRecognizer",
    "parakeet_transducer": "motet.core.inference.parakeet:ParakeetTransducer",
}
Task = str | type[Model]


def model_class(task: Task) -> type[Model]:
    """The Model of a task. A name with a colon is imported, so it must be trusted."""
    kind: object = task
    if isinstance(task, str):
        if task not in TASKS and not is_class_name(task):
            hint = did_you_mean(task, TASKS) or f" It knows: {', '.join(TASKS)}."
            raise InputError(f"This Motet doesn't know the task '{task}'.{hint}")
        try:
            kind = pkgutil.resolve_name(TASKS.get(task, task))
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"Can't import the task '{task}': {error}.") from None
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise InputError(f"A task is a subclass of motet.core.inference.Model, not {task!r:.80}.")
    return kind


def task_name(task: Task) -> str:
    """A class of the running script is named as another program would import it."""
    if isinstance(task, str):
        return task
    module = task.__module__
    if module == "__main__":
        script = sys.modules[module]
        module = script.__spec__.name if script.__spec__ else source_of(task).stem or module
    name = f"{module}:{task.__qualname__}"
    return next((short for short, full in TASKS.items() if full == name), name)


def is_class_name(name: str) -> bool:
    return ":" in name


def source_of(kind: type) -> Path:
    return Path(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")
