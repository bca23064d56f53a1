"""How many words `align` places within their own utterance, in a set joined into one recording.

python -m tests.benchmarks.alignment MODEL DATA --foreign OTHER_DATA

The text is exact, or has 5% of its sentences dropped and 5% foreign ones added. It is given as a
line for each sentence, and as one line without punctuation.
"""

import random
import time

from motet.core.data import read_manifest
from tests.benchmarks.joined import Joined, damaged, parser_for


def count(joined, sentences, joint):
    """Words inside their utterance, spoken words, foreign sentences left out, foreign sentences."""
    words = iter(joined.model.align(joined.audio, joint.join(s.text for s in sentences)).words)
    inside, left_out = [], []
    for text, start, end in sentences:
        own = [next(words) for _ in text.split()]
        if start is None:
            left_out.append(all(word.start == word.end for word in own))
        else:
            inside += [start <= word.start < word.end <= end for word in own]
    return sum(inside), len(inside), sum(left_out), len(left_out)


def report(title, counts):
    inside, words, left_out, foreign = map(sum, zip(*counts, strict=True))
    line = f"{title}: {inside / words:.2%} of {words:,} words inside their utterance"
    print(line + (f"; {left_out} of {foreign} foreign sentences left out" if foreign else ""))


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--foreign", required=True, help="data whose sentences were not spoken")
    parser.add_argument("--draws", type=int, default=5)
    args = parser.parse_args()
    joined, foreign = Joined(args), read_manifest(args.foreign, measure=False)["text"].to_pylist()
    texts = [damaged(joined.said, foreign, random.Random(seed)) for seed in range(args.draws)]
    for form, joint in ("lines", "\n"), ("one line", " "):
        report(f"exact, {form}", [count(joined, joined.said, joint)])
        began = time.process_time()
        report(f"damaged, {form}", [count(joined, text, joint) for text in texts])
    search, model = (time.process_time() - began) / args.draws, sum(joined.runs.seconds.values())
    print(
        f"the model took {model:.0f} s, and all else {search:.1f} s: {search / model:.1%} of that"
    )


if __name__ == "__main__":
    main()
