"""Errors on rare words and on the others, without and with the rare words as hotwords.

python -m tests.benchmarks.hotwords MODEL DATA COMMON [--weights 0.5 1 2]

A word of DATA is rare if the transcripts of COMMON never have it. One list holds all rare words,
and as many distractors: the least frequent words of COMMON that DATA doesn't have. An error counts
for the word that was said, and an insertion for the word that was written.
"""

import random
import time
from collections import Counter

from motet.core.data import read_manifest
from motet.core.decoding.hotwords import DEFAULT_WEIGHT
from motet.core.inference import load_model
from motet.core.metrics.alignment import Alignment
from tests.benchmarks.recognized import encode, parser_for, search, words_of


def hotword_list(utterances, common_texts):
    counts = Counter(word for text in common_texts for word in words_of(text))
    said = {word for each in utterances for word in each.said}
    rare, unsaid = sorted(said - counts.keys()), sorted(counts.keys() - said)
    random.Random(0).shuffle(unsaid)
    return rare + sorted(unsaid, key=counts.get)[: len(rare)]


def report(title, model, utterances, listed):
    started = time.process_time()
    transcripts = search(model, utterances)
    seconds = time.process_time() - started
    words = Counter(word in listed for each in utterances for word in each.said)
    errors = Counter(
        (edit.reference or edit.hypothesis) in listed
        for each, transcript in zip(utterances, transcripts, strict=True)
        for edit in Alignment("", each.said, words_of(transcript))
        if edit.operation != "="
    )
    rare, other = (
        f"{errors[kind] / max(words[kind], 1):.2%} ({errors[kind]} in {words[kind]})"
        for kind in (True, False)
    )
    total = errors.total() / words.total()
    print(f"{title:12} rare {rare}, others {other}, WER {total:.2%}, search {seconds:.1f} s of CPU")


def compare(model, utterances, hotwords, weights):
    print(f"{len(utterances)} utterances, {len(hotwords)} hotwords")
    model.set_hotwords(None)
    report("no hotwords", model, utterances, set(hotwords))
    for weight in weights:
        model.set_hotwords(hotwords, weight)
        report(f"weight {weight:g}", model, utterances, set(hotwords))


def main():
    parser = parser_for(__doc__)
    parser.add_argument("common", help="a manifest or folder, whose words are not rare")
    parser.add_argument("--weights", type=float, nargs="+", default=[DEFAULT_WEIGHT])
    args = parser.parse_args()
    model = load_model(args.model)
    utterances = encode(model, args.data, args.every)
    common = read_manifest(args.common, measure=False)["text"].to_pylist()
    compare(model, utterances, hotword_list(utterances, common), args.weights)


if __name__ == "__main__":
    main()
