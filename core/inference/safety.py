"""What a model's YAML may hold when its author is not trusted."""

import importlib
import inspect
import os
import re
from pathlib import Path

from torch import nn

from motet.core.config.nodes import REFERENCE, TUPLE, Node, names_a_place
from motet.core.config.signatures import locate
from motet.core.inference.task_names import is_class_name
from motet.utils.errors import InputError

# Whole packages, not `motet`: any folder of that name on the import path adds to the namespace.
NAMES = re.compile(
    r"(motet\.(core|recipes|templates)|torch\.nn|torchaudio\.(models|transforms))(\.[A-Za-z]\w*)+"
)
OUR_TASKS = re.compile(r"motet\.(core|recipes|templates)(\.[A-Za-z]\w*)+:[A-Za-z]\w*")
HOMES = ("motet.", "torch.nn.modules.", "torchaudio.models.", "torchaudio.transforms.")


class UntrustedError(InputError):
    """A model asks for more than building known modules from plain values."""


def check_links(folder: Path) -> None:
    """An archive can hold links to any file. The hub's cache links to its own blobs."""
    home = folder.resolve()
    for path in filter(Path.is_symlink, folder.iterdir()):
        target = Path(os.path.realpath(path))
        is_cached = home.parent.name == "snapshots" and "blobs" in target.parts
        if not (target.is_relative_to(home) or is_cached):
            raise UntrustedError(
                f"{path} is a link that leads out of the model's folder. Put the file itself "
                "there, or pass trust_code=True (--trust_code) if you trust the model's author."
            )


def check_untrusted(root: Node) -> None:
    """Runs on the text as it was read: nothing is included, resolved or imported before it."""
    nodes = [node for _, node in root.walk()]
    for node in nodes:
        if not _is_allowed(node):
            raise _refusal(node, f"asks for {node.tag}")
    for node in nodes:
        if node.is_object:
            _check_class(node)


def check_untrusted_task(name: str) -> None:
    if is_class_name(name) and not OUR_TASKS.fullmatch(name):
        raise UntrustedError(
            f"The model's task is its author's own class, {name:.80}. If you trust the author, "
            "pass trust_code=True (--trust_code)."
        )


def _is_allowed(node: Node) -> bool:
    if node.tag.startswith(("!new:", "!name:")):
        return bool(NAMES.fullmatch(node.target))
    if node.tag == "!ref":
        return bool(REFERENCE.fullmatch(node.value)) and "." not in node.value
    if node.tag == TUPLE:  # The round form is parsed later, and could hide a tag.
        return isinstance(node.value, list) or "!" not in str(node.value)
    return not node.tag and "<<" not in node.children


def _check_class(node: Node) -> None:
    module, _, name = node.target.rpartition(".")
    try:
        # A real import, where a chain of attributes could reach whatever a module has imported.
        kind = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise _refusal(node, f"names {node.target}, which isn't here ({error})") from None
    is_known = inspect.isclass(kind) and kind.__module__.startswith(HOMES)
    if not (is_known and issubclass(kind, nn.Module) and locate(node) is kind):
        raise _refusal(node, f"asks for {node.target}, which is not one of the known modules")
    for position, parameter in enumerate(inspect.signature(kind).parameters.values()):
        given = node.children.get(parameter.name if isinstance(node.value, dict) else position)
        if given and given.value is not None and _reads_files(kind, parameter):
            raise _refusal(node, f"would have {node.target} read files by '{parameter.name}'")


def _reads_files(kind: type, parameter: inspect.Parameter) -> bool:
    return (
        parameter.name in getattr(kind, "file_arguments", ())
        or "Path" in str(parameter.annotation)
        or (names_a_place(parameter.name) and not parameter.name.endswith("name"))
    )


def _refusal(node: Node, reason: str) -> UntrustedError:
    return UntrustedError(
        f"{node.where}: the model {reason}. Only Motet's and torch's modules are built, unless "
        "you trust its author and pass trust_code=True (--trust_code)."
    )
