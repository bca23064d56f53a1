"""The keys that a sweep varies, and the values that each may take."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from motet.utils.errors import InputError

# Values stay text, as a flag has them, so that each means just what it would in `motet run`.
Settings = dict[str, str]
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
RANGE = re.compile(rf"({NUMBER}):({NUMBER})(?::(.*))?")
TOKEN = re.compile(r"""(?<!\w)("[^"]*"|'[^']*')|.""", re.DOTALL)
FORMS = "Write KEY=A,B,C for a list, or KEY=LOW:HIGH or KEY=LOW:HIGH:log for a range."


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, which are whole if both of those are ints."""

    low: float
    high: float
    log: bool

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def __contains__(self, text: str) -> bool:
        pattern = r"[-+]?\d+" if self.is_whole else NUMBER
        return bool(re.fullmatch(pattern, text)) and self.low <= float(text) <= self.high

    def text_of(self, value: float) -> str:
        """Three significant digits are easier to read and to type again, if the range has room."""
        if self.is_whole:
            return str(int(value))
        short = float(f"{value:.3g}")
        is_close = self.log or abs(short - value) < (self.high - self.low) / 1000
        return repr(short if is_close and self.low <= short <= self.high else value)


Space = Mapping[str, tuple[str, ...] | Range]


def read_space(arguments: Sequence[str]) -> Space:
    """From the values of `--vary`.

    >>> read_space(["snr=[0,5],[5,15]", "lr=1e-4:1e-2:log"])
    {'snr': ('[0,5]', '[5,15]'), 'lr': Range(low=0.0001, high=0.01, log=True)}
    """
    space: dict[str, tuple[str, ...] | Range] = {}
    for argument in arguments:
        key, _, text = map(str.strip, argument.partition("="))
        if key in space:
            raise InputError(f"--vary names '{key}' twice. Give all its values in one list.")
        values = _split_at_commas(text)
        if not key or not all(values):
            raise InputError(f"Can't read --vary '{argument}'. {FORMS}")
        found = RANGE.fullmatch(text)
        space[key] = _range(key, *found.groups()) if found else tuple(dict.fromkeys(values))
    return space


def holds(space: Space, settings: Settings) -> bool:
    return all(settings[key] in values for key, values in space.items())


def examples_of(space: Space) -> list[Settings]:
    """A few settings that between them have each listed value, and both ends of each range."""
    texts = {
        key: tuple(map(each.text_of, (each.low, each.high))) if isinstance(each, Range) else each
        for key, each in space.items()
    }
    count = max(map(len, texts.values()))
    return [{key: each[n % len(each)] for key, each in texts.items()} for n in range(count)]


def settings_text(settings: Settings) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def _range(key: str, low: str, high: str, scale: str | None) -> Range:
    if scale not in (None, "log"):
        raise InputError(f"--vary {key}: a range can't end in ':{scale}'. {FORMS}")
    ends = (int(end) if end.lstrip("+-").isdecimal() else float(end) for end in (low, high))
    found = Range(next(ends), next(ends), log=bool(scale))
    if found.low >= found.high:
        raise InputError(f"--vary {key}: {low} must be lower than {high}.")
    if found.log and found.low <= 0:
        raise InputError(f"--vary {key}: a logarithmic range must start above 0.")
    return found


def _split_at_commas(text: str) -> list[str]:
    """Commas within brackets or quotes belong to a value."""
    values, depth = [""], 0
    for token in (match[0] for match in TOKEN.finditer(text)):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == "," and not depth:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]
