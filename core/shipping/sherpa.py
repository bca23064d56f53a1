"""Fits a recognizer's graphs to sherpa-onnx, which computes features and searches by itself.

It matches inputs and outputs by position, and reads sizes from a graph's metadata.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from motet.core.inference.graph import Graph
from motet.core.inference.model import Model
from motet.core.inference.stream_encoder import is_streamable, split_chain
from motet.core.nn import Chain, KaldiFbank, StatelessPredictor, StreamingConformer
from motet.core.nn.streaming import EncoderCache
from motet.core.shipping.layout import Layout
from motet.core.shipping.tokens import TOKENS

# For whole recordings, and for streams.
FACTORIES = {
    "ctc": ("OfflineRecognizer.from_zipformer_ctc", "OnlineRecognizer.from_zipformer2_ctc"),
    "transducer": ("OfflineRecognizer.from_transducer", "OnlineRecognizer.from_transducer"),
}
WAVEFORM_FACTORY = "OfflineRecognizer.from_omnilingual_asr_ctc"
# sherpa-onnx makes a Zipformer's states from these sizes. With one layer, one head and one frame of
# context, the cached keys are a vector of `query_head_dims` numbers, which holds our whole cache.
ZIPFORMER = {
    "model_type": "zipformer2",
    **dict.fromkeys(("num_encoder_layers", "num_heads", "left_context_len", "value_head_dims"), 1),
    **dict.fromkeys(("encoder_dims", "cnn_module_kernels"), 2),
}


def kaldi_layout(model: Model, plain: Layout, graphs: Mapping[str, Graph]) -> Layout | None:
    """The layout that starts from Kaldi's features, if sherpa-onnx can run the model in it."""
    fbank = model.modules[model.chain[0]]
    if not (isinstance(fbank, KaldiFbank) and plain.program in FACTORIES):
        return None
    if "joiner" in graphs:
        search = graphs["joiner"].metadata
        if search["durations"] or search["max_tokens_per_frame"] > 1 or not _predictor(model):
            return None
    whole, streaming = FACTORIES[plain.program]
    options = {"sample_rate": model.sample_rate, "feature_dim": fbank.n_mels}
    encoder = streaming_encoder(model)
    if not (encoder and encoder.chunk_ms and is_streamable(_chain(model))):
        return Layout(partial(_whole_graphs, model), "sherpa", _constants(whole, graphs, options))
    # A chunk is decoded once a frame beyond its window has come, and a frame lasts 2.5 hops.
    silence = (encoder.window(encoder.chunk_ms)[0] + 3) * fbank.hop
    constants = _constants(streaming, graphs, options) | {"SILENCE": str(silence)}
    return Layout(partial(_stream_graphs, model), "sherpa_streaming", constants, silence)


def ctc_waveform_layout(model: Model, graphs: Mapping[str, Graph]) -> Layout:
    """The one route for CTC with other features. It takes no lengths, and standardizes audio."""

    def waveform_graphs(wavs: Tensor, lengths: Tensor) -> dict[str, Graph]:
        def log_probs(wavs: Tensor) -> Tensor:
            return graphs["model"].run(wavs, lengths.new_full(wavs.shape[:1], wavs.shape[1]))[0]

        return {"model": Graph(log_probs, {"wavs": wavs}, ["log_probs"])}

    return Layout(waveform_graphs, "sherpa", _constants(WAVEFORM_FACTORY, graphs, {}))


def streaming_encoder(model: Model) -> StreamingConformer | None:
    return next((m for m in model.modules.modules() if isinstance(m, StreamingConformer)), None)


def _chain(model: Model) -> list[nn.Module]:
    return [model.modules[name] for name in model.chain]


def _predictor(model: Model) -> StatelessPredictor | None:
    return next((m for m in model.modules.values() if isinstance(m, StatelessPredictor)), None)


def _constants(factory: str, graphs: Mapping[str, Graph], options: object) -> dict[str, str]:
    files = {name: f"{name}.onnx" for name in graphs} | {"tokens": TOKENS}
    return {"CREATE": f"sherpa_onnx.{factory}", "FILES": repr(files), "OPTIONS": repr(options)}


def _whole_graphs(model: Model, wavs: Tensor, lengths: Tensor) -> dict[str, Graph]:
    fbank: Any
    fbank, *rest = _chain(model)
    features, frames = fbank.log_mel(wavs, lengths)
    graphs = _graphs_of_chain(model, [fbank.norm or Chain(), *rest], features, frames)
    name, first = next(iter(graphs.items()))
    return graphs | {name: replace(first, inputs={"features": features, "lengths": frames})}


def _stream_graphs(model: Model, wavs: Tensor, lengths: Tensor) -> dict[str, Graph]:
    """The example is a recording's second chunk, so that its cache holds something."""
    fbank, before, encoder, after = split_chain(_chain(model))
    window, hop = encoder.window(encoder.chunk_ms)
    features = fbank.log_mel(wavs, lengths)[0]
    features = features[:, torch.arange(hop + window) % features.shape[1]]
    normalize, empty = Chain(fbank.norm or Chain(), *before), encoder.empty_cache(len(wavs))

    def encode(features: Tensor, cache: EncoderCache) -> tuple[Tensor, EncoderCache]:
        return encoder.step(normalize(features, _full_lengths(features))[0], cache)

    encoded, cache = encode(features[:, :window], empty)
    graphs = _graphs_of_chain(model, after, encoded, _full_lengths(encoded))
    name, rest = next(iter(graphs.items()))

    def step(features: Tensor, packed: Tensor, *unused: Tensor) -> tuple[Tensor, ...]:
        x, cache = encode(features, _unpack(packed, empty))
        return rest.run(x, _full_lengths(x))[0], _pack(cache), *(each.clone() for each in unused)

    # Its transducers size one state by the number of bands, and its CTC as if there were 80.
    states = _zipformer_states(_pack(cache), fbank.n_mels if "joiner" in graphs else 80)
    sizes = {"query_head_dims": states["cache"].shape[2], "T": window, "decode_chunk_len": hop}
    outputs = [rest.outputs[0], *(f"new_{state}" for state in states)]
    inputs = {"features": features[:, hop:], **states}
    return graphs | {name: Graph(step, inputs, outputs, ZIPFORMER | sizes)}


def _graphs_of_chain(
    model: Model, chain: Sequence[nn.Module], x: Tensor, lengths: Tensor
) -> dict[str, Graph]:
    """The graphs that the model would have with this chain, and with sherpa-onnx's decoder."""
    rest = copy.copy(model)
    rest.chain = ["rest of the chain"]
    rest.modules = nn.ModuleDict({**model.modules, rest.chain[0]: Chain(*chain)})
    graphs = dict(rest.graphs(x, lengths))
    if predictor := _predictor(model):
        ids = torch.arange(len(x) * predictor.context).view(len(x), -1) % 3 - 1
        sizes = {"vocab_size": predictor.size, "context_size": predictor.context}
        graphs["decoder"] = Graph(predictor, {"tokens": ids}, ["prediction"], sizes)
    return graphs


def _zipformer_states(cache: Tensor, n_mels: int) -> dict[str, Tensor]:
    """Its states in order. All but the first pass through a step unchanged."""
    batch, bands = cache.shape[1], ((n_mels - 1) // 2 - 1) // 2
    shapes = [(1, batch, 1, 1), *[(1, batch, 1)] * 2, *[(batch, 2, 1)] * 2, (batch, 128, 3, bands)]
    unused = [*map(torch.zeros, shapes), torch.zeros(batch, dtype=torch.int64)]
    return {"cache": cache} | {f"unused_{number}": x for number, x in enumerate(unused, 1)}


def _pack(cache: EncoderCache) -> Tensor:
    return torch.cat([part[..., None].flatten(1).float() for part in cache], 1)[None]


def _unpack(packed: Tensor, like: EncoderCache) -> EncoderCache:
    parts = packed[0].split([part[0].numel() for part in like], 1)
    batch = packed.shape[1]
    return EncoderCache(
        *(x.reshape(batch, *y.shape[1:]).to(y.dtype) for x, y in zip(parts, like, strict=True))
    )


def _full_lengths(x: Tensor) -> Tensor:
    return torch.full(x.shape[:1], x.shape[1])
