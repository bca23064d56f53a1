"""Reads a script that was written for SpeechBrain, and finds the lines that must change."""

import ast
import inspect
import re
import tokenize
from collections.abc import Iterator
from pathlib import Path

from motet.core.checkpoint.checkpointer import Checkpointer
from motet.core.config.run_options import OPTIONS, SPEECHBRAIN_ONLY
from motet.core.porting import advice

Finding = tuple[ast.AST, str]
_TIMES_WIDTH = re.compile(r"\w*len(s|gths?)? \* [\w.]+\.(shape\[-?\d\]|size\(-?\d\))")


class Script:
    """A Python file's syntax tree, with the dotted name that each of its imports stands for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with tokenize.open(path) as file:
            self.tree = ast.parse(file.read())
        self.imports: dict[str, str] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                roots = {alias: alias.name.partition(".")[0] for alias in node.names}
                self.imports |= {a.asname or r: a.name if a.asname else r for a, r in roots.items()}
            elif isinstance(node, ast.ImportFrom):
                self.imports |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
        self.names = {node: name for node in ast.walk(self.tree) if (name := self._name(node))}
        self.classes = [node for node in ast.walk(self.tree) if isinstance(node, ast.ClassDef)]

    def uses(self, pattern: str) -> list[ast.AST]:
        """The places where an imported name that matches is used."""
        return [node for node, name in self.names.items() if re.fullmatch(pattern, name)]

    def where(self, node: ast.AST) -> str:
        return f"{self.path.name}:{getattr(node, 'lineno', 1)}"

    def findings(self) -> Iterator[Finding]:
        for node, name in self.names.items():
            if text := advice.advice_for(name):
                yield node, text
        yield from ((node, advice.USE_EQUALS) for node in self.stages_compared_by_identity())
        yield from self._mixed_pipelines()
        yield from self._checkpointer_calls()
        for brain in self.brains():
            yield from self._in_brain(brain)

    def brains(self) -> list[ast.ClassDef]:
        """The classes that derive from Motet's or SpeechBrain's Brain, at any remove."""
        found: dict[str, ast.ClassDef] = {}
        imported = self.uses(r"(motet|speechbrain)\..*Brain")
        for node in self.classes:
            if any(base in imported or ast.unparse(base) in found for base in node.bases):
                found[node.name] = node
        return list(found.values())

    def stages_compared_by_identity(self, within: ast.AST | None = None) -> Iterator[ast.AST]:
        stages = self.uses(r"speechbrain\.(core\.)?Stage\.\w+")
        for node in ast.walk(within or self.tree):
            match node:
                case ast.Compare(left, [ast.Is() | ast.IsNot()], [right]):
                    if (left in stages) != (right in stages):
                        yield node

    def lengths_used_as_fractions(self) -> Iterator[ast.AST]:
        """Products such as `lens * x.shape[1]`."""
        for node in (node for brain in self.brains() for node in ast.walk(brain)):
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
                sides = ast.unparse(node.left), ast.unparse(node.right)
                if any(_TIMES_WIDTH.fullmatch(" * ".join(pair)) for pair in (sides, sides[::-1])):
                    yield node

    def _name(self, node: ast.AST) -> str | None:
        if isinstance(node, ast.Attribute):
            owner = self._name(node.value)
            return owner and f"{owner}.{node.attr}"
        return self.imports.get(node.id) if isinstance(node, ast.Name) else None

    def _mixed_pipelines(self) -> Iterator[Finding]:
        ours, theirs = (
            self.uses(rf"{package}\..*\.(takes|provides|DynamicItemDataset)")
            for package in ("motet", "speechbrain")
        )
        yield from ((node, advice.USE_SAME_PIPELINE) for node in (theirs if ours else ()))

    def _checkpointer_calls(self) -> Iterator[Finding]:
        for node in ast.walk(self.tree):
            match node:
                case ast.If(test) if "if_main_process" in ast.unparse(test):
                    if any("checkpointer." in ast.unparse(line) for line in node.body):
                        yield node, advice.SAVE_ON_EVERY_RANK
                case ast.Call(ast.Attribute(ast.Attribute(_, "checkpointer"), name), _, keywords):
                    if name.startswith("find_checkpoint"):
                        yield node, advice.USE_AVERAGE
                    elif not (method := getattr(Checkpointer, name, None)):
                        yield node, f"Delete the call of {name}, which Motet's Checkpointer lacks."
                    else:
                        known = {None, *inspect.signature(method).parameters}
                        if extra := [str(word.arg) for word in keywords if word.arg not in known]:
                            yield node, f"Delete {', '.join(extra)} from the call of {name}."

    def _in_brain(self, brain: ast.ClassDef) -> Iterator[Finding]:
        methods = [node for node in brain.body if isinstance(node, ast.FunctionDef)]
        for method in methods:
            if method.name in advice.NOT_CALLED:
                yield method, advice.never_called(brain.name, method.name)
            elif method.name in ("_fit_train", "_fit_valid"):
                yield method, f"Motet never calls {method.name}. Move its work into the hooks."
        own = {method.name for method in methods} | self._assigned_names()
        for node in ast.walk(brain):
            match node:
                case ast.Call(ast.Attribute(_, "backward")) | ast.AugAssign(
                    ast.Attribute(_, "optimizer_step")
                ):
                    yield node, advice.USE_UPDATE
                case ast.Attribute(ast.Name("self"), name) if name not in own:
                    if name in OPTIONS and name != "device":
                        yield node, "Read run options from self.run_opts, not from self."
                    elif text := advice.BRAIN_ATTRIBUTES.get(name) or SPEECHBRAIN_ONLY.get(name):
                        yield node, text

    def _assigned_names(self) -> set[str]:
        return {
            node.attr if isinstance(node, ast.Attribute) else node.id
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Attribute | ast.Name) and isinstance(node.ctx, ast.Store)
        }
