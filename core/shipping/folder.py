"""The folder of an export for another runtime. A new export replaces only what the last wrote."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from motet.core.inference.model import Model
from motet.core.inference.replacing import new_model_folder, replaceable_files
from motet.utils.files import write_json

LISTING = "export.json"


def check_target(target: Path) -> None:
    """Raise if the folder can't take an export. Call it before long work, to fail early."""
    replaceable_files(target, LISTING)


@contextmanager
def new_export_folder(target: Path, model: Model) -> Iterator[Path]:
    """Yield an empty folder. If the block succeeds, its files replace the export in `target`."""
    with new_model_folder(target, LISTING) as fresh:
        yield fresh
        facts = {"task": model.task, "sample_rate": model.sample_rate, "scores": model.scores}
        write_json(fresh / LISTING, facts | {"motet_version": version("motet")})
