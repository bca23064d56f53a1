"""How well `word.confidence` tells right words from wrong ones.

python -m tests.benchmarks.confidence MODEL DATA

A written word is wrong if it is a substitution or an insertion, without case and punctuation. The
AUC is the chance that a right word has a higher confidence than a wrong one.
"""

from itertools import pairwise

import numpy as np

from motet.core.inference import load_model
from motet.core.metrics.alignment import Alignment
from tests.benchmarks.recognized import encode, parser_for, search, words_of

BANDS = (0, 0.5, 0.9, 0.99, 1)


def judged(utterances, transcripts):
    """Each written word's confidence, and whether it is right."""
    confidences, is_right = [], []
    for each, transcript in zip(utterances, transcripts, strict=True):
        heard = [(text, w.confidence) for w in transcript.words for text in words_of(w.text)]
        edits = Alignment("", each.said, [text for text, _ in heard])
        confidences += [confidence for _, confidence in heard]
        is_right += [edit.operation == "=" for edit in edits if edit.operation != "D"]
    return np.array(confidences), np.array(is_right)


def auc(confidences, is_right):
    right, wrong = confidences[is_right, None], confidences[~is_right]
    return (right > wrong).mean() + (right == wrong).mean() / 2


def report(model, utterances):
    confidences, is_right = judged(utterances, search(model, utterances))
    print(f"{len(is_right)} words, {sum(~is_right)} wrong, AUC {auc(confidences, is_right):.3f}")
    bands = np.digitize(confidences, BANDS[1:-1])
    for band, (low, high) in enumerate(pairwise(BANDS)):
        if len(inside := is_right[bands == band]):
            print(f"confidence {low} to {high}: {len(inside)} words, {inside.mean():.1%} right")


def main():
    args = parser_for(__doc__).parse_args()
    model = load_model(args.model)
    report(model, encode(model, args.data, args.every))


if __name__ == "__main__":
    main()
