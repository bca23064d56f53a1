"""Modules that map `(x, lengths)` to `(x, lengths)`, batch first and time second.

Lengths are whole numbers, and padding never changes a result.
"""

from motet.core.nn.acoustics import AddNoise, AddReverb
from motet.core.nn.adapter import SpeechBrainAdapter
from motet.core.nn.attention import TransformerDecoder
from motet.core.nn.augmentation import Augmentation, Gain, RandomCrop, SpeedPerturb
from motet.core.nn.chain import Chain, run_chain, run_on_utterance
from motet.core.nn.conformer import Conformer
from motet.core.nn.convolution import ConvEncoder
from motet.core.nn.ctc import TranscriptTooLongError, ctc_greedy_decode, ctc_loss
from motet.core.nn.ecapa import EcapaTdnn
from motet.core.nn.enhancement import Discriminator, MaskEnhancer, si_snr
from motet.core.nn.features import Fbank, GlobalNorm, UtteranceNorm
from motet.core.nn.kaldi import KaldiFbank
from motet.core.nn.lengths import check_lengths, length_mask, mean_over_time, zero_padding
from motet.core.nn.margin import AngularMargin
from motet.core.nn.noises import AddVariedNoise
from motet.core.nn.output import Output
from motet.core.nn.pooling import AttentivePooling
from motet.core.nn.spectral import FrequencyWarp, SpecAugment, TimeStretch
from motet.core.nn.streaming import StreamingConformer
from motet.core.nn.transducer.loss import transducer_loss
from motet.core.nn.transducer.modules import Joiner, StatelessPredictor

__all__ = [
    "AddNoise",
    "AddReverb",
    "AddVariedNoise",
    "AngularMargin",
    "AttentivePooling",
    "Augmentation",
    "Chain",
    "Conformer",
    "ConvEncoder",
    "Discriminator",
    "EcapaTdnn",
    "Fbank",
    "FrequencyWarp",
    "Gain",
    "GlobalNorm",
    "Joiner",
    "KaldiFbank",
    "MaskEnhancer",
    "Output",
    "RandomCrop",
    "SpecAugment",
    "SpeechBrainAdapter",
    "SpeedPerturb",
    "StatelessPredictor",
    "StreamingConformer",
    "TimeStretch",
    "TranscriptTooLongError",
    "TransformerDecoder",
    "UtteranceNorm",
    "check_lengths",
    "ctc_greedy_decode",
    "ctc_loss",
    "length_mask",
    "mean_over_time",
    "run_chain",
    "run_on_utterance",
    "si_snr",
    "transducer_loss",
    "zero_padding",
]
