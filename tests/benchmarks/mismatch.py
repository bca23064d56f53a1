"""How many spoilt transcripts `motet check --model` puts among its worst 7%.

python -m tests.benchmarks.mismatch MODEL DATA

In each draw 5% of the transcripts are spoilt: half swapped with another's, and half cut in half.
"""

import random

from motet.core.evaluation.mismatch import MAX_MISMATCH, mismatch_of
from motet.core.inference import load_model
from tests.benchmarks.joined import StoredRuns, parser_for, rows_of, some_of

DRAWS = 200


def spoil(texts, rng):
    spoilt = {}
    for index in some_of(texts, 0.05, rng):
        words, other = texts[index].split(), rng.choice(texts[:index] + texts[index + 1 :])
        halves = words[: len(words) // 2], words[(len(words) + 1) // 2 :]
        spoilt[index] = rng.choice([other, " ".join(rng.choice(halves))])
    return spoilt


def main():
    args = parser_for(__doc__).parse_args()
    rows, model = rows_of(args), load_model(args.model)
    if args.store:
        StoredRuns(model, args.model, args.store)
    texts, heard = [row["text"] for row in rows], model.transcribe([row["wav"] for row in rows])
    right, shares = list(map(mismatch_of, texts, heard)), []
    for seed in range(DRAWS):
        spoilt = spoil(texts, random.Random(seed))
        scores = [
            mismatch_of(spoilt[n], heard[n]) if n in spoilt else x for n, x in enumerate(right)
        ]
        worst = sorted(range(len(rows)), key=lambda n: -scores[n])[: round(0.07 * len(rows))]
        shares.append(len(spoilt.keys() & worst) / len(spoilt))
    print(
        f"{len(rows)} utterances, {DRAWS} draws: {sum(shares) / DRAWS:.1%} of the spoilt are in "
        f"the worst 7%, and {min(shares):.0%} in the worst draw. Of the right transcripts, "
        f"{sum(x > MAX_MISMATCH for x in right)} are over {MAX_MISMATCH}; "
        f"the highest is {max(right):.2f}."
    )


if __name__ == "__main__":
    main()
