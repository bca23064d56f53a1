"""`motet transcribe --stream`: from recordings, or from raw samples on standard input."""

import argparse
import signal
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from motet.core.cli.inputs import Input, Inputs, open_model
from motet.core.inference import formats
from motet.core.inference.transcript import Transcript
from motet.utils.errors import InputError

STANDARD_INPUT = Input("stdin", "/dev/stdin", Path("-"))
SIGNATURES = (b"RIFF", b"fLaC", b"OggS")
MOST_BYTES = 1 << 14
HOW_TO_PIPE = (
    "Pipe in 16-bit mono samples with no header, as from `arecord -t raw -f S16_LE -r 16000` or "
    "`ffmpeg -i INPUT -f s16le -ac 1 -ar 16000 -`."
)


def read_inputs(args: argparse.Namespace) -> Inputs:
    """What the arguments name, with or without --stream."""
    if STANDARD_INPUT.source not in args.inputs:
        if args.sample_rate is not None:
            raise InputError("--sample_rate is for standard input. Files state their own.")
        return Inputs(args.inputs, args.data_root)
    if not args.stream or len(args.inputs) > 1:
        raise InputError("Standard input (-) needs --stream, and no other input beside it.")
    if sys.stdin.isatty():
        raise InputError(f"Standard input is a terminal. {HOW_TO_PIPE}")
    inputs = Inputs([], None)
    inputs.items.append(STANDARD_INPUT)
    return inputs


def transcripts(args: argparse.Namespace, inputs: Inputs) -> Iterator[Transcript | InputError]:
    """Each input's whole text, or the error that it met."""
    for _, texts in _streams(args, inputs):
        try:
            yield deque(texts, maxlen=1).pop()
        except InputError as error:
            yield error


def growing_lines(args: argparse.Namespace, inputs: Inputs) -> Iterator[str]:
    """An `id text` line for each input, in parts that each come as soon as they are heard."""
    for name, texts in _streams(args, inputs):
        shown, failure = 0, None
        try:
            for text in texts:
                line = formats.as_text(name, text).removesuffix("\n")
                yield line[shown:]
                shown = len(line)
        except InputError as error:
            failure = error
        yield "\n" if shown else ""
        if failure:
            inputs.fail(f"{name}: {failure}")


def _streams(
    args: argparse.Namespace, inputs: Inputs
) -> Iterator[tuple[str, Iterator[Transcript]]]:
    """Each input's id, with its text so far, again and again."""
    from motet.core.inference.stream import stream_recording

    if args.precision not in (None, "fp32"):
        raise InputError("A stream is computed in fp32. Leave out --precision.")
    model = open_model(args, "stream")
    stream = model.stream(args.sample_rate)  # A model that can't stream fails once, here.
    for item in inputs.items:
        if item is STANDARD_INPUT:
            yield item.id, _listen(stream)
        else:
            yield item.id, stream_recording(model.stream, item.audio, model.sample_rate)


def _listen(stream: Any) -> Iterator[Transcript]:
    yield from map(stream.feed, _raw_samples())
    yield stream.finish()


def _raw_samples() -> Iterator[np.ndarray]:
    """Samples as soon as they arrive. Ctrl-C is how a microphone's recording ends."""
    source: Any = sys.stdin.buffer
    data = source.read(len(SIGNATURES[0]))
    if not data or data in SIGNATURES:
        problem = "holds an audio file, with its header" if data else "is empty"
        raise InputError(f"Standard input {problem}. {HOW_TO_PIPE}")
    with _first_interrupt_held() as interrupted:
        while not interrupted.is_set() and (more := source.read1(MOST_BYTES)):
            data += more
            yield np.frombuffer(data, "<i2", len(data) // 2)
            data = data[len(data) // 2 * 2 :]


@contextmanager
def _first_interrupt_held() -> Iterator[Event]:
    """An exception in the middle of a chunk would lose the text. A second Ctrl-C does stop."""
    interrupted, usual = Event(), signal.getsignal(signal.SIGINT)

    def hold(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, hold)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, usual)
