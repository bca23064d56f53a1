"""What a pretrained model makes of a run's data before it is tuned. One rank a disk does this."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import torch

from motet.core.data import AudioError, DynamicItemDataset, read_audio
from motet.core.inference import load_model
from motet.core.metrics import ErrorRate
from motet.core.pretrained import Whisper, WhisperTokenizer
from motet.core.pretrained.sources import find_pretrained
from motet.core.pretrained.whisper_tokenizer import AUTO
from motet.core.text import normalize_text
from motet.utils.errors import InputError
from motet.utils.files import write_json

UTTERANCES_FOR_LANGUAGE = 5


def score_untuned(
    source: str,
    language: str | None,
    sets: Mapping[str, DynamicItemDataset],
    folder: Path,
    device: str,
    skip_bad_audio: bool,
) -> dict[str, dict[str, float]]:
    """Each set's error rates, which also go into `folder`, with the errors themselves."""
    model, scores = load_model(source, device=device, language=language), {}
    for name, dataset in sets.items():
        rows, results = [], model.transcribe_each(dataset.column("wav"))
        for row in zip(dataset.column("id"), results, dataset.column("text"), strict=True):
            if not isinstance(row[1], InputError):
                rows.append(row)
            elif not skip_bad_audio:
                raise InputError(f"Utterance '{row[0]}' of the {name} set: {row[1]}")
        errors = word_errors(rows, language)
        errors.write_stats(folder / f"wer_{name}.txt")
        scores[name] = rates_of(errors)
    write_json(folder / "scores.json", scores)
    return scores


def word_errors(rows: Iterable[tuple[str, str, str]], language: str | None) -> ErrorRate:
    """Of ids with what was heard and said, without the case and punctuation of a corpus's style."""
    errors = ErrorRate()
    for id, *texts in rows:
        heard, said = (normalize_text(text, language, fold=True) for text in texts)
        errors.append([id], [heard], [said])
    return errors


def rates_of(errors: ErrorRate) -> dict[str, float]:
    summary = errors.summarize()
    return {key: summary[key] for key in ("WER", "CER")}


@torch.no_grad()
def detect_language(source: str, dataset: DynamicItemDataset) -> str:
    """The code of the language that a Whisper hears in a few utterances."""
    folder = find_pretrained(source, weights=True)
    tokenizer = WhisperTokenizer(folder, AUTO)
    if not tokenizer.language_ids:
        return "en"
    model, wavs = Whisper(folder).eval(), dataset.column("wav")
    votes = torch.zeros(len(tokenizer.language_ids))
    for wav in wavs[:: max(1, len(wavs) // UTTERANCES_FOR_LANGUAGE)][:UTTERANCES_FOR_LANGUAGE]:
        try:
            signal = read_audio(wav, model.sample_rate)
        except AudioError:
            continue  # Training reports it, or skips it.
        encoded, _ = model(signal[None], torch.tensor([len(signal)]))
        scores = model.predict(encoded, torch.tensor([tokenizer.prompt[:1]]))
        votes += scores[0, 0, tokenizer.language_ids].softmax(0)
    return tokenizer._language_of(tokenizer.language_ids[int(votes.argmax())])
