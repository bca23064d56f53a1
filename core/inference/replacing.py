"""Replacing the model in a folder, and leaving all else that the folder holds.

`model.json` lists the checksum of each file that the export wrote, under `files`. In an export for
another runtime, a JSON file of another name is that `listing`.
"""

import hashlib
import json
import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from motet.core.inference.folder import CARD, DESCRIPTION, MODULES, WEIGHTS
from motet.utils.errors import InputError
from motet.utils.files import copy_permissions, sha256_of, sync, temporary_name, write_json
from motet.utils.outputs import same_content

logger = logging.getLogger(__name__)

# Release 0.1.0 listed no files. These are the ones that it wrote for each asset, and its card.
UNLISTED_FILES = {
    "tokenizer": ["tokenizer.model", "alphabet.json"],
    "whisper_tokenizer": ["whisper_tokens.json", "whisper_prompt.json"],
    "labels": ["labels.json"],
    "decoder": ["decoder.json", "decoder.lm", "decoder.lm.gz", "decoder.words"],
}
UNLISTED_CARD = re.compile(
    rb"---\nlibrary_name: motet\npipeline_tag: .*\n---\n\n# .*\n\nTrained with .* resampled\.\n\n"
    rb"```python\n(.*\n){4}```\n(\n## Scores\n\n(\|.*\|\n)+)?"
)


@contextmanager
def new_model_folder(target: Path, listing: str = DESCRIPTION) -> Iterator[Path]:
    """Yield an empty folder. If the block succeeds, its files replace the model in `target`."""
    target = target.resolve()
    old = replaceable_files(target, listing)
    fresh = temporary_name(target / "model" if target.exists() else target)
    fresh.mkdir(parents=True)
    try:
        yield fresh
        for file in list(fresh.iterdir()):
            if file.name not in old and (target / file.name).exists():
                _keep_users_file(target / file.name, file, listing)
        _list_files(fresh, listing)
        for file in fresh.iterdir():
            copy_permissions(target / file.name, file)
            sync(file)
        if target.exists():
            _swap_files(target, old, fresh, listing)
        else:
            sync(fresh)
            fresh.rename(target)
        sync(target)
        sync(target.parent)
    finally:
        shutil.rmtree(fresh, ignore_errors=True)


def replaceable_files(folder: Path, listing: str = DESCRIPTION) -> set[str]:
    """The names that an export may delete. Raises if the folder can't take a model."""
    # Hidden files alone, as in a new git repository, leave a folder free.
    if not folder.exists() or (folder.is_dir() and not any(folder.glob("[!.]*"))):
        return set()
    try:
        description = json.loads((folder / listing).read_bytes())
        checksums = dict(description.get("files") or _unlisted_files(folder, description))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        kind = "a model" if listing == DESCRIPTION else "an earlier export"
        raise InputError(f"{folder} exists and is not {kind}. Choose another folder.") from None
    present = {file.name for file in folder.iterdir() if file.name in checksums}
    now = {name: _checksum(folder / name, listing) for name in present}
    changed = {name for name in present if checksums[name] not in (None, now[name])}
    for name in sorted(changed - {CARD}):
        raise InputError(
            f"{folder / name} was changed after its export, and a new model would replace it. "
            f"Move {folder} away or delete it, or export to another folder."
        )
    return present - changed


def _unlisted_files(folder: Path, description: dict[str, Any]) -> dict[str, None]:
    names = [DESCRIPTION, MODULES, WEIGHTS]
    names += [name for asset in description["assets"] for name in UNLISTED_FILES.get(asset, ())]
    modules = (folder / MODULES).read_text(encoding="utf-8")
    names += [f"{stem}.py" for stem in re.findall(r"!\w+:(\w+)\.", modules)]
    if (folder / CARD).is_file() and UNLISTED_CARD.fullmatch((folder / CARD).read_bytes()):
        names.append(CARD)
    return dict.fromkeys(names)


def _keep_users_file(existing: Path, new: Path, listing: str) -> None:
    if not same_content(existing, new):
        if new.name != CARD:
            raise InputError(f"The model would replace your {existing}. Move it away first.")
        logger.warning("%s was edited, so it stays. The new scores are in %s.", existing, listing)
    new.unlink()


def _list_files(folder: Path, listing: str) -> None:
    description = json.loads((folder / listing).read_bytes())
    files = {file.name: _checksum(file, listing) for file in sorted(folder.iterdir())}
    write_json(folder / listing, description | {"files": files})


def _checksum(file: Path, listing: str) -> str:
    if file.name != listing:
        return sha256_of(file)
    # It can't hold its own checksum, so the list of files is left out.
    fields = json.loads(file.read_bytes()) | {"files": None}
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _swap_files(target: Path, old: set[str], fresh: Path, listing: str) -> None:
    """A kill midway leaves part of one model with its list of files, and never a mix of two."""

    def order(name: str) -> int:
        return {listing: 0, WEIGHTS: 2}.get(name, 1)

    for name in sorted(old - {listing}, key=order, reverse=True):
        (target / name).unlink()
    for name in sorted((file.name for file in fresh.iterdir()), key=order):
        (fresh / name).replace(target / name)
