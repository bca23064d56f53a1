"""SpeechBrain at its best: dynamic batches, fused AdamW, and dropout only where Motet has it."""

from functools import partial

import sentencepiece
import speechbrain as sb
import torch
from speechbrain.augment.freq_domain import SpectrogramDrop
from speechbrain.dataio.dataset import DynamicItemDataset
from speechbrain.dataio.sampler import DynamicBatchSampler
from speechbrain.lobes.features import Fbank
from speechbrain.lobes.models.convolution import ConvolutionFrontEnd
from speechbrain.lobes.models.transformer.TransformerASR import TransformerASR
from speechbrain.processing.features import InputNormalization
from speechbrain.utils.metric_stats import ErrorRateStats

from tests.benchmarks.training import contest

CHANNELS, BUCKETS = 32, 30


def build_modules(size, attention):
    encoder = TransformerASR(
        tgt_vocab=contest.VOCABULARY,
        input_size=size.n_mels // 4 * CHANNELS,
        d_model=size.width,
        nhead=size.heads,
        num_encoder_layers=size.layers,
        num_decoder_layers=0,
        d_ffn=4 * size.width,
        dropout=contest.DROPOUT,
        kernel_size=size.kernel,
        encoder_module="conformer",
        attention_type=attention,
        normalize_before=True,
        causal=False,
    )
    for layer in encoder.encoder.layers:
        # Dropout on attention weights would rule out the fused kernel.
        getattr(layer.mha_layer, "att", layer.mha_layer).dropout = 0.0
        if hasattr(layer.mha_layer, "dropout_att"):
            layer.mha_layer.dropout_att = torch.nn.Identity()
    return {
        "features": Fbank(sample_rate=16000, n_mels=size.n_mels),
        "normalize": InputNormalization(norm_type="sentence"),
        "time_masks": SpectrogramDrop(1, 10, 2, 4, dim=1),
        "band_masks": SpectrogramDrop(1, 6, 2, 2, dim=2),
        "front": ConvolutionFrontEnd(
            input_shape=(8, 10, size.n_mels),
            num_blocks=2,
            num_layers_per_block=1,
            out_channels=(CHANNELS, CHANNELS),
            kernel_sizes=(3, 3),
            strides=(2, 2),
            residuals=(False, False),
            dropout=0.0,
        ),
        "encoder": encoder,
        "output": torch.nn.Linear(size.width, contest.VOCABULARY),
    }


class Recognizer(sb.Brain):
    def compute_forward(self, batch, stage):
        modules, (wavs, lengths) = self.modules, batch.to(self.device, non_blocking=True).sig
        features = modules.normalize(modules.features(wavs), lengths)
        if stage == sb.Stage.TRAIN:
            features = modules.band_masks(modules.time_masks(features))
        encoded = modules.encoder.encode(modules.front(features), lengths)
        return modules.output(encoded).log_softmax(-1), lengths

    def compute_objectives(self, predictions, batch, stage):
        log_probs, lengths = predictions
        if stage != sb.Stage.TRAIN:
            tokens = sb.decoders.ctc_greedy_decode(log_probs, lengths, blank_id=0)
            words = [tokenizer.decode(each).split() for each in tokens]
            self.errors.append(batch.id, words, [text.split() for text in batch.text])
        tokens, token_lengths = batch.tokens
        return sb.nnet.losses.ctc_loss(log_probs, tokens, lengths, token_lengths, blank_index=0)

    def on_fit_batch_end(self, batch, outputs, loss, should_step):
        turns.stepped()

    def on_stage_start(self, stage, epoch=None):
        self.errors = ErrorRateStats()
        turns.start(stage.name.lower())

    def on_stage_end(self, stage, stage_loss, epoch=None):
        if stage != sb.Stage.TRAIN:
            self.errors.summarize("error_rate")
        turns.end(stage.name.lower())


def read_data(split):
    dataset = DynamicItemDataset.from_json(f"{args.folder}/speechbrain_{split}.json")
    dataset.add_dynamic_item(sb.dataio.dataio.read_audio, "wav", "sig")
    dataset.add_dynamic_item(lambda text: torch.tensor(tokenizer.encode(text)), "text", "tokens")
    dataset.set_output_keys(["id", "sig", "text", "tokens"])
    sampler = DynamicBatchSampler(dataset, args.batch_seconds, BUCKETS, shuffle=split == "train")
    return dataset, {"batch_sampler": sampler, **contest.loading(args.device)}


args = contest.arguments()
torch.backends.cuda.matmul.allow_tf32 = True
torch.backends.cuda.enable_cudnn_sdp(False)
turns = contest.Turns(args.device)
tokenizer = sentencepiece.SentencePieceProcessor(f"{args.folder}/tokenizer/tokenizer.model")
(train, train_loader), (valid, valid_loader) = map(read_data, ("train", "valid"))
modules = build_modules(args.size, args.attention)
options = {"device": args.device, "precision": args.precision, "noprogressbar": True}
if args.compile:  # Its own option compiles `forward`, and the model is called by `encode`.
    for layer in modules["encoder"].encoder.layers:
        layer.compile(dynamic=True)
brain = Recognizer(
    modules,
    partial(torch.optim.AdamW, lr=contest.LR, fused=True),
    run_opts=options,
)
contest.report("parameters", sum(p.numel() for p in brain.modules.parameters()))
contest.report("batches", len(train_loader["batch_sampler"]))
brain.fit(range(contest.EPOCHS), train, valid, False, train_loader, valid_loader)
