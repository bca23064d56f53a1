"""Lhotse's cuts. Each supervision becomes a row, and so does a cut that has none."""

from collections.abc import Hashable, Mapping
from typing import Any

from motet.core.data.manifests.raw import shorten
from motet.utils.errors import InputError
from motet.utils.stores.requests import url_of

SAVE_FIRST = "Write the audio to files first, with Lhotse's CutSet.save_audios."


def is_lhotse(entry: Any) -> bool:
    if not isinstance(entry, dict):
        return False
    return (
        "supervisions" in entry
        or "tracks" in entry
        or ("sources" in entry and "sampling_rate" in entry)
    )


def rows_of(cut: Mapping[str, Any], seen: dict[str, Hashable]) -> list[dict[str, Any]]:
    """`seen` holds the ids of the earlier cuts' rows, each with what it stood for."""
    name = shorten(cut.get("id"))
    if "sources" in cut:
        raise InputError(f"{name} is a Lhotse recording. Give the manifest of cuts.")
    if "tracks" in cut:
        raise InputError(f"the cut {name} is mixed from several recordings. {SAVE_FIRST}")
    if not cut.get("recording"):
        raise InputError(f"the cut {name} has no recording, and its features can't stand in.")
    try:
        whole = {"id": cut["id"], "start": 0, "duration": cut["duration"]}
        rows = [_row(cut, supervision) for supervision in cut["supervisions"] or [whole]]
        return [row for row in rows if _claim_id(row, cut["id"], seen)]
    except (AttributeError, IndexError, KeyError, TypeError) as error:
        raise InputError(f"the cut {name} is not as Lhotse writes one ({error!r}).") from None


def _claim_id(row: dict[str, Any], cut: str, seen: dict[str, Hashable]) -> bool:
    """Whether the row is new. A supervision comes again in each window that it reaches into.

    Where the windows hold different parts of it, the later ones get their cut's id as a prefix.
    """
    wav = row["wav"] if isinstance(row["wav"], dict) else {"file": row["wav"]}
    times = round(wav.get("offset", 0), 3), round(row["duration"], 3)
    content = wav["file"], wav.get("channel"), times, row.get("text")
    if row["id"] not in seen:
        seen[row["id"]] = content
    elif seen[row["id"]] == content:
        return False
    else:
        row["id"] = f"{cut}/{row['id']}"
    return True


def _row(cut: Mapping[str, Any], supervision: Mapping[str, Any]) -> dict[str, Any]:
    recording = cut["recording"]
    for transform in recording.get("transforms") or []:
        if transform["name"] != "Resample":
            raise InputError(f"the cut '{cut['id']}' asks for {transform['name']}. {SAVE_FIRST}")
    wav = _channels(recording, supervision.get("channel", cut.get("channel", 0)), cut["id"])
    offset, duration = max(cut["start"] + supervision["start"], 0), supervision["duration"]
    if offset or duration != recording["duration"]:
        wav |= {"offset": float(offset), "duration": float(duration)}
    described = ("text", "speaker", "language", "gender")
    return {
        "id": supervision["id"],
        "wav": wav if len(wav) > 1 else wav["file"],
        "duration": duration,
        **{key: supervision[key] for key in described if key in supervision},
    } | {
        key: value
        for key, value in (supervision.get("custom") or {}).items()
        if isinstance(value, str | int | float) and key not in ("id", "wav", "duration", *described)
    }


def _channels(recording: Mapping[str, Any], channel: int | list[int], cut: str) -> dict[str, Any]:
    wanted = channel if isinstance(channel, list) else [channel]
    source = {number: each for each in recording["sources"] for number in each["channels"]}[
        wanted[0]
    ]
    if source["type"] != "file" and not (source["type"] == "url" and url_of(source["source"])):
        raise InputError(
            f"the cut '{cut}' takes its audio from a {source['type']}, "
            f"{shorten(source['source'])}, and Motet reads files and URLs. {SAVE_FIRST}"
        )
    if sorted(wanted) == sorted(source["channels"]):
        return {"file": source["source"]}
    if len(wanted) > 1:
        raise InputError(f"the cut '{cut}' combines channels {wanted}. {SAVE_FIRST}")
    return {"file": source["source"], "channel": source["channels"].index(wanted[0])}
