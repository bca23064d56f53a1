"""The layout of a model folder, and finding one by its path or hub id."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, get_origin

from motet.core.hub import HUB_ID, download
from motet.utils.errors import InputError
from motet.utils.files import PathLike

FORMAT = 1
DESCRIPTION, MODULES, WEIGHTS, CARD = "model.json", "model.yaml", "model.safetensors", "README.md"
HUB_CONFIG = "config.json"  # It marks a model in Hugging Face's format.
DRAFT = "model_draft"
ASSET_FILES = (
    *("tokenizer.model", "alphabet.json", "whisper_tokens.json", "whisper_prompt.json"),
    "parakeet_tokens.json",
    *("labels.json", "decoder.json", "decoder.lm", "decoder.lm.gz", "decoder.words"),
)


@dataclass(frozen=True)
class Description:
    """What `model.json` holds."""

    task: str
    sample_rate: int
    chain: list[str]
    assets: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, Any] = field(default_factory=dict)
    motet_version: str = ""
    format: int = FORMAT
    trained_with: dict[str, Any] = field(default_factory=dict)  # The recipe's model settings.

    @classmethod
    def read(cls, folder: Path) -> "Description":
        path = file_in(folder, DESCRIPTION)
        try:
            stored: dict[str, Any] = dict(json.loads(path.read_text(encoding="utf-8-sig")))
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(f"{path} is damaged: {error}.") from None
        if isinstance(version := stored.get("format"), int) and version > FORMAT:
            raise InputError(
                f"{folder} has format {version}, and this Motet reads up to {FORMAT}. Upgrade it."
            )
        stored.setdefault("trained_with", {})  # Release 0.1.0 didn't write it.
        for entry in fields(cls):
            value, kind = stored.get(entry.name), get_origin(entry.type) or entry.type
            names = value if isinstance(value, list) else []
            if type(value) is not kind or not all(isinstance(name, str) for name in names):
                raise InputError(f"{path} is damaged: '{entry.name}' is {value!r:.60}.")
        return cls(**{entry.name: stored[entry.name] for entry in fields(cls)})


def file_in(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise InputError(f"The model {folder} has no {name}. Copy the whole folder again.")
    return folder / name


def find_model(source: PathLike, with_code: bool = False) -> Path:
    """A model folder, the one inside a run, or a copy of `owner/name[@revision]` from the hub.

    Of a hub's model in Hugging Face's format, the copy has only `HUB_CONFIG` so far.
    """
    path = Path(source).expanduser()
    for folder in (path, path / "model"):
        if (folder / DESCRIPTION).exists():
            return folder
    run = path.parent if path.name == "model" else path
    if (run / "checkpoints").is_dir():
        raise InputError(f"The run {run} has no model yet. Write one with: motet export {run}")
    if (path / HUB_CONFIG).is_file():
        return path
    if path.exists():
        raise InputError(
            f"{path} is not a Motet model: that is a folder with {DESCRIPTION} in it. "
            f"Nor is it one of Hugging Face's, which has {HUB_CONFIG}."
        )
    hub_id = HUB_ID.fullmatch(source) if isinstance(source, str) else None
    if not hub_id or Path(hub_id[1]).exists():
        raise InputError(f"There is no model folder {path}.")
    return _download(f"{hub_id[1]}/{hub_id[2]}", hub_id[3], with_code)


def _download(repository: str, revision: str | None, with_code: bool) -> Path:
    absent = f"There is no model folder {repository}"
    try:
        from huggingface_hub import snapshot_download
        from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError
    except ImportError:
        raise InputError(f"{absent}. For a hub id: pip install huggingface_hub.") from None
    try:
        # The small file first, so that another toolkit's gigabytes are never fetched.
        try:
            download(repository, revision, [DESCRIPTION])
        except EntryNotFoundError:
            return download(repository, revision, [HUB_CONFIG])
        folder = download(repository, revision, [DESCRIPTION, MODULES, WEIGHTS, *ASSET_FILES])
        # Only a listing names the rest, such as the author's code, and a mirror may have none.
        with suppress(HfHubHTTPError):
            ignored = None if with_code else "*.py"
            snapshot_download(repository, revision=revision, ignore_patterns=ignored)
        return folder
    except Exception as error:  # The hub's client raises its own errors, and its HTTP library's.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{absent}, and the hub gave no model by that id: {reason}") from None
