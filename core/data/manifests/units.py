"""Tell whether times count seconds, milliseconds or samples, where no name says so."""

import logging
from dataclasses import dataclass
from typing import Literal

import numpy as np

from motet.core.data.manifests.headers import FEW, sample_headers, spread
from motet.core.data.manifests.names import plain
from motet.core.data.manifests.raw import Raw
from motet.core.data.segment import OVERHANG_SECONDS
from motet.core.data.tables import Column

logger = logging.getLogger(__name__)

Unit = Literal["seconds", "milliseconds", "samples"]
UNITS: tuple[Unit, ...] = ("seconds", "milliseconds", "samples")
SAMPLE_RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000)
# A typical segment this long is not counted in seconds.
MANY_SECONDS = 600
# Nor is one this long counted in milliseconds, under SpeechBrain's name for an end in samples.
MANY_SAMPLES = 3200
# Codecs pad a little, and manifests round.
SLACK_SECONDS = 0.1


@dataclass(frozen=True)
class Spans:
    """A few rows' starts and ends as written, beside the lengths and rates of their files."""

    starts: np.ndarray
    ends: np.ndarray
    seconds: np.ndarray
    rates: np.ndarray

    @classmethod
    def sample(cls, files: Column, starts: np.ndarray, ends: np.ndarray) -> "Spans":
        heard = sample_headers(files, np.flatnonzero(ends > starts), FEW)
        rows = [(starts[row], ends[row], info.duration, info.sample_rate) for row, info in heard]
        return cls(*np.reshape(rows, (-1, 4)).T)

    def are_already_cut(self, unit: Unit) -> bool:
        """Whether each file is just its span, so that the times only say where it came from."""
        starts, ends = self._in_seconds(unit)
        whole = np.abs(ends - starts - self.seconds) <= SLACK_SECONDS
        return bool(np.any(ends > self.seconds + SLACK_SECONDS) and whole.mean() >= 0.9)

    def unit(self) -> Unit | None:
        """The unit in which the spans lie within their files, if only one makes sense."""
        if not self.ends.size:
            return None
        if self._share_inside("seconds") >= 0.5:
            return "seconds"
        if self._share_inside("milliseconds") < 0.9:
            return "samples" if self._are_utterances("samples", 120) else None
        # Times in a finer unit lie inside too, but only at the very start of each file.
        reach = np.max(self._in_seconds("milliseconds")[1] / self.seconds)
        return (
            "milliseconds" if reach >= 0.25 and self._are_utterances("milliseconds", 30) else None
        )

    def _in_seconds(self, unit: Unit) -> tuple[np.ndarray, np.ndarray]:
        per_second = self.rates if unit == "samples" else 1000 if unit == "milliseconds" else 1
        return self.starts / per_second, self.ends / per_second

    def _share_inside(self, unit: Unit) -> float:
        return float(np.mean(self._in_seconds(unit)[1] <= self.seconds + OVERHANG_SECONDS))

    def _are_utterances(self, unit: Unit, longest: float) -> bool:
        starts, ends = self._in_seconds(unit)
        return self._share_inside(unit) >= 0.9 and 0.1 <= np.median(ends - starts) <= longest


def unit_of_spans(
    spans: Spans, starts: np.ndarray, ends: np.ndarray, durations: np.ndarray, end_name: str
) -> Unit | None:
    """Go by the durations, then by the audio, then by the numbers. None if it is ambiguous."""
    lengths = ends - starts
    if np.isnan(lengths).all():
        return "seconds"
    ratios = lengths[durations > 0] / durations[durations > 0]
    ratio = np.nanmedian(ratios) if np.isfinite(ratios).any() else np.nan
    typical, whole = np.nanmedian(lengths), are_whole(starts) and are_whole(ends)
    is_stop = plain(end_name) == "stop"
    if np.isclose(ratio, 1000, rtol=0.02):
        return "milliseconds"
    if whole and np.isclose(ratio, SAMPLE_RATES, rtol=0.02).any():
        return "samples"
    if whole and is_stop and typical >= MANY_SAMPLES and not np.isclose(ratio, 1, rtol=0.02):
        return "samples"
    if (unit := spans.unit()) and (whole or unit != "samples"):
        return unit
    if not whole or np.isclose(ratio, 1, rtol=0.02) or typical < MANY_SECONDS:
        return "seconds"
    return "samples" if is_stop else None


def durations_in_seconds(raw: Raw, name: str, wav: Column, durations: np.ndarray) -> np.ndarray:
    """A column that names no unit may hold other things. What must be measured becomes NaN."""
    some = spread(durations, FEW)
    some = some[some > 0]
    if not some.size or not (are_whole(some) or np.median(some) >= 100):
        return durations
    heard = list(sample_headers(wav, np.flatnonzero(durations > 0), FEW))
    if not heard:
        return durations
    ratio = np.median([durations[row] / info.duration for row, info in heard])
    if np.isclose(ratio, 1000, rtol=0.05):
        return durations / 1000
    if np.isclose(ratio, (100, *SAMPLE_RATES), rtol=0.05).any() or ratio > SAMPLE_RATES[0]:
        return np.full_like(durations, np.nan)
    errors = [abs(durations[row] - info.duration) for row, info in heard]
    if plain(name) == "length" and np.median(errors) > 1:
        logger.warning(
            "%s: '%s' is not the audio's length in seconds, so that is measured.", raw.name, name
        )
        return np.full_like(durations, np.nan)
    return durations


def are_whole(values: np.ndarray) -> bool:
    return not np.any(values % 1 > 0)
