"""Tiny pretrained models with random weights, and the demo corpus in other corpora's layouts.

Each maker fills the folder that it is given, and returns it. Nothing is downloaded.
"""

import json
import string

import soundfile
import torch

from motet.core.data import read_audio, read_manifest
from motet.templates.demo import FOLDER


def make_wav2vec2(folder, letters=string.ascii_uppercase + "'", model_type="wav2vec2", **settings):
    """It has a CTC head for `letters`, and the layers that the recipes freeze by name."""
    import transformers

    pieces = ["<pad>", "<s>", "</s>", "<unk>", "|", *letters]
    sizes = {
        "vocab_size": len(pieces),
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "conv_dim": (8, 8, 8),
        "conv_kernel": (20, 8, 8),
        "conv_stride": (20, 4, 4),
        "num_conv_pos_embeddings": 8,
        "num_conv_pos_embedding_groups": 2,
    }
    config = transformers.AutoConfig.for_model(model_type, **sizes | settings)
    _save_random(transformers.AutoModelForCTC, config, folder)
    (folder / "vocab.json").write_text(json.dumps({piece: i for i, piece in enumerate(pieces)}))
    return folder


def make_whisper(folder, languages=("en", "de"), **settings):
    """It knows `languages`, spells byte by byte, and has a window of 6 seconds."""
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    pieces = [*sorted(ByteLevel.alphabet()), "<|endoftext|>"]
    tokenizer = transformers.WhisperTokenizer({piece: i for i, piece in enumerate(pieces)}, [])
    marks = "startoftranscript", *languages, "translate", "transcribe", "notimestamps"
    tokenizer.add_tokens([f"<|{mark}|>" for mark in marks], special_tokens=True)
    end = len(pieces) - 1
    sizes = {"vocab_size": len(tokenizer), "d_model": 16, "begin_suppress_tokens": None}
    sizes |= {"max_source_positions": 300, "max_target_positions": 56}
    sizes |= {f"{name}_token_id": end for name in ("bos", "eos", "pad")}
    for half in ("encoder", "decoder"):
        sizes |= {f"{half}_layers": 1, f"{half}_attention_heads": 2, f"{half}_ffn_dim": 32}
    config = transformers.WhisperConfig(decoder_start_token_id=end + 1, **sizes | settings)
    _save_random(transformers.AutoModelForSpeechSeq2Seq, config, folder)
    tokenizer.save_pretrained(folder)
    return folder


def make_parakeet(folder, head="ctc", **settings):
    """`head` is ctc, rnnt or tdt. It writes small letters and a few pairs of them."""
    import tokenizers
    import transformers

    merges = [("▁", "t"), ("▁", "s"), ("n", "e"), ("▁", "f")]
    blank = "<pad>" if head == "ctc" else "<blank>"
    pieces = ["<unk>", *["<pad>"] * (head != "ctc"), *map("".join, merges), "▁"]
    ids = {piece: i for i, piece in enumerate([*pieces, *string.ascii_lowercase])}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, unk_token="<unk>"))
    backend.normalizer = tokenizers.normalizers.Lowercase()
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.decoder = tokenizers.decoders.Metaspace()
    backend.add_special_tokens(["<unk>", "<pad>", blank])
    encoder = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    encoder |= {"num_hidden_layers": 2, "subsampling_conv_channels": 4, "num_mel_bins": 16}
    encoder |= {"initializer_range": 0.3, "scale_input": False}
    sizes = {"vocab_size": len(ids) + 1, "pad_token_id": backend.token_to_id("<pad>")}
    if head != "ctc":
        sizes |= {"blank_token_id": len(ids), "decoder_hidden_size": 12, "max_symbols_per_step": 3}
    config = transformers.AutoConfig.for_model(
        f"parakeet_{head}", encoder_config=encoder, **sizes | settings
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = getattr(transformers, f"ParakeetFor{head.upper()}")(config)
    if head != "ctc":
        # transformers cuts short a model that never stops writing, and Motet moves it on.
        model.joint.head.bias.data[len(ids)] = 1 if head == "rnnt" else 0
        model.joint.head.bias.data[len(ids) + 1 :][:1] = -10
        durations = range(len(ids) + 1, model.joint.head.out_features)
        model.generation_config.update(
            decoder_start_token_id=len(ids), suppress_tokens=list(durations) or None
        )
    model.save_pretrained(folder)
    marks = {"unk_token": "<unk>", "pad_token": "<pad>"}
    transformers.ParakeetProcessor(
        transformers.ParakeetFeatureExtractor(feature_size=16),
        transformers.ParakeetTokenizer(tokenizer_object=backend, **marks),
    ).save_pretrained(folder)
    return folder


def make_librispeech(folder, utterances=12):
    """Has train-clean-100, dev-clean and test-clean, and one utterance in each other part."""
    train, valid, test = (_demo_rows(split, utterances + 2) for split in ("train", "valid", "test"))
    parts = {
        "train-clean-100": train[2:],
        "train-clean-360": train[:1],
        "train-other-500": train[1:2],
        "dev-clean": valid[1:5],
        "dev-other": valid[:1],
        "test-clean": test[:4],
    }
    for chapter, (part, rows) in enumerate(parts.items(), 100):
        for number, row in enumerate(rows):
            speaker = 10 * chapter + number % 3
            id, place = f"{speaker}-{chapter}-{number:04}", folder / f"{part}/{speaker}/{chapter}"
            _write_audio(row, place / f"{id}.flac", 16000)
            with (place / f"{speaker}-{chapter}.trans.txt").open("a") as transcript:
                print(id, row["text"].upper(), file=transcript)
    return folder


def make_common_voice(folder, language="en", utterances=12):
    """A release of one language, whose dev.tsv has a header and no rows."""
    corpus = folder / language
    sheets = {"train": _demo_rows("train", utterances), "dev": [], "test": _demo_rows("test", 4)}
    durations = ["clip\tduration[ms]"]
    for name, rows in sheets.items():
        lines = ["client_id\tpath\tsentence\tup_votes\tdown_votes\tlocale"]
        for row in rows:
            clip = f"common_voice_{language}_{row['id']}.mp3"
            _write_audio(row, corpus / "clips" / clip, 32000)
            lines.append(f"{row['speaker']}\t{clip}\t{row['text'].capitalize()}.\t2\t0\t{language}")
            durations.append(f"{clip}\t{round(1000 * row['duration'])}")
        (corpus / f"{name}.tsv").write_text("\n".join(lines) + "\n")
    (corpus / "clip_durations.tsv").write_text("\n".join(durations) + "\n")
    return folder


def _save_random(kind, config, folder):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        kind.from_config(config).save_pretrained(folder)


def _demo_rows(split, count):
    rows = read_manifest(FOLDER / f"{split}.csv").to_pylist()
    return rows[:: max(1, len(rows) // count)][:count]


def _write_audio(row, path, sample_rate):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, read_audio(row["wav"], sample_rate).numpy(), sample_rate)
