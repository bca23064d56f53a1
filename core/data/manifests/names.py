"""The names that people and toolkits give to columns."""

import re
from collections.abc import Iterable

WEIGHT = "sampling_weight"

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
    **dict.fromkeys(["ms", "msec", "millis", "milliseconds"], 0.001),
    **dict.fromkeys(["min", "mins", "minutes"], 60.0),
}
_WITH_UNIT = re.compile(rf"(.+?)(?:in)?({'|'.join(SECONDS_IN)})")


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
    found = meaning(name)
    return found[2] if found else None


def role_of(name: str) -> str | None:
    found = meaning(name)
    return found[0] if found else None


def candidates(role: str, names: Iterable[str]) -> list[str]:
    """The best-placed names for a role. The role's own name, exactly so, beats all."""
    tiers = {name: found[1] for name in names if (found := meaning(name)) and found[0] == role}
    if role in tiers and tiers[role] == 0:
        return [role]
    return [name for name, tier in tiers.items() if tier == min(tiers.values())]
