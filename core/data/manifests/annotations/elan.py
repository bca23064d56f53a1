"""ELAN's EAF."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from motet.core.data.manifests.annotations.spans import Annotation, Span, Tier, one_line
from motet.utils.errors import InputError

ADVICE = "Open the file in ELAN, and save it again."


def read_elan(text: str, path: Path) -> Annotation:
    try:
        root = ElementTree.fromstring(text.lstrip())
        document = _Document(root)
        return Annotation([document.tier(name) for name in document.tiers], _media(root))
    except (ElementTree.ParseError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). {ADVICE}") from None
    except KeyError as error:
        raise InputError(f"{path} is damaged: it lacks {error}. {ADVICE}") from None


def _media(root: Element) -> dict[str, float]:
    media = {}
    for each in root.iter("MEDIA_DESCRIPTOR"):
        name = PureWindowsPath(unquote(each.get("MEDIA_URL", ""))).name
        media[name] = float(each.get("TIME_ORIGIN", 0)) / 1000
    return media


class _Document:
    def __init__(self, root: Element) -> None:
        if root.find("HEADER[@TIME_UNITS]") is not root.find("HEADER[@TIME_UNITS='milliseconds']"):
            raise ValueError("its times are not in milliseconds")
        self.tiers = {tier.attrib["TIER_ID"]: tier for tier in root.iter("TIER")}
        self._annotations = {
            each.attrib["ANNOTATION_ID"]: each for each in root.iterfind("TIER/ANNOTATION/*")
        }
        self._seconds = {
            slot.attrib["TIME_SLOT_ID"]: float(time) / 1000 if time else None
            for slot in root.iter("TIME_SLOT")
            for time in [slot.get("TIME_VALUE")]
        }

    def tier(self, name: str) -> Tier:
        """Parts without times of their own, such as a sentence's words, make one span together."""
        texts: dict[tuple[str, str], list[str]] = defaultdict(list)
        for annotation in self.tiers[name].iterfind("ANNOTATION/*"):
            texts[self._slots(annotation)] += annotation.findtext("ANNOTATION_VALUE", "").split(
                "\n"
            )
        following = {first: last for first, last in texts if self._seconds[first] is None}
        spans = []
        for (first, last), lines in texts.items():
            if (start := self._seconds[first]) is None:
                continue
            while (end := self._seconds[last]) is None:
                first, last = last, following.pop(last)
                lines = lines + texts[first, last]
            if text := one_line(lines):
                spans.append(Span(start, end, text))
        if following:
            raise ValueError(f"an annotation of the tier '{name}' has no time")
        return Tier(name, spans, self._participant(name), "PARENT_REF" in self.tiers[name].attrib)

    def _slots(self, annotation: Element) -> tuple[str, str]:
        if parent := annotation.get("ANNOTATION_REF"):
            return self._slots(self._annotations[parent])
        return annotation.attrib["TIME_SLOT_REF1"], annotation.attrib["TIME_SLOT_REF2"]

    def _participant(self, name: str) -> str:
        own, parent = (self.tiers[name].get(key, "") for key in ("PARTICIPANT", "PARENT_REF"))
        return own.strip() or (parent and self._participant(parent))
