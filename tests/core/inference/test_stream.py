"""Promise 29, and `motet transcribe --stream`."""

import io
import json
import os
import random
import signal
import subprocess
import sys
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from motet.core.cli import main
from motet.core.inference import load_model
from motet.utils.errors import InputError
from tests.benchmarks.streaming import SMALL, peak_memory
from tests.core.inference.streams import TINY, export_streaming, sound

KINDS = {
    "ctc": {},
    "ctc by 2": {"subsampling": 2},
    "transducer by 8": {"task": "transducer", "subsampling": 8},
    "tdt": {"task": "transducer", "durations": [0, 1, 2, 5]},
}


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return cache(lambda kind: export_streaming(tmp_path_factory.mktemp("s"), **TINY, **KINDS[kind]))


@pytest.fixture
def streaming(folder_of):
    return load_model(folder_of("ctc"), device="cpu")


def pieces_of(samples, draw):
    """Of any size from none to a second's worth, the small ones as often as the large."""
    start = 0
    while start < len(samples):
        yield samples[start : (start := start + int(16000 ** draw.random()) - 1)]


def streamed(stream, pieces):
    texts = [*map(stream.feed, pieces), stream.finish()]
    assert all(after.startswith(before) for before, after in pairwise(texts))
    return texts[-1]


@pytest.mark.parametrize("kind", KINDS)
def test_pieces_of_any_size_give_the_text_of_the_whole(kind, folder_of):
    model, draw, letters = load_model(folder_of(kind), device="cpu"), random.Random(kind), 0
    model.chunk_seconds = 100
    for seed in range(6):
        rate, chunk_ms = draw.choice([16000, 16000, 8000, 44100]), draw.choice([80, 320, 560])
        samples = sound([0.003, 0.012, 0.64][seed] if seed < 3 else draw.uniform(1, 2), rate, seed)
        text = streamed(model.stream(rate, chunk_ms), pieces_of(samples, draw))
        model.chunk_ms = chunk_ms
        whole = model.transcribe(samples, rate)
        assert text == whole
        assert [word.text for word in text.words] == [word.text for word in whole.words]
        for ours, theirs in zip(text.words, whole.words, strict=True):
            assert ours[1:] == pytest.approx(theirs[1:], abs=0.09)
            assert ours.confidence == pytest.approx(theirs.confidence, abs=2e-3)
            assert ours.end <= round(len(samples) / rate, 3)
        letters += len(text)
    assert letters > 20


def test_hotwords_act_as_on_the_whole(streaming):
    samples = sound(2)
    plain = streaming.transcribe(samples)
    streaming.set_hotwords(["mi", "fado"], 4.0)
    text = streamed(streaming.stream(), samples.split(3000))
    assert text == streaming.transcribe(samples) != plain


def test_a_transducers_stream_has_no_beam(folder_of, caplog):
    model, samples = load_model(folder_of("tdt"), device="cpu"), sound(0.7)
    greedy = model.transcribe(samples)
    model.settings["beam_size"] = 3
    assert streamed(model.stream(), [samples]) == greedy and "greedily" in caplog.text
    model.set_hotwords(["mi"])
    with pytest.raises(InputError, match="hotwords"):
        model.stream()


def test_the_sizes_of_the_pieces_change_no_bit(streaming):
    samples, results = sound(1.5, 22050), []
    for pieces in [samples], pieces_of(samples, random.Random(0)):
        encoder = streaming.stream(22050)._encoder
        frames = [frame for piece in pieces for frame in encoder.encode(piece)]
        results.append(torch.cat([*frames, *encoder.encode(samples[:0], is_last=True)]))
    assert torch.equal(*results)


def test_a_chunks_text_comes_with_its_last_sample(streaming):
    stream, samples = streaming.stream(), sound(1)
    assert stream.feed(samples[: 5120 + 119]) == ""  # The last frame overhangs by 7.5 ms.
    assert stream.feed(samples[5120 + 119 :][:1]) != ""


def test_a_long_recording_has_no_seams(streaming):
    samples = sound(11)
    whole = streaming.transcribe(samples)
    streaming.chunk_seconds = 2
    short, long, again = streaming.transcribe([samples[:9000], samples, samples[:9000]])
    assert long == whole != short == again


def test_what_a_stream_holds_does_not_grow(streaming):
    def held(stream):
        features, chunks = stream._encoder._stages[-2:]
        tensors = features.waiting, chunks.waiting, *chunks.cache
        assert not any(each.requires_grad for each in tensors)
        return sum(each.untyped_storage().nbytes() for each in tensors)

    stream, piece, sizes = streaming.stream(), sound(0.32), []
    for _ in range(20):
        stream.feed(piece)
        sizes.append(held(stream))
    assert len(set(sizes[4:])) == 1


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ten_minutes_take_the_memory_of_one(tmp_path):
    folder = export_streaming(tmp_path, **SMALL)
    assert peak_memory(folder, 10)[0] < 1.03 * peak_memory(folder, 1)[0]


def test_integers_and_channels(streaming):
    ints = (sound(0.8) * 32768).short().numpy()
    whole, stereo = streaming.transcribe(ints), np.stack([ints + 9, ints - 9], 1)
    assert streamed(streaming.stream(), np.array_split(ints, 3)) == whole
    assert streamed(streaming.stream(), np.split(stereo, [1, 2, 900])) == whole
    assert streamed(streaming.stream(), np.split(ints[None], [900, 902], axis=1)) == whole


def test_a_bad_piece_is_refused_and_the_stream_goes_on(streaming):
    stream, samples = streaming.stream(), sound(0.8)
    stream.feed(samples[:6000])
    for piece, message in [
        (b"\0\0", "frombuffer"),
        (np.array([0, np.nan]), "NaN"),
        (np.zeros((2, 900)), "samples, channels"),
        (np.zeros(9, "int64"), "int16"),
    ]:
        with pytest.raises(InputError, match=message):
            stream.feed(piece)
    stream.feed(samples[6000:])
    assert stream.finish() == stream.finish() == streaming.transcribe(samples)
    with pytest.raises(InputError, match="finished"):
        stream.feed(samples)
    assert streaming.stream().finish() == ""


def test_what_can_not_stream_says_why(model, streaming):
    with pytest.raises(InputError, match="can't stream: it has Fbank"):
        model.stream()
    with pytest.raises(InputError, match="no StreamingConformer"):
        model.chunk_ms = 320
    for arguments, message in [((16,), "hertz"), ((None, 0), "whole"), ((None, 50), "of 40")]:
        with pytest.raises(InputError, match=message):
            streaming.stream(*arguments)
    streaming.modules["masks"].append(torch.nn.Softmax(1))
    with pytest.raises(InputError, match="Softmax"):
        streaming.stream()


class Trickle(io.BytesIO):
    """A pipe that gives an odd number of bytes at a time."""

    def read1(self, size):
        return super().read1(min(size, 777))


@pytest.fixture
def motet(tmp_path, monkeypatch, capsys, folder_of):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", sound(1.5, 8000), 8000)

    def motet(*arguments, piped=b"", verb="transcribe"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Trickle(piped)))
        return main([verb, str(folder_of("ctc")), *arguments]), *capsys.readouterr()

    return motet


def test_files_and_raw_samples_give_the_same_lines(motet):
    _, line, _ = motet("a.wav", "--chunk_ms", "160")
    assert line != motet("a.wav")[1]
    flags = "--stream", "--chunk_ms", "160"
    status, out, err = motet("gone.wav", "a.wav", *flags)
    assert (status, out) == (1, line) and err.startswith("motet: gone: ")
    raw = soundfile.read("a.wav", dtype="int16")[0].tobytes()
    piped = "-", *flags, "--sample_rate", "8000"
    assert motet(*piped, piped=raw) == (0, "stdin" + line[1:], "")
    assert motet(*piped, "-o", "heard.json", piped=raw)[0] == 0
    [heard] = json.loads(Path("heard.json").read_text())
    assert heard["text"] == line[2:-1] and heard["words"]


@pytest.mark.parametrize(
    ("arguments", "piped", "message"),
    [
        (["-"], b"", "needs --stream"),
        (["-", "a.wav", "--stream"], b"", "no other input"),
        (["-", "--stream"], b"", "is empty"),
        (["-", "--stream"], b"RIFF....", "with its header"),
        (["a.wav", "--stream", "--sample_rate", "8000"], b"", "Files state"),
        (["a.wav", "--stream", "--chunk_ms", "0"], b"", "whole recording"),
    ],
)
def test_wrong_use_of_the_command(motet, arguments, piped, message):
    status, out, err = motet(*arguments, piped=piped)
    assert status and not out and message in err


def test_evaluating_under_a_chunk_size(motet):
    text = motet("a.wav", "--stream", "--chunk_ms", "80")[1][2:]
    Path("set.csv").write_text(f"id,wav,text\na,a.wav,{text}", encoding="utf-8")

    def errors(chunk_ms):
        out = motet("set.csv", "--json", "--chunk_ms", chunk_ms, verb="evaluate")[1]
        return json.loads(out)["set.csv"]["CER"]

    assert errors("80") == 0 < errors("0")


@pytest.mark.long
def test_words_come_before_the_input_ends_and_ctrl_c_loses_none(folder_of, streaming):
    ints = (sound(0.4) * 32768).short().numpy()
    command = [sys.executable, "-m", "motet.core.cli", "transcribe", folder_of("ctc"), "-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*command, "--stream", "--device", "cpu"], **pipes) as child:
        child.stdin.write(ints.tobytes())
        early = f"stdin {streaming.stream().feed(ints)}".encode()
        out = b""
        while len(out) < len(early):
            out += (more := os.read(child.stdout.fileno(), 1000))
            assert more
        assert out == early
        child.send_signal(signal.SIGINT)
        out += child.communicate()[0]
    assert child.returncode == 0
    assert out.decode() == f"stdin {streaming.transcribe(ints)}\n"
