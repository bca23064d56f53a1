"""Motet with its defaults."""

import tempfile
from functools import partial

import torch

from motet.core import Brain, Stage, nn
from motet.core.data import DynamicItemDataset, cached, provides, read_audio, takes
from motet.core.metrics import ErrorRate
from motet.core.text import SentencePiece
from motet.utils.tuning import tune_process
from tests.benchmarks.training import contest

OPTIMIZER = partial(torch.optim.AdamW, lr=contest.LR)


def build_modules(size):
    return {
        "features": nn.Fbank(16000, size.n_mels),
        "masking": nn.SpecAugment(),
        "encoder": nn.Conformer(
            size.n_mels,
            size.width,
            size.layers,
            size.heads,
            contest.DROPOUT,
            kernel_size=size.kernel,
        ),
        "output": torch.nn.Linear(size.width, contest.VOCABULARY),
    }


def cached_features(folder, fbank):
    @cached(f"{folder}/features")
    @takes("wav")
    @provides("sig")
    def features(wav):
        return nn.run_on_utterance(fbank, read_audio(wav))

    return features


def read_data(folder, signal=None):
    tokenizer = SentencePiece.load(f"{folder}/tokenizer")
    steps = [
        signal or {"func": read_audio, "takes": "wav", "provides": "sig"},
        {
            "func": lambda t: torch.tensor(tokenizer.encode(t)),
            "takes": "text",
            "provides": "tokens",
        },
    ]
    keys = ["id", "sig", "text", "tokens"]
    paths = (f"{folder}/{split}.csv" for split in ("train", "valid"))
    return tokenizer, *(DynamicItemDataset.from_manifest(p, None, steps, keys) for p in paths)


def forward(modules, batch):
    logits, lengths = nn.run_chain(modules, *batch.sig)
    return logits.log_softmax(-1), lengths


class Recognizer(Brain):
    def compute_forward(self, batch, stage):
        return forward(self.modules, batch)

    def compute_objectives(self, predictions, batch, stage):
        if stage is not Stage.TRAIN:
            tokens = nn.ctc_greedy_decode(*predictions, blank_id=0)
            self.errors.append(
                batch.id, list(map(self.hparams.tokenizer.decode, tokens)), batch.text
            )
        return nn.ctc_loss(*predictions, *batch.tokens, blank_id=0)

    def on_fit_batch_end(self, batch, outputs, loss, should_step):
        self.hparams.turns.stepped()

    def on_stage_start(self, stage, epoch=None):
        self.errors = ErrorRate()
        self.hparams.turns.start(stage.value)

    def on_stage_end(self, stage, stage_loss, epoch=None):
        if stage is not Stage.TRAIN:
            self.errors.summarize("WER")
        self.hparams.turns.end(stage.value)


def fit(brain_class, args):
    tune_process()
    modules = build_modules(args.size)
    signal = cached_features(args.folder, modules.pop("features")) if args.cached else None
    tokenizer, train, valid = read_data(args.folder, signal)
    hparams = {"tokenizer": tokenizer, "train": train, "turns": contest.Turns(args.device)}
    hparams["output_folder"] = tempfile.mkdtemp(dir=args.folder)
    options = {key: vars(args)[key] for key in ("device", "precision", "compile", "run_ahead")}
    brain = brain_class(modules, OPTIMIZER, hparams, options)
    contest.report("parameters", sum(p.numel() for p in brain.modules.parameters()))
    loader = {"batch_seconds": args.batch_seconds}
    brain.fit(contest.EPOCHS, train, valid, False, loader, loader)


if __name__ == "__main__":
    fit(Recognizer, contest.arguments())
