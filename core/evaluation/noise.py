"""The noise that an enhancer's run added to clean speech in its test."""

from pathlib import Path

from motet.core import nn
from motet.core.config.document import Document
from motet.core.config.recipe import Recipe
from motet.utils.errors import InputError
from motet.utils.seeds import seed_host

# The first of these that a recipe has makes its test set's noisy side.
KEYS = ("test_mix", "mix")
OUR_MODULES = {f"!new:{nn.__name__}.{name}" for name in nn.__all__}


class RunNoise:
    """Builds that one key of the run's recipe. Untrusted, it may name only Motet's own modules."""

    def __init__(self, path: Path | None, trust_code: bool) -> None:
        document = Document.read(path) if path else None
        key = next((key for key in KEYS if document and key in document.root.entries), None)
        if not (path and document and key):
            raise InputError(
                "It has one recording for each utterance, and an enhancer is scored on pairs. "
                "Give it the columns 'noisy' and 'clean', or evaluate the model within its run's "
                "folder, whose recipe says what noise to add."
            )
        refusal = f"The noise in {path} would run other code than Motet's. Pass --trust_code."
        # Reading the recipe's values runs these.
        tags = {node.tag for _, node in document.root.walk()}
        if not trust_code and any(tag.startswith(("!applyref", "!include")) for tag in tags):
            raise InputError(refusal)
        recipe = Recipe(document, path)
        part = recipe.subset([key])
        nodes = (node for _, node in Document.from_text(part.text, path).root.walk())
        if not trust_code and any(node.is_object and node.tag not in OUR_MODULES for node in nodes):
            raise InputError(refusal)
        self.seed, self.mix = recipe.get("seed", 0), part.build()[key]

    def seed_for(self, id: str) -> None:
        """As the loader seeds an utterance of a test, which has no epoch."""
        seed_host(self.seed, "data", None, id)
