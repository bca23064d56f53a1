"""Each test utterance's reference and hypothesis, in the file that `motet report` reads."""

import json
from collections.abc import Iterable
from pathlib import Path

from motet.core.metrics import Metric
from motet.utils.files import write_text


def write_predictions(
    folder: Path, name: str, rows: Iterable[tuple[str, str, str]], recordings: Metric
) -> None:
    """Each row is an id, its reference and its hypothesis."""
    wavs = dict(recordings.records)
    predictions = (
        {"id": id, "reference": reference, "hypothesis": hypothesis, "wav": wavs[id]}
        for id, reference, hypothesis in rows
    )
    lines = (json.dumps(prediction, ensure_ascii=False) + "\n" for prediction in predictions)
    write_text(folder / f"predictions_{name}.jsonl", "".join(lines))
