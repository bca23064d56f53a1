"""`motet check --model`: ranking utterances by how badly their text fits their audio."""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rapidfuzz.distance import Prefix
from tqdm import tqdm

from motet.core.alignment.spelling import letters_of
from motet.core.cli.inputs import open_model
from motet.core.cli.terminal import table
from motet.core.data.inspection import Inspection, Problem
from motet.core.data.manifests.raw import shorten
from motet.core.evaluation.mismatch import MAX_MISMATCH, Mismatch, mismatch_of
from motet.core.report.mismatches import render
from motet.utils.errors import InputError
from motet.utils.files import is_stream
from motet.utils.outputs import WrittenFiles, check_text_output

PAGE, WORST = Path("mismatches.html"), 20
WORDS_OF_CONTEXT = 4


class MismatchRanker:
    """Transcribes rows and ranks them. It refuses bad arguments before any long work."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.page: Path = args.report or PAGE
        self.count: int = WORST if args.worst is None else args.worst
        if self.count < 1:
            raise InputError("--worst is a count, from 1.")
        check_text_output(self.page, args.sources, "--report")
        is_file = self.page.is_file() and not is_stream(self.page)
        if is_file and self.page not in WrittenFiles(self.page.parent):
            raise InputError(
                f"{self.page} is already there, and Motet didn't write it or it was changed "
                "since. Choose another --report."
            )
        self._name, self._model = args.model, open_model(args, "transcribe")
        self.ranked: list[Mismatch] = []

    def rank(self, splits: list[Inspection]) -> list[Problem]:
        """Rank the rows, except those that have an error already, and write the page."""
        problems = [problem for split in splits for problem in self._transcribe(split)]
        self.ranked.sort(key=lambda each: -each.mismatch)
        if self.ranked:
            self._write_page()
        return [*problems, *self._warnings()]

    def _transcribe(self, split: Inspection) -> Iterator[Problem]:
        name = split.raw.name
        if not {"wav", "text"} <= set(split.table.column_names):
            message = "--model compares text with audio, and it lacks one of them."
            yield Problem("error", "nothing to compare", message, name)
            return
        faulty = {problem.row for problem in split.problems if problem.severity == "error"}
        listed = enumerate(split.table.select(["id", "wav", "text"]).to_pylist())
        rows = {index: row for index, row in listed if split.raw.number(index) not in faulty}
        results = self._model.transcribe_each(row["wav"] for row in rows.values())
        bar = tqdm(results, "Listening", len(rows), leave=False, unit=" files", disable=None)
        for heard, (index, row) in zip(bar, rows.items(), strict=True):
            if isinstance(heard, InputError):
                yield split.problem("error", "failed recognition", str(heard), index)
            else:
                text = str(row["text"] or "")
                place = name, split.raw.number(index), row["id"], row["wav"]
                self.ranked.append(Mismatch(mismatch_of(text, heard), *place, text, str(heard)))

    def _warnings(self) -> Iterator[Problem]:
        counts = Counter(each.file for each in self.ranked if each.mismatch > MAX_MISMATCH)
        for name, count in counts.items():
            message = f"The mismatch is over {MAX_MISMATCH} in {count:,} of its rows."
            yield Problem("warning", "mismatched text", message, name)

    def _write_page(self) -> None:
        with WrittenFiles(self.page.parent).writing(self.page) as temporary:
            page = render(self.ranked[: self.count], len(self.ranked), self._name)
            temporary.write_text(page, encoding="utf-8")

    def summary(self) -> str:
        lines = [
            (f"{each.mismatch:.2f}", each.id, *_excerpts(each.text, each.heard))
            for each in self.ranked[: self.count]
            if each.mismatch
        ]
        if not lines:
            return "The model heard every text as it is written."
        heading = "mismatch", "id", "text", "heard"
        return f"{table([heading, *lines])}\nListen to them: {self.page}"


def _excerpts(*texts: str) -> list[str]:
    """Each from shortly before the first word in which they differ.

    >>> _excerpts("A b, c d e f g", "a b c d e f x")
    ["'...c d e f g'", "'...c d e f x'"]
    """
    same = Prefix.similarity(*(list(map(letters_of, text.split())) for text in texts))
    skipped = max(same - WORDS_OF_CONTEXT, 0)
    return [shorten("..." * (skipped > 0) + " ".join(text.split()[skipped:])) for text in texts]
