"""Every recipe and template, shrunk: its flags, its inputs, and the checks of a finished run."""

import json
import math
from collections import Counter

import numpy as np
import soundfile

from motet.core.cli import catalog, main
from motet.core.data import read_audio, read_manifest, write_manifest
from motet.templates.demo import FOLDER
from tests.recipes import tiny

AN4 = "--data_folder {an4} --loader.batch_seconds 12"
LIBRISPEECH = (
    "--data_folder {librispeech} --d_model 16 --num_layers 1 --num_heads 2 --vocab_size 24 "
    "--encoder.subsampling_channels 4 --loader.batch_seconds 8 --loader.num_workers 1"
)
COMMON_VOICE = "--data_folder {common_voice} --language en --loader.num_workers 0"
MIXTURES = "--data_folder {sheet} --noise_folder {noises} --rir_folder {rooms}"
OWN_DATA = "--train_data {sheet} --loader.batch_seconds 12"
# The flags that shrink it, the score that it reports, and the verb that uses its model.
TABLE = {
    "an4/attention": (AN4, "WER", "transcribe"),
    "an4/ctc": (AN4, "WER", "transcribe"),
    "an4/speaker": (AN4, "EER", "verify"),
    "an4/streaming": (AN4, "WER", "transcribe"),
    "an4/transducer": (AN4, "WER", "transcribe"),
    "an4/wav2vec2": (AN4 + " --source {wav2vec2}", "WER", "transcribe"),
    "common_voice/wav2vec2": (
        COMMON_VOICE + " --source {wav2vec2} --loader.batch_seconds 6 --output_only_steps 2",
        "CER",
        "transcribe",
    ),
    "common_voice/whisper": (
        COMMON_VOICE + " --source {whisper} --loader.batch_size 4 --eval_loader.num_workers 0",
        "CER",
        "transcribe",
    ),
    "enhancement/gan": (MIXTURES, "SI-SNR", "enhance"),
    "enhancement/mask": (MIXTURES, "SI-SNR", "enhance"),
    "librispeech/conformer_5h": (LIBRISPEECH.replace("--num_heads 2 ", ""), "WER", "transcribe"),
    "librispeech/conformer_full": (
        LIBRISPEECH + " --eval_loader.num_workers 0",
        "WER",
        "transcribe",
    ),
    "librispeech/conformer_small": (LIBRISPEECH, "WER", "transcribe"),
    "separation/mask": (
        "--train_data {sheet} --valid_fraction 0.3 --separator.d_model 16 --loader.batch_size 8",
        "SI-SNRi",
        "evaluate",
    ),
    "librispeech/streaming": (
        LIBRISPEECH + " --eval_loader.num_workers 0 --d_joiner 16",
        "WER",
        "transcribe",
    ),
    "librispeech/transducer_full": (
        LIBRISPEECH + " --eval_loader.num_workers 0 --d_joiner 16 --durations [0,1,2]",
        "WER",
        "transcribe",
    ),
    "asr": (OWN_DATA, "WER", "transcribe"),
    "classification": (OWN_DATA, "accuracy", "classify"),
    "finetune": (OWN_DATA + " --source {wav2vec2} --lora.r 2", "WER", "transcribe"),
    "enhancement": (OWN_DATA, "SI-SNR", "enhance"),
    "streaming": (OWN_DATA, "WER", "transcribe"),
}
# The others are the transformers library's, which reads lengths on the host.
OWN_MODELS = [name for name in TABLE if not name.endswith(("wav2vec2", "whisper", "finetune"))]


def two_of_each_voice(split, voices):
    seen, rows = Counter(), []
    for row in read_manifest(FOLDER / f"{split}.csv").to_pylist():
        if row["speaker"] in seen or len(seen) < voices:
            seen[row["speaker"]] += 1
            rows += [row] * (seen[row["speaker"]] <= 2)
    return rows


def make_an4(folder):
    (folder / "etc").mkdir()
    for split, voices in ("train", 17), ("test", 2):
        rows = two_of_each_voice(split, voices)
        names = [f"{split}/{row['speaker']}/{row['id']}" for row in rows]
        lines = [f"<s> {row['text'].upper()} </s> ({row['id']})\n" for row in rows]
        (folder / f"etc/an4_{split}.fileids").write_text("\n".join(names))
        (folder / f"etc/an4_{split}.transcription").write_text("".join(lines))
        for name, row in zip(names, rows, strict=True):
            (folder / "wav" / name).parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(folder / f"wav/{name}.wav", read_audio(row["wav"], 16000), 16000)
    return folder


def make_sheet(folder):
    rows = two_of_each_voice("train", 14)
    labelled = [row | {"label": "ab"[number % 2]} for number, row in enumerate(rows)]
    write_manifest(folder / "sheet.csv", labelled)
    return folder / "sheet.csv"


def make_sounds(folder, envelope):
    for number in range(4):
        samples = np.random.default_rng(number).uniform(-0.5, 0.5, len(envelope)) * envelope
        soundfile.write(folder / f"{number}.wav", samples, 22050)
    return folder


class Inputs(dict):
    """Makes each input when a test first names it."""

    MAKERS = {
        "an4": make_an4,
        "common_voice": tiny.make_common_voice,
        "librispeech": tiny.make_librispeech,
        "noises": lambda folder: make_sounds(folder, np.ones(22050)),
        "rooms": lambda folder: make_sounds(folder, 0.99 ** np.arange(2000)),
        "sheet": make_sheet,
        "wav2vec2": tiny.make_wav2vec2,
        "whisper": tiny.make_whisper,
    }

    def __init__(self, folders):
        self.folders = folders

    def __missing__(self, name):
        return self.setdefault(name, self.MAKERS[name](self.folders.mktemp(name)))


def command_for(name, inputs, epochs=1):
    entry, flags = catalog.find(name), [flag.format_map(inputs) for flag in TABLE[name][0].split()]
    return entry.script, entry.yaml, *flags, "--epochs", epochs, "--output_folder", "run"


def check_run(name, run, tmp_path, capsys):
    _, score, verb = TABLE[name]
    *_, train, _, test = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    assert train["optimizer_step"] > 1 and math.isfinite(train["loss"])
    assert test["stage"] == "test" and math.isfinite(test[score])

    model = (run / "model").rename(tmp_path / "moved")
    one, other = sorted((FOLDER / "audio").iterdir())[:2]
    if verb == "evaluate":
        assert main([verb, str(model), str(FOLDER / "valid.csv")]) == 0
        assert score in capsys.readouterr().out
        return
    arguments = {"verify": [other, one], "enhance": [one, "--output", tmp_path / "clean"]}
    assert main([verb, *map(str, [model, *arguments.get(verb, [one])])]) == 0
    assert one.stem in capsys.readouterr().out
