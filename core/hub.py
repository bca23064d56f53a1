"""Download a model's files from the Hugging Face hub, by their names."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

# owner/name[@revision]
HUB_ID = re.compile(r"(\w[\w.-]*)/(\w[\w.-]*)(?:@(\S+))?")


def download(repository: str, revision: str | None, names: Sequence[str]) -> Path:
    """The cached folder with the first of `names`, and those of the others that the model has.

    Each file is asked for by name, because some mirrors of the hub serve files but no listing.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    first, *others = names
    path = Path(hf_hub_download(repository, first, revision=revision))
    folder = path.parents[first.count("/")]
    for name in others:
        # The folder is named after its commit, of which the cache also knows what it lacks.
        if try_to_load_from_cache(repository, name, revision=folder.name) is None:
            with suppress(EntryNotFoundError):
                hf_hub_download(repository, name, revision=revision)
    return folder
