"""What the benchmarks of hotwords and confidence share: encode a set once, and search it often."""

import argparse
from typing import Any, NamedTuple

import torch

from motet.core.data import read_audio, read_manifest
from motet.core.inference.transcript import Transcript
from motet.core.text import normalize_text


class Utterance(NamedTuple):
    said: list[str]
    encoded: Any
    frames: Any


def parser_for(description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("data", help="a manifest or folder, with transcripts")
    parser.add_argument("--every", type=int, default=1, help="take only every Nth utterance")
    return parser


def words_of(text):
    return normalize_text(text).split()


@torch.inference_mode()
def encode(model, data, every=1):
    utterances = []
    for row in read_manifest(data, measure=False).to_pylist()[::every]:
        wav = read_audio(row["wav"], model.sample_rate)[None].to(model.device)
        length = torch.tensor([wav.shape[1]], device=model.device)
        utterances.append(Utterance(words_of(row["text"]), *model.encode(wav, length)))
    return utterances


@torch.inference_mode()
def search(model, utterances):
    return [Transcript.of(model.search(each.encoded, each.frames)[0]) for each in utterances]
