"""The names that people and toolkits give to columns."""

import re
from collections.abc import Iterable
from itertools import permutations

WEIGHT = "sampling_weight"
CANONICAL = ("id", "wav", "duration", "text", "speaker", "label")

# For each role, tiers of names. A name in an earlier tier wins; two in one tier are ambiguous.
_TIERS = {
    "id": ["id", "uttid utteranceid segmentid", "utt key sampleid clipid audioid"],
    "wav": [
        "wav",
        "audio audiofile audiofilename audiofilepath audiopath wavfile wavfilename wavpath "
        "file filename filepath path",
        "recording clip sound soundfile mp3 flac",
    ],
    "duration": ["duration", "dur audioduration", "length audiolength seconds"],
    "text": [
        "text",
        "transcript transcription sentence wrd",
        "words txt transcripts normalizedtext",
        "utterance",
    ],
    "speaker": ["speaker", "speakerid spk spkid clientid", "speakername talker"],
    "label": ["label", "labels class classname", "category emotion emo"],
    "start": ["offset", "start starttime begin begintime"],
    "end": ["stop end", "stoptime endtime"],
    "start_sample": ["startsample startsamples"],
    "stop_sample": ["stopsample stopsamples endsample endsamples"],
    "sample_count": ["numsamples nsamples durationsamples lengthsamples"],
    "channel": ["channelselector", "channel"],
}
_ROLES = {
    name: (role, tier)
    for role, tiers in _TIERS.items()
    for tier, names in enumerate(tiers)
    for name in names.split()
}
TIMES = ("duration", "start", "end")
SEGMENT_ROLES = ("start", "end", "start_sample", "stop_sample", "channel")
SECONDS_IN = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "millis", "millisec", "milliseconds"], 0.001),
    # As ELAN exports them.
    **dict.fromkeys(["ssmsec", "hhmmssms"], 1.0),
    **dict.fromkeys(["min", "mins", "minutes"], 60.0),
}
_WITH_UNIT = re.compile(rf"(.+?)(?:in)?({'|'.join(SECONDS_IN)})")

# Other words for a segment's start and end. They count only in pairs, over columns of times.
_SPAN_WORDS = {
    "start": "end stop finish offset",
    "begin": "end stop finish offset",
    "beginning": "end ending",
    "beg": "end",
    "onset": "offset end",
    "from": "to until till",
    "in": "out",
    "tmin": "tmax",
    "xmin": "xmax",
    "t0": "t1",
    "t1": "t2",
    "anfang": "ende",
    "beginn": "ende",
    "début": "fin",
    "debut": "fin",
    "inicio": "fin",
}
_EDGE = re.compile(
    r"(?P<before>seg|segment|utt|utterance|clip|chunk|audio|time|timestamp|t|ts|sample)?"
    rf"(?P<word>{'|'.join([*_SPAN_WORDS, *' '.join(_SPAN_WORDS.values()).split()])})"
    r"(?:time|timestamp|ts|pos|position|point|frame)?"
    rf"(?:(?:in)?(?P<unit>samples?|{'|'.join(SECONDS_IN)}))?"
)
SPLIT_COLUMNS = ("split", "set", "subset", "partition", "part", "fold", "dataset", "datasplit")
_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["valid", "validation", "val", "dev", "devel", "development"], "valid"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def meaning(name: str) -> tuple[str, int, float | None] | None:
    """A column's role, its tier, and the seconds in its unit if it names one.

    >>> meaning("Duration [ms]"), meaning("Speaker ID"), meaning("notes")
    (('duration', 0, 0.001), ('speaker', 1, None), None)
    """
    bare = plain(name)
    if bare in _ROLES:
        return *_ROLES[bare], None
    if len(bare) < 40 and (match := _WITH_UNIT.fullmatch(bare)):
        role, tier = _ROLES.get(match[1], ("", 0))
        if role in TIMES:
            return role, tier, SECONDS_IN[match[2]]
    return None


def unit_of(name: str) -> float | None:
    if found := meaning(name):
        return found[2]
    return SECONDS_IN.get(edge["unit"]) if (edge := edge_of(name)) else None


def role_of(name: str) -> str | None:
    found = meaning(name)
    return found[0] if found else None


def candidates(role: str, names: Iterable[str]) -> list[str]:
    """The best-placed names for a role. The role's own name, exactly so, beats all."""
    tiers = {name: found[1] for name in names if (found := meaning(name)) and found[0] == role}
    if role in tiers and tiers[role] == 0:
        return [role]
    return [name for name, tier in tiers.items() if tier == min(tiers.values())]


def edge_of(name: str) -> re.Match[str] | None:
    """The parts of a name that may be a segment's start or end."""
    return _EDGE.fullmatch(plain(name))


def span_roles(roles: dict[str, str], timed: list[str]) -> dict[str, str]:
    """`roles`, with the start and end that the columns of times give under less usual names.

    >>> span_roles({"start": "offset"}, ["onset", "offset"])
    {'start': 'onset', 'end': 'offset'}
    """
    edges = {name: edge for name in timed if (edge := edge_of(name))}
    words = {name: edge["word"] for name, edge in edges.items()}
    pairs = [
        (first, last)
        for first, last in permutations(edges, 2)
        if words[last] in _SPAN_WORDS.get(words[first], "").split()
        and edges[first]["before"] == edges[last]["before"]
    ]
    start, has_length = roles.get("start", ""), "duration" in roles or "sample_count" in roles
    if {"start_sample", "stop_sample"} <= roles.keys():
        return roles
    if words.get(start) == "offset" and has_length:
        # It is a start, as in NeMo, unless an onset stands beside it.
        pairs = [(first, last) for first, last in pairs if (words[first], last) == ("onset", start)]
    elif start:
        is_complete = "end" in roles and words.get(start) != "offset"
        pairs = [] if is_complete else [p for p in pairs if start in p or "end" in roles]
    found: tuple[str, ...] = min(pairs, key=lambda pair: words[pair[1]] == "offset", default=())
    if not found and not start and has_length and "start_sample" not in roles:
        found = tuple(
            name for name in edges if words[name] in ("start", "begin", "onset", "offset")
        )
        found = found if len(found) == 1 else ()
    if not found:
        return roles
    in_samples = any("sample" in plain(name) for name in found)
    new = zip(
        ("start_sample", "stop_sample") if in_samples else ("start", "end"), found, strict=False
    )
    return {role: roles[role] for role in roles if role not in SEGMENT_ROLES[:4]} | dict(new)


def split_named(name: str) -> str | None:
    """The split that a folder's name or a cell stands for.

    >>> split_named("dev-clean"), split_named("TRAIN"), split_named("contest")
    ('valid', 'train', None)
    """
    found = [_SPLITS[word] for word in re.findall(r"[^\W\d_]+", name.lower()) if word in _SPLITS]
    # Kaldi's train_dev is for validation, and Common Voice's cv-valid-train for training.
    return found[-1] if found else None
