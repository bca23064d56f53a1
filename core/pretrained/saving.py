"""Writing a pretrained module and its tokenizer in the format of transformers."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import nn

from motet.core.pretrained.parakeet import Parakeet
from motet.core.pretrained.parakeet_tokenizer import ParakeetTokenizer
from motet.core.pretrained.sources import library
from motet.core.pretrained.wav2vec2 import Wav2Vec2
from motet.core.pretrained.whisper import Whisper
from motet.core.pretrained.whisper_tokenizer import END, WhisperTokenizer
from motet.core.text.tokenizer import WORD_START
from motet.utils.errors import InputError
from motet.utils.files import write_json


def save_wav2vec2(module: Wav2Vec2, head: Any, tokenizer: Any, folder: Path) -> None:
    """`head` is the linear layer that gives the tokens' scores."""
    transformers, config = library("transformers"), module.model.config
    config.vocab_size, config.pad_token_id = len(head.weight), tokenizer.blank_id
    with torch.device("meta"):
        model = transformers.AutoModelForCTC.from_config(config)
    setattr(model, model.base_model_prefix, module.model)
    model.lm_head.weight, model.lm_head.bias = nn.Parameter(head.weight), nn.Parameter(head.bias)
    model.save_pretrained(folder)
    # Models with group normalization were trained without a mask.
    is_masked = getattr(config, "feat_extract_norm", "layer") == "layer"
    transformers.Wav2Vec2FeatureExtractor(
        do_normalize=module.normalize, return_attention_mask=is_masked
    ).save_pretrained(folder)

    space = WORD_START if "|" in tokenizer.pieces else "|"
    pieces = [space if p == WORD_START else p.replace(WORD_START, " ") for p in tokenizer.pieces]
    write_json(folder / "vocab.json", {piece: id for id, piece in enumerate(pieces) if piece})
    marks = {"pad_token": pieces[tokenizer.blank_id], "unk_token": pieces[tokenizer.unk_id]}
    absent = {"bos_token": None, "eos_token": None}
    _describe_tokenizer(
        folder, "Wav2Vec2CTCTokenizer", word_delimiter_token=space, **marks, **absent
    )


def save_whisper(module: Whisper, tokenizer: WhisperTokenizer, folder: Path) -> None:
    transformers, config = library("transformers"), module.model.config
    if module.window_seconds % 1:
        raise InputError(
            f"transformers needs a window of whole seconds, and this Whisper's has "
            f"{module.window_seconds:g}. Tune it with another window_seconds."
        )
    definition = json.loads(tokenizer.definition)
    marks = {each["content"]: each["id"] for each in definition["added_tokens"] if each["special"]}
    module.model.generation_config = transformers.GenerationConfig(
        **_whisper_prompt(tokenizer, marks),
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), tokenizer.end_id),
        max_length=module.max_tokens,
        num_beams=module.beam_size,
        alignment_heads=module.alignment_heads,
        suppress_tokens=sorted({*module.suppress_tokens, *marks.values()} - {tokenizer.end_id}),
        begin_suppress_tokens=module.begin_suppress_tokens or None,
    )
    module.model.save_pretrained(folder)
    transformers.WhisperFeatureExtractor(
        feature_size=config.num_mel_bins, chunk_length=int(module.window_seconds)
    ).save_pretrained(folder)
    write_json(folder / "tokenizer.json", definition)
    ends = dict.fromkeys(("bos_token", "eos_token", "pad_token", "unk_token"), END)
    _describe_tokenizer(folder, "WhisperTokenizer", additional_special_tokens=list(marks), **ends)


def save_parakeet(module: Parakeet, tokenizer: Any, folder: Path) -> None:
    transformers, config = library("transformers"), module.model.config
    if module.is_transducer:
        size = config.vocab_size
        module.model.generation_config = transformers.GenerationConfig(
            decoder_start_token_id=tokenizer.blank_id,
            pad_token_id=config.pad_token_id,
            suppress_tokens=list(range(size, size + len(module.durations))) or None,
        )
    module.model.save_pretrained(folder)
    mels = config.encoder_config.num_mel_bins
    transformers.ParakeetFeatureExtractor(feature_size=mels).save_pretrained(folder)
    is_own = isinstance(tokenizer, ParakeetTokenizer)
    write_json(folder / "tokenizer.json", tokenizer.definition if is_own else _unigram(tokenizer))
    marks = {"pad_token": config.pad_token_id, "unk_token": tokenizer.unk_id}
    _describe_tokenizer(
        folder, "ParakeetTokenizer", **{name: tokenizer.pieces[id] for name, id in marks.items()}
    )
    processor = {"blank_token": tokenizer.pieces[tokenizer.blank_id]}
    processor["decoder_type"] = config.model_type.removeprefix("parakeet_")
    write_json(
        folder / "processor_config.json", processor | {"processor_class": "ParakeetProcessor"}
    )


def _whisper_prompt(tokenizer: WhisperTokenizer, marks: dict[str, int]) -> dict[str, Any]:
    """The settings from which transformers puts the same prompt together."""
    start, *task, no_timestamps = tokenizer.prompt
    settings = {"decoder_start_token_id": start, "no_timestamps_token_id": no_timestamps}
    if not task:
        return settings | {"is_multilingual": False}
    tasks = {name: marks[f"<|{name}|>"] for name in ("translate", "transcribe")}
    chosen = {"is_multilingual": True, "task": "transcribe", "task_to_id": tasks}
    # Given the languages, it would detect one for a prompt that names none.
    if len(task) > 1:
        chosen["lang_to_id"] = {m: id for m, id in marks.items() if start < id < tasks["translate"]}
        chosen["language"] = None if tokenizer.language_ids else tokenizer._language_of(task[0])
    return settings | chosen


def _unigram(tokenizer: Any) -> dict[str, Any]:
    """A SentencePiece's pieces and scores, as a tokenizer.json holds them."""
    tokenizers = library("tokenizers")
    scored = [(piece, tokenizer.sp.get_score(id)) for id, piece in enumerate(tokenizer.pieces)]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram(scored, tokenizer.unk_id))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.decoder = tokenizers.decoders.Metaspace()
    backend.add_special_tokens([scored[tokenizer.blank_id][0], scored[tokenizer.unk_id][0]])
    return json.loads(backend.to_str())


def _describe_tokenizer(folder: Path, kind: str, **settings: Any) -> None:
    plain = {"tokenizer_class": kind, "clean_up_tokenization_spaces": False}
    write_json(folder / "tokenizer_config.json", plain | settings)
