"""A recognizer of spoken digits, as it would be written for SpeechBrain. See docs/speechbrain.md.

python train.py train.yaml --data_folder templates/demo
"""

import csv
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import speechbrain as sb
import torch
from hyperpyyaml import load_hyperpyyaml


class Digits(sb.Brain):
    def compute_forward(self, batch: Any, stage: sb.Stage) -> Any:
        batch = batch.to(self.device)
        wavs, wav_lens = batch.sig
        previous, _ = batch.tokens_bos
        if stage == sb.Stage.TRAIN:
            wavs, wav_lens = self.hparams.augment(wavs, wav_lens)
            previous = self.hparams.augment.replicate_labels(previous)
        epoch = self.hparams.epoch_counter.current
        features = self.modules.normalize(self.hparams.features(wavs), wav_lens, epoch=epoch)
        encoded, _ = self.modules.encoder(self.modules.front(features).relu())
        decoded, _ = self.modules.decoder(self.modules.embedding(previous), encoded, wav_lens)
        p_ctc = self.modules.ctc_head(encoded).log_softmax(-1)
        p_words = self.modules.word_head(decoded).log_softmax(-1)
        found = None if stage is sb.Stage.TRAIN else self.hparams.searcher(encoded, wav_lens)[0]
        return p_ctc, p_words, wav_lens, found

    def compute_objectives(self, predictions: Any, batch: Any, stage: sb.Stage) -> torch.Tensor:
        p_ctc, p_words, wav_lens, found = predictions
        targets = [*batch.tokens, *batch.tokens_eos]
        if stage == sb.Stage.TRAIN:
            targets = self.hparams.augment.replicate_multiple_labels(*targets)
        tokens, token_lens, following, following_lens = targets
        if stage != sb.Stage.TRAIN:
            self.errors.append(batch.id, found, tokens, target_len=token_lens)
        ctc = self.hparams.ctc_cost(p_ctc, tokens, wav_lens, token_lens)
        words = self.hparams.word_cost(p_words, following, length=following_lens)
        return self.hparams.ctc_weight * ctc + (1 - self.hparams.ctc_weight) * words

    def on_stage_start(self, stage: sb.Stage, epoch: int | None = None) -> None:
        self.errors = self.hparams.error_stats()

    def on_stage_end(self, stage: sb.Stage, stage_loss: float, epoch: int | None = None) -> None:
        if stage == sb.Stage.TRAIN:
            self.train_stats = {"loss": stage_loss}
            return
        stats = {"loss": stage_loss, "WER": self.errors.summarize("WER")}
        if stage == sb.Stage.TEST:
            self.hparams.train_logger.log_stats({"stage": "test"}, test_stats=stats)
            return
        old_lr, new_lr = self.hparams.annealing(stage_loss)
        sb.nnet.schedulers.update_learning_rate(self.optimizer, new_lr)
        self.hparams.train_logger.log_stats({"epoch": epoch, "lr": old_lr}, self.train_stats, stats)
        self.checkpointer.save_and_keep_only(meta={"WER": stats["WER"]}, min_keys=["WER"])


def read_dataset(hparams: dict[str, Any], split: str) -> Any:
    folder = Path(hparams["data_folder"])

    @sb.utils.data_pipeline.takes("wav")
    @sb.utils.data_pipeline.provides("sig")
    def load_audio(wav: str) -> torch.Tensor:
        return sb.dataio.dataio.read_audio(str(folder / wav))

    @sb.utils.data_pipeline.takes("text")
    @sb.utils.data_pipeline.provides("tokens", "tokens_bos", "tokens_eos")
    def encode_text(text: str) -> Iterator[torch.Tensor]:
        tokens = [hparams["words"].index(word) for word in text.split()]
        yield from map(torch.tensor, (tokens, [0, *tokens], [*tokens, 0]))

    with (folder / f"{split}.csv").open() as file:
        rows = {row.pop("id"): row for row in csv.DictReader(file)}
    keys = ["id", "sig", "tokens", "tokens_bos", "tokens_eos"]
    return sb.dataio.dataset.DynamicItemDataset(rows, [load_audio, encode_text], keys)


if __name__ == "__main__":
    hparams_file, run_opts, overrides = sb.parse_arguments(sys.argv[1:])
    sb.utils.distributed.ddp_init_group(run_opts)
    hparams = load_hyperpyyaml(Path(hparams_file).read_text(), overrides)
    sb.create_experiment_directory(hparams["output_folder"], hparams_file, overrides)

    train, valid, test = (read_dataset(hparams, split) for split in ("train", "valid", "test"))
    brain = Digits(
        hparams["modules"], hparams["opt_class"], hparams, run_opts, hparams["checkpointer"]
    )
    loader = hparams["loader"]
    brain.fit(hparams["epoch_counter"], train, valid, None, loader, loader)
    brain.evaluate(test, min_key="WER", test_loader_kwargs=loader)
