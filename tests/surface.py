"""Lists what users' programs can depend on, and checks that today's code still accepts it.

`surface.txt` only grows: `python -m tests.surface` adds the lines that it lacks. An attribute that
a method sets is added by hand, as `package.Class.attribute`, once scripts are meant to use it.
"""

import ast
import importlib
import inspect
import pkgutil
import re
from enum import Enum

from motet.core import cli
from motet.core.config.recipe import read_document
from tests.sources import ROOT

LIST = ROOT / "tests/surface.txt"


def source_modules(*packages):
    for package in map(importlib.import_module, packages):
        yield package
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            # The kernel needs Triton, which only Linux has.
            if not found.name.endswith(("__main__", "ctc_kernel")):
                yield importlib.import_module(found.name)


def listed():
    return set(LIST.read_text().splitlines())


def surface():
    """Today's public names, flags and recipe keys, and the names that our own examples import."""
    modules = source_modules("motet.utils", "motet.core", "motet.templates")
    names = {f"{m.__name__}.{name}" for m in modules for name in getattr(m, "__all__", ())}
    names |= set(_imported_by_examples())
    lines = {line for name in names for line in _describe(name, _resolve(name))}
    return {*lines, *_flags(), *_recipe_keys()}


def broken(lines, today):
    """Those of `lines` that allowed something that today's code refuses."""

    def is_kept(line):
        if line.startswith("motet."):
            return _is_name_kept(line)
        covers = covers_flag if line.startswith("motet ") else covers_keys
        return any(covers(new, line) for new in today)

    return sorted(line for line in lines - today if not is_kept(line))


def covers_flag(new, old):
    """Whether a flag has all its old spellings and choices."""
    new_names, old_names = ([w for w in line.split() if "|" not in w] for line in (new, old))
    new_choices, old_choices = (set(re.findall(r"[^ |]+(?=\||$)", line)) for line in (new, old))
    takes_all = "|" not in new or ("|" in old and old_choices <= new_choices)
    return new_names[:2] == old_names[:2] and set(old_names) <= set(new_names) and takes_all


def covers_keys(new, old):
    """Whether a recipe has all its old keys."""
    return set(re.split("[:,] ", old)) <= set(re.split("[:,] ", new))


def covers_signature(new, old):
    """Whether every call that fitted `old` means the same to `new`.

    A default may only change to None, which leaves the value to the code.
    """
    new, old = _parse(new), _parse(old)
    new_order, old_order = ([a.arg for a in s.posonlyargs + s.args] for s in (new, old))
    new_defaults, old_defaults = _defaults(new), _defaults(old)
    return (
        new_order[: len(old_order)] == old_order
        and len(new.posonlyargs) <= len(old.posonlyargs)
        and (bool(new.vararg) and new_order == old_order if old.vararg else True)
        and (bool(new.kwarg) or not old.kwarg)
        and all(name in old_defaults for name, value in new_defaults.items() if value is None)
        and all(
            name in new_defaults and (value is None or new_defaults[name] in (value, "None"))
            for name, value in old_defaults.items()
        )
    )


def _parse(signature):
    return ast.parse(f"def f{re.sub(r'=<[^>]*>', '=...', signature)}: pass").body[0].args


def _defaults(arguments):
    """Each named argument's default as text, or None where it is required."""
    ordered = arguments.posonlyargs + arguments.args
    values = [None] * (len(ordered) - len(arguments.defaults)) + arguments.defaults
    pairs = zip(ordered + arguments.kwonlyargs, values + arguments.kw_defaults, strict=True)
    return {argument.arg: value and ast.unparse(value) for argument, value in pairs}


def _is_name_kept(line):
    name, bracket, arguments = line.partition("(")
    try:
        value = _resolve(name)
    except ImportError:
        return False
    except AttributeError:
        owner, _, attribute = name.rpartition(".")
        return not bracket and attribute in _instance_attributes(owner)
    function = value.__init__ if inspect.isclass(value) else value
    return not bracket or covers_signature(_signature(function), bracket + arguments)


def _resolve(name):
    value = importlib.import_module("motet")
    for part in name.split(".")[1:]:
        if inspect.ismodule(value) and not hasattr(value, part):
            importlib.import_module(f"{value.__name__}.{part}")
        value = getattr(value, part)
    return value


def _instance_attributes(class_name):
    """A class's fields, and what its methods assign to `self`."""
    for owner in inspect.getmro(_resolve(class_name)):
        if owner.__module__.startswith("motet"):
            yield from inspect.get_annotations(owner)
            for node in ast.walk(ast.parse(inspect.getsource(owner))):
                if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                    yield ast.unparse(node).removeprefix("self.")


def _imported_by_examples():
    folders = [(ROOT / folder).rglob("*") for folder in ("recipes", "templates", "docs")]
    paths = [p for found in folders for p in found if p.suffix in (".py", ".yaml", ".md")]
    dotted = r"\bmotet\.(?:core|utils|recipes|templates)(?:\.\w+)*"
    for path in [ROOT / "README.md", *paths]:
        for name, imports in re.findall(
            rf"({dotted})(?: import (\([^)]*|[\w, ]+))?", path.read_text()
        ):
            members = re.findall(r"(\w+)(?: as \w+)?", imports)
            yield from [f"{name}.{member}" for member in members] or [name]


def _describe(name, value):
    if inspect.isclass(value) and issubclass(value, Enum):
        return [f"{name}.{member.name}" for member in value]
    if not inspect.isclass(value):
        return [name + (_signature(value) if callable(value) else "")]
    is_own = getattr(value.__init__, "__module__", "").startswith("motet")
    lines = [name + (_signature(value.__init__) if is_own else "")]
    for owner in value.__mro__:
        if owner.__module__.startswith("motet") and (owner is value or not _is_public(owner)):
            for key, member in vars(owner).items():
                if not key.startswith("_") and hasattr(member, "__get__"):
                    member = getattr(value, key)
                    lines.append(f"{name}.{key}{_signature(member) if callable(member) else ''}")
    return list(dict.fromkeys(lines))


def _is_public(kind):
    parts = kind.__module__.split(".")
    packages = (importlib.import_module(".".join(parts[:n])) for n in range(2, len(parts) + 1))
    return any(kind.__name__ in getattr(package, "__all__", ()) for package in packages)


def _signature(function):
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def _flags():
    for verb in cli.VERBS:
        yield f"motet {verb}"
        for action in cli.parser_of(verb)._actions[1:]:  # The first is --help.
            choices = f" {'|'.join(action.choices)}" if action.choices else ""
            yield f"motet {verb} {' '.join(action.option_strings) or action.dest.upper()}{choices}"


def _recipe_keys():
    for path in [*ROOT.glob("recipes/*/hparams/*.yaml"), *ROOT.glob("templates/*/*.yaml")]:
        keys = read_document(path).root.entries
        yield f"{path.relative_to(ROOT)}: {', '.join(sorted(keys))}"


if __name__ == "__main__":
    LIST.write_text("".join(f"{line}\n" for line in sorted(listed() | surface())))
