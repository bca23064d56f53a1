"""Checking the classes and arguments that a recipe names, before any of them is built."""

import inspect
import pkgutil
import pydoc
import re
import sys
from typing import Any

from motet.core.config.document import SET_BY
from motet.core.config.nodes import CALLS, Node
from motet.core.config.overrides import BOOLEANS
from motet.core.config.run_options import near_miss
from motet.utils.errors import did_you_mean


def check_call(node: Node) -> None:
    if not node.tag.startswith(CALLS):
        return
    found = locate(node)
    if node.tag.startswith("!new:") and not inspect.isclass(found):
        raise node.error(f"{node.target} is not a class. To call a function, use '!apply:'.")
    if node.tag.startswith("!apply") and not inspect.isroutine(found):
        raise node.error(f"{node.target} is not a function. To build a class, use '!new:'.")
    if set(node.children) != {"_args", "_kwargs"}:
        _check_arguments(node, found)


def locate(node: Node) -> Any:
    parts = node.target.split(".")
    try:
        if (found := pydoc.locate(node.target)) is not None:
            return found
        owner = None
        while len(parts) > 1 and (owner := pydoc.locate(".".join(parts[:-1]))) is None:
            parts.pop()
    except Exception as error:
        cause = error.value if isinstance(error, pydoc.ErrorDuringImport) else error
        raise node.error(f"importing {node.target} raised {describe_error(cause)}") from error
    if owner is None:
        installed = [*sys.builtin_module_names, *(m.name for m in pkgutil.iter_modules()), "motet"]
        hint = did_you_mean(parts[0], installed) or " Is it installed?"
        raise node.error(f"can't find {node.target}: there is no module '{parts[0]}'.{hint}")
    modules = pkgutil.iter_modules(getattr(owner, "__path__", []))
    hint = did_you_mean(parts[-1], [*(module.name for module in modules), *dir(owner)])
    raise node.error(f"{'.'.join(parts[:-1])} has no '{parts[-1]}'.{hint}")


def describe_error(error: BaseException | None) -> str:
    return f"{type(error).__name__}: {error}"


def _check_arguments(node: Node, function: Any) -> None:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # Much that is written in C has no signature.
        signature = inspect.signature(lambda *args, **kwargs: None)
    by_name = {
        name: parameter
        for name, parameter in signature.parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
    takes_any = any(p.kind == p.VAR_KEYWORD for p in signature.parameters.values())
    keywords = node.value if isinstance(node.value, dict) else {}
    for name, argument in keywords.items():
        if name in by_name:
            _check_text(name, argument, by_name[name])
        elif not takes_any:
            hint = did_you_mean(name, by_name) or f" It takes: {', '.join(by_name) or 'none'}."
            raise argument.error(f"{node.target} has no argument '{name}'.{hint}")
        elif SET_BY in argument.where and (meant := near_miss(name, {*by_name, *keywords})):
            raise argument.error(f"{node.target} has no argument '{name}'. Did you mean '{meant}'?")
    bind = signature.bind_partial if node.tag.startswith("!name:") else signature.bind
    try:
        bind(*(() if keywords else node.value), **keywords)
    except TypeError as error:
        raise node.error(f"{node.target}: {error}.") from None


def _check_text(name: str, argument: Node, parameter: inspect.Parameter) -> None:
    """Text where a boolean or a number was meant fails late, or not at all."""
    if not isinstance(text := argument.value, str):
        return
    kinds = (parameter.annotation, type(parameter.default))
    if bool in kinds and BOOLEANS.get(text.lower()) is False:
        raise argument.error(f"'{name}: {text}' is text, so it counts as true. Use false.")
    if (int in kinds or float in kinds) and re.fullmatch(r"[-−\d.][-\d.,e]*", text):
        raise argument.error(
            f"{name} is the text '{text}'. Write a number, with no quotes or comma."
        )
