"""From a hub name or a folder to a model's files, on every node."""

import importlib
import json
from pathlib import Path
from typing import Any

from motet.core.hub import HUB_ID, download
from motet.utils.distributed import run_on_main
from motet.utils.errors import InputError
from motet.utils.files import PathLike

SETTINGS = (
    *("config.json", "generation_config.json", "preprocessor_config.json", "processor_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt", "normalizer.json"),
    *("added_tokens.json", "special_tokens_map.json"),
)
# In order of preference. transformers reads the second with torch's restricted unpickler.
WEIGHTS = ("model.safetensors", "pytorch_model.bin")


def library(name: str) -> Any:
    """These take seconds to import, and only pretrained models need them."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"Pretrained models need {error.name}: pip install transformers peft."
        ) from None


def fetch(source: PathLike, weights: bool = True) -> Path:
    """The folder of `source`, which is one, or is `owner/name[@revision]`. Every rank calls this.

    Nodes take turns, so those that share a cache find what the first one downloaded. An absolute
    `Path` is a folder that was found already, and one rank may open it alone.
    """
    if isinstance(source, Path) and source.is_absolute():
        return find_pretrained(str(source), weights)
    return run_on_main(find_pretrained, [str(source), weights])


def find_pretrained(source: str, weights: bool) -> Path:
    folder, hub_id = Path(source).expanduser(), HUB_ID.fullmatch(source)
    if hub_id and not folder.exists():
        folder = _download(f"{hub_id[1]}/{hub_id[2]}", hub_id[3], weights)
    if (folder / "config.json").is_file():
        return folder.absolute()
    if (folder / "model.json").is_file() or (folder / "checkpoints").is_dir():
        raise InputError(
            f"{source} was written by Motet. Keep the source that it was tuned from, "
            f"and pass --init_from {source}."
        )
    raise InputError(
        f"{source} is neither a hub name, such as openai/whisper-tiny, nor a Hugging Face "
        "model's folder, which holds config.json."
    )


def lasting_name(source: PathLike, folder: Path) -> str:
    """A name for the files that `source` has now, which holds in any working directory."""
    hub_id = HUB_ID.fullmatch(str(source))
    is_download = hub_id and not Path(source).exists()
    return f"{hub_id[1]}/{hub_id[2]}@{folder.name}" if hub_id and is_download else str(folder)


def weight_files(folder: Path) -> list[Path]:
    for name in WEIGHTS:
        if (folder / name).exists():
            return [folder / name]
        if shards := read_json(folder / f"{name}.index.json").get("weight_map", {}).values():
            return [folder / shard for shard in sorted(set(shards))]
    return []


def feature_settings(folder: Path) -> dict[str, Any]:
    """transformers 5 saves them within the processor's file, and prefers those when it loads."""
    processor = read_json(folder / "processor_config.json")
    nested = processor.get("feature_extractor") or processor.get("audio_processor")
    return nested or read_json(folder / "preprocessor_config.json")


def read_json(path: Path) -> dict[str, Any]:
    """An absent file is empty, since models differ in which settings they come with."""
    try:
        content = json.loads(path.read_bytes()) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise InputError(f"Can't read {path}: {error}.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged: it holds no JSON object.")
    return content


def _download(repository: str, revision: str | None, weights: bool) -> Path:
    library("huggingface_hub")
    try:
        folder = download(repository, revision, SETTINGS)
        for name in WEIGHTS if weights else ():
            download(repository, revision, [SETTINGS[0], name, f"{name}.index.json"])
            if files := weight_files(folder):
                names = [file.relative_to(folder).as_posix() for file in files]
                return download(repository, revision, names)
    except Exception as error:  # The hub's client raises its own errors, and its HTTP library's.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"There is no folder {repository}, and the hub gave no model by that name: {reason}\n"
            "Where there is no network, download the model beforehand and name its folder."
        ) from None
    return folder
