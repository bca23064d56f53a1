"""Lists all that a script and a YAML from SpeechBrain must change, in one start.

Source code can only suggest what a program will do. So the list is an error only if something was
refused anyway, or is sure to go wrong. Otherwise it is a warning, and the run goes on.
"""

import logging
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from motet.core.checkpoint.states import short_name
from motet.core.config.nodes import Node
from motet.core.config.recipe import Recipe, read_document
from motet.core.config.run_options import SPEECHBRAIN_ONLY
from motet.core.nn.adapter import has_global_statistics, named_modules, refuse_unadapted
from motet.core.porting import advice
from motet.core.porting.origin import class_names, is_speechbrains
from motet.core.porting.script import Script
from motet.core.porting.state import saves_by_hooks
from motet.utils.distributed.job import current_job
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)
_NEEDS_FRACTIONS = re.compile(r"!new:speechbrain\.(augment|decoders|lobes|nnet|processing)\.")


class Review:
    """The edits that a program needs, each with its places."""

    def __init__(self, brain_class: type | None, arguments: Iterable[object]) -> None:
        self.edits: dict[str, list[str]] = {}
        self.must_stop = self.names_speechbrain = False
        self._classes = brain_class.__mro__ if brain_class else ()
        self._arguments = [str(word) for word in arguments]
        self._scripts: list[Script] = []

    @classmethod
    def of_sources(
        cls, brain: type | None, arguments: Iterable[object] | None = None, is_built: bool = False
    ) -> "Review":
        review = cls(brain, sys.argv[1:] if arguments is None else arguments)
        review._read_scripts()
        review._read_command_line(is_built)
        return review

    @property
    def has_speechbrains_brain(self) -> bool:
        return any(script.uses(r"speechbrain\.(core\.)?Brain") for script in self._scripts)

    def add(self, where: str, text: str) -> None:
        if where not in self.edits.setdefault(text, []):
            self.edits[text].append(where)

    def _read_scripts(self) -> None:
        """The main script, and the files that define the Brain."""
        modules = ["__main__", *(kind.__module__ for kind in self._classes)]
        own = (sys.modules.get(name) for name in modules if not name.startswith("motet."))
        for path in filter(None, dict.fromkeys(getattr(m, "__file__", None) for m in own)):
            with suppress(OSError, SyntaxError, ValueError):  # It needn't have run from source.
                self._scripts.append(Script(Path(path)))
        names = {kind.__name__ for kind in self._classes}
        for script in self._scripts:
            self.names_speechbrain |= bool(script.uses(r"speechbrain\..*"))
            for node, text in script.findings():
                self.add(script.where(node), text)
            for node in script.lengths_used_as_fractions() if not self._is_ported() else ():
                self.add(script.where(node), advice.USE_PORTED_BRAIN)
            for brain in (brain for brain in script.classes if brain.name in names):
                self.must_stop |= any(script.stages_compared_by_identity(brain))

    def _read_command_line(self, is_built: bool) -> None:
        """The flags, and the YAML that is named. Objects that are built speak for themselves."""
        for word in self._arguments:
            if word.startswith("--") and (text := SPEECHBRAIN_ONLY.get(word[2:].partition("=")[0])):
                self.add("the command line", text)
        if path := next((w for w in self._arguments if w.endswith((".yaml", ".yml"))), None):
            with suppress(InputError):
                self._read_yaml(Path(path), is_built)

    def look_at(self, objects: Mapping[str, Any], checkpointer: Any, is_ported: bool) -> None:
        """The objects that a Brain was given."""
        self.must_stop |= is_speechbrains(checkpointer)
        excluded = getattr(checkpointer, "exclude", ())
        for name, value in {**objects, "checkpointer": checkpointer}.items():
            if not is_speechbrains(value):
                continue
            self.names_speechbrain = True
            if any(e is value or (isinstance(e, str) and short_name(e) == name) for e in excluded):
                continue
            text = next(filter(None, map(advice.advice_for, class_names(value))), None)
            if not (text or is_ported) and checkpointer and saves_by_hooks(value):
                text = advice.USE_PORTED_BRAIN
            if text and text not in self.edits:
                self.add(str(name), text)

        for name, module in named_modules(objects) if current_job().size > 1 else ():
            if has_global_statistics(module):
                self.add(name, advice.USE_LOCAL_STATISTICS)
                self.must_stop = True

    def ask_for_ported_brain(self) -> None:
        places = [script.where(brain) for script in self._scripts for brain in script.brains()]
        self.add(places[0] if places else "the Brain", advice.USE_PORTED_BRAIN)

    def __str__(self) -> str:
        count = f"these {len(self.edits)} edits" if len(self.edits) > 1 else "this edit"
        lines = [f"To run under Motet, this program from SpeechBrain needs {count}:"]
        for number, (text, places) in enumerate(self.edits.items(), start=1):
            lines += [f"{number:3}. {', '.join(sorted(places, key=_by_line))}", f"     {text}"]
        return "\n".join(lines)

    def _is_ported(self) -> bool:
        in_scripts = any(script.uses(r"motet\..*PortedBrain") for script in self._scripts)
        return in_scripts or any(kind.__name__ == "PortedBrain" for kind in self._classes)

    def _read_yaml(self, path: Path, is_built: bool) -> None:
        document = read_document(path)
        nodes = [node for _, node in document.root.walk()]
        for node in nodes:
            self.names_speechbrain |= node.target.startswith("speechbrain.")
            if text := advice.advice_for(node.target):
                self.add(Path(node.where).name, text)
            elif not is_built and _lists_recoverables(node):
                self.add(Path(node.where).name, advice.DELETE_RECOVERABLES)
        for name, node in document.root.entries.items():
            if name in SPEECHBRAIN_ONLY and not node.anchor and f"<{name}>" not in document.text:
                self.add(Path(node.where).name, SPEECHBRAIN_ONLY[name])
        is_provided_for = is_built or self._is_ported() or "SpeechBrainAdapter" in document.text
        if not is_provided_for and any(_NEEDS_FRACTIONS.match(node.tag) for node in nodes):
            self.ask_for_ported_brain()


@contextmanager
def listing_edits(
    brain_class: type | None = None, arguments: Iterable[object] | None = None
) -> Iterator[None]:
    """Add the list to an error that ends a start before there is a Brain."""
    try:
        yield
    except InputError as error:
        review = Review.of_sources(brain_class, arguments)
        if review.names_speechbrain and review.edits:
            is_listed = any(text in str(error) for text in review.edits)
            error.args = (f"{review}" + f"\nThis start stopped at: {error}" * (not is_listed),)
        raise


def review_start(brain_class: type) -> None:
    """Stop, with the list, before SpeechBrain's way of starting fills the output folder."""
    review = Review.of_sources(brain_class)
    if advice.USE_START_EXPERIMENT in review.edits:
        raise InputError(str(review))


def warn_before_brain(arguments: Iterable[object]) -> None:
    """Give the list now if the script may never get as far as building a Brain of ours."""
    if "speechbrain" in sys.modules:
        review = Review.of_sources(None, arguments)
        if review.has_speechbrains_brain or advice.USE_SAME_PIPELINE in review.edits:
            logger.warning("%s", review)


def review_brain(
    brain_class: type,
    objects: Mapping[str, Any],
    checkpointer: Any,
    is_ported: bool,
) -> None:
    """Stop or warn, with the list, if what a Brain was given needs edits."""
    refusal = None
    try:
        refuse_unadapted({} if is_ported else objects)
    except InputError as error:
        refusal = error
    if not refusal and "speechbrain" not in sys.modules:
        return
    recipe = objects.get("recipe")
    arguments = [recipe.path] if isinstance(recipe, Recipe) else None
    review = Review.of_sources(brain_class, arguments, is_built=True)
    if refusal:
        review.ask_for_ported_brain()
    review.look_at(objects, checkpointer, is_ported)
    if refusal:
        raise InputError(f"{review}\nTo keep Motet's Brain and its lengths instead: {refusal}")
    if review.must_stop:
        raise InputError(str(review))
    if review.names_speechbrain and review.edits:
        logger.warning("%s", review)


def _lists_recoverables(node: Node) -> bool:
    """Motet's Checkpointer refuses those of them that have no `state_dict`."""
    return node.target == "motet.core.Checkpointer" and "recoverables" in node.children


def _by_line(place: str) -> tuple[str, int]:
    file, _, line = place.rpartition(":")
    return (file, int(line)) if line.isdigit() else (place, 0)
