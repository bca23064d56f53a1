"""How many of `segment`'s cuts fall inside a word, when a set is joined into one recording.

python -m tests.benchmarks.segmenting MODEL DATA --foreign OTHER_DATA

The words' edges are those that PocketSphinx finds in each original utterance, so they owe nothing
to Motet's alignment: pip install pocketsphinx.
Its model is of English. An utterance with a word that it lacks is not judged.
"""

import json
import random
from bisect import bisect

import pocketsphinx
from rapidfuzz.distance import Levenshtein

from motet.core.data import read_audio, read_manifest
from motet.core.evaluation.mismatch import MAX_MISMATCH
from motet.core.segmenting.by_text import utterances_of
from motet.core.segmenting.cuts import Lengths
from motet.core.segmenting.detector import Detector
from tests.benchmarks.joined import RATE, Joined, damaged, parser_for

# PocketSphinx's frames are 10 ms apart, and 26 ms long.
TOLERANCE_SECONDS = 0.02


def reference_words(joined):
    """The text, start and end of each word, or of a whole utterance, whose text is None."""
    if (stored := joined.runs.folder / f"words-{joined.said[-1].end:.3f}.json").exists():
        return json.loads(stored.read_text())
    decoder, words = pocketsphinx.Decoder(lm=None, bestpath=False, loglevel="FATAL"), []
    for text, start, end in joined.said:
        found = []
        if all(map(decoder.lookup_word, text.lower().split())):
            samples = read_audio(joined.audio, RATE, offset=start, duration=end - start)
            decoder.set_align_text(text.lower())
            decoder.start_utt()
            decoder.process_raw((32767 * samples).short().numpy().tobytes(), full_utt=True)
            decoder.end_utt()
            found = [each for each in decoder.seg() or () if each.word[0] not in "<[("]
        if len(found) == len(text.split()):
            words += [
                (word, start + each.start_frame / 100, start + (each.end_frame + 1) / 100)
                for word, each in zip(text.split(), found, strict=True)
            ]
        else:
            words.append((None, start, end))
    stored.write_text(json.dumps(words))
    return words


def report(title, runs, words, joined):
    """`runs` are lists of pieces. A cut that two pieces share counts once."""
    starts, depths = [start for _, start, _ in words], []
    for pieces in runs:
        for time in {time for piece in pieces for time in (piece.start, piece.end)}:
            text, start, end = words[max(bisect(starts, time) - 1, 0)]
            if text or not start < time < end:
                depths.append(min(time - start, end - time))
    inside = [sum(depth > margin for depth in depths) for margin in (0, TOLERANCE_SECONDS)]
    pieces = [piece for run in runs for piece in run]
    middles = [(start + end) / 2 for text, start, end in words if text]
    kept = sum(bisect(middles, p.end) - bisect(middles, p.start) for p in pieces) / len(runs)
    print(
        f"{title}: {inside[0]} of {len(depths)} cuts inside a word "
        f"({inside[0] / len(depths):.2%}), {inside[1]} by over {TOLERANCE_SECONDS} s; "
        f"{kept / len(middles):.1%} of the words kept"
        + (_wrong_words(pieces, words) if hasattr(pieces[0], "text") else "")
    )


def _wrong_words(pieces, words):
    middles, errors, count = [(start + end) / 2 for _, start, end in words], 0, 0
    for piece in pieces:
        first, stop = bisect(middles, piece.start), bisect(middles, piece.end)
        if all(text for text, _, _ in words[max(first - 1, 0) : stop + 1]):
            said = [text for text, _, _ in words[first:stop]]
            errors, count = (
                errors + Levenshtein.distance(said, piece.text.split()),
                count + len(said),
            )
    return f", {errors / count:.2%} wrong"


def report_edges(alignment, words):
    found = [word for word in alignment.words if not word.is_unspoken]
    middles, errors = [(word.start + word.end) / 2 for word in found], []
    for text, start, end in words:
        if (word := found[min(bisect(middles, start), len(found) - 1)]).text == text:
            errors += [abs(word.start - start), abs(word.end - end)]
    near = sum(error <= 0.05 for error in errors) / len(errors)
    print(f"words' edges: {1000 * sum(errors) / len(errors):.0f} ms apart, {near:.0%} within 50 ms")


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--foreign", required=True, help="data whose sentences were not spoken")
    parser.add_argument("--draws", type=int, default=3)
    args = parser.parse_args()
    joined, foreign = Joined(args), read_manifest(args.foreign, measure=False)["text"].to_pylist()
    words, detector = reference_words(joined), Detector()

    def aligned(sentences, joint):
        return joined.model._alignment(joined.audio, joint.join(each.text for each in sentences))

    texts = [damaged(joined.said, foreign, random.Random(seed)) for seed in range(args.draws)]
    alignments = {
        "exact, lines": [aligned(joined.said, "\n")],
        "exact, one line": [aligned(joined.said, " ")],
        "damaged, lines": [aligned(text, "\n") for text in texts],
        "damaged, one line": [aligned(text, " ") for text in texts],
    }
    report_edges(alignments["exact, lines"][0], words)
    for lengths in Lengths(1, 20), Lengths(1, 8):
        print(f"from {lengths.shortest} to {lengths.longest} s")
        for title, found in alignments.items():
            runs = [
                utterances_of(a, [None] * len(a.words), lengths, MAX_MISMATCH)[0] for a in found
            ]
            report(f"  {title}", runs, words, joined)
        report("  no text", [detector.utterances(joined.audio, lengths)[0]], words, joined)


if __name__ == "__main__":
    main()
