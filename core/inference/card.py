"""The model card: a README that the Hugging Face hub also understands."""

from collections.abc import Iterator, Mapping
from typing import Any

from motet.core.inference.folder import Description
from motet.core.inference.model import Model
from motet.core.inference.task_names import is_class_name, model_class


def model_card(description: Description, parameters: int, needs_trust: bool) -> str:
    # `motet export` writes cards too, and imports no user's code.
    kind = Model if is_class_name(description.task) else model_class(description.task)
    trust = ", trust_code=True" if needs_trust else ""
    lines = [
        *("---", "library_name: motet", f"pipeline_tag: {kind.hub_tag}", "---", ""),
        f"# {kind.title}",
        "",
        f"Trained with Motet {description.motet_version}. It has {parameters:,} weights, and hears "
        f"audio at {description.sample_rate:,} Hz; other rates are resampled.",
        *("", "```python", "from motet.core import load_model", ""),
        f'model = load_model("path/to/this/folder"{trust})',
        *(f"model.{kind.example}", "```"),
    ]
    if rows := list(_rows(description.scores, "")):
        lines += ["", "## Scores", "", "| Measure | Value |", "|---|---|", *rows]
    return "\n".join(lines) + "\n"


def _rows(scores: Mapping[str, Any], prefix: str) -> Iterator[str]:
    for name, value in scores.items():
        if isinstance(value, Mapping):
            yield from _rows(value, f"{prefix}{name} ")
        elif value is not None:  # A score that couldn't be measured is stored as null.
            shown = f"{value:.4g}" if isinstance(value, float) else value
            yield f"| {_cell(prefix + name)} | {_cell(shown)} |"


def _cell(value: object) -> str:
    text = " ".join(str(value).split())
    return "".join(f"\\{letter}" if letter in "\\|<>[]`*&" else letter for letter in text)
