"""Find the recipes and templates that ship with Motet, and those in a user's folder."""

import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path

from motet.utils.errors import InputError, did_you_mean

# Of several YAML files in a folder, the first of these is the one meant by the folder's name.
DEFAULTS = ("train", "ctc")
RUN_LINE = re.compile(r"^#\s*Run:\s*python3?\s+(\S+\.py)\s", re.MULTILINE)


@dataclass(frozen=True)
class Entry:
    """A YAML file, and the folder of the script that runs it."""

    name: str
    folder: Path
    yaml: Path
    is_shipped: bool = False

    @property
    def description(self) -> str:
        comments = (line.strip("# \t") for line in self._text().splitlines() if line[:1] == "#")
        return next((line for line in comments if line and not line.startswith("Run:")), "")

    @property
    def script(self) -> Path:
        named = RUN_LINE.search(self._text())
        script = self.folder / (named[1] if named else "train.py")
        if not script.is_file():
            raise InputError(
                f"There is no {script} to run {self.yaml.name}. Name another script in a comment "
                f"of that file: '# Run: python SCRIPT.py {self.yaml.name}'."
            )
        return script

    def _text(self) -> str:
        return self.yaml.read_text(encoding="utf-8-sig", errors="replace")


def recipes() -> list[Entry]:
    return [
        Entry(f"{yaml.parents[1].name}/{yaml.stem}", yaml.parents[1], yaml, True)
        for yaml in sorted(_package_folder("recipes").glob("*/hparams/*.yaml"))
    ]


def templates() -> list[Entry]:
    return [
        Entry(yaml.parent.name, yaml.parent, yaml, True)
        for yaml in sorted(_package_folder("templates").glob("*/train.yaml"))
    ]


def find(name: str, yaml: str | None = None) -> Entry:
    """What `name` means: first a user's file or folder, then a template, then a recipe."""
    entries = _local(Path(name)) or _shipped(name.rstrip("/"))
    if yaml is not None:
        folder = entries[0].folder
        places = Path(yaml), folder / yaml, folder / "hparams" / yaml
        if chosen := next((place for place in places if place.is_file()), None):
            return Entry(yaml, folder, chosen, entries[0].is_shipped and chosen != Path(yaml))
        raise InputError(f"There is no {yaml}, here or in {folder}.")
    usual = [entry for stem in DEFAULTS for entry in entries if entry.yaml.stem == stem]
    if len(entries) > 1 and not usual:
        raise InputError(f"Name one of these: {', '.join(entry.name for entry in entries)}.")
    return (usual or entries)[0]


def _local(path: Path) -> list[Entry]:
    if path.is_file() and path.suffix in (".yaml", ".yml"):
        folder = path.absolute().parent
        return [Entry(str(path), folder.parent if folder.name == "hparams" else folder, path)]
    # A corpus may well lie in a folder of its recipe's name, but has no script.
    if not path.is_dir() or not any(path.glob("*.py")):
        return []
    yamls = sorted([*path.glob("*.y*ml"), *path.glob("hparams/*.y*ml")])
    return [Entry(str(yaml), path, yaml) for yaml in yamls]


def _shipped(name: str) -> list[Entry]:
    kinds = {"templates": templates(), "recipes": recipes()}
    for kind, entries in kinds.items():
        wanted = name.removeprefix(f"{kind}/")
        if found := [entry for entry in entries if wanted in (entry.name, entry.folder.name)]:
            return found
    if Path(name).exists():
        raise InputError(f"{name} is neither a YAML file nor a folder with one and a script.")
    names = [entry.name for entries in kinds.values() for entry in entries]
    hint = did_you_mean(name, names) or " See `motet list`."
    raise InputError(f"There is no recipe, template or folder '{name}'.{hint}")


def _package_folder(name: str) -> Path:
    # Found and not imported: core doesn't depend on what is built on it.
    spec = importlib.util.find_spec(f"motet.{name}")
    assert spec and spec.origin
    return Path(spec.origin).parent
