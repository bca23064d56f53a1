"""Small modules of each kind: how to make one, and the shape of a frame of its input."""

import torch

from motet.core import nn

WAVES, FEATURES = (), (20,)
MODULES = {
    "fbank": (lambda: nn.Fbank(8000, 20), WAVES),
    "raw fbank": (lambda: nn.Fbank(22050, 20, normalize=False), WAVES),
    "kaldi": (lambda: nn.KaldiFbank(8000, 20, normalize=False), WAVES),
    "utterance norm": (nn.UtteranceNorm, FEATURES),
    "global norm": (lambda: nn.GlobalNorm(20), FEATURES),
    "conformer": (lambda: nn.Conformer(20, 16, 2, 2, dropout=0), FEATURES),
    "streaming": (
        lambda: nn.StreamingConformer(
            20, 16, 2, 2, dropout=0, chunk_ms=80, training_chunk_ms=[80], left_context_ms=120
        ),
        FEATURES,
    ),
    "odd heads": (lambda: nn.Conformer(20, 15, 1, 3, dropout=0, subsampling=2), FEATURES),
    **{
        f"convolutions by {factor}": (
            lambda factor=factor: nn.ConvEncoder(20, 16, 2, dropout=0, subsampling=factor),
            FEATURES,
        )
        for factor in (1, 3, 4, 6, 8)
    },
}


def trained_enhancer():
    enhancer = nn.MaskEnhancer(8000, 16, 2)
    torch.nn.init.normal_(enhancer.last.weight)
    return enhancer


TASK_MODULES = {
    "pooling": (lambda: nn.AttentivePooling(20, 8), FEATURES),
    "ecapa": (lambda: nn.EcapaTdnn(20, 32, 8, scale=4), FEATURES),
    "subsampled": (lambda: nn.EcapaTdnn(20, 32, 8, [1], 2, subsampling=3), FEATURES),
    "enhancer": (trained_enhancer, WAVES),
    "discriminator": (lambda: nn.Discriminator(16000, 8, 1), WAVES),
}
