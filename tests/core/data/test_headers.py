"""Files whose header states a wrong length, or none, and sound files that look a little alike."""

import io
import random
import struct

import numpy as np
import psutil
import pytest
import soundfile

from motet.core.data.audio import AudioError, audio_info, header_problem, read_samples
from tests.core.data.corpus import RATE, encode

SIZED = ["WAV", "WAVEX", "RF64", "W64", "AIFF", "CAF", "AU", "NIST"]
CODED = [("FLAC", None), ("MP3", None), ("OGG", "VORBIS"), ("OGG", "OPUS")]
ID3V1 = b"TAG" + b"A title".ljust(125, b"\0")
ID3V2 = b"ID3\4\0\0\0\0\x20\0" + random.Random(0).randbytes(4096)


def noise(seconds, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, round(seconds * RATE))


def saved(samples, format, subtype=None, rate=RATE, **options):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format, **options)
    return file.getvalue()


def decoded(data):
    return soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)[0]


def chunk(name, size, order="<"):
    return name + struct.pack(f"{order}I", size) + random.Random(0).randbytes(size)


@pytest.fixture
def check(tmp_path):
    def check(data, expected, warning, tolerance=0):
        (path := tmp_path / "audio").write_bytes(data)
        assert audio_info(path).frames == len(expected)
        assert np.abs(read_samples(path)[0] - expected).max() <= tolerance
        start = len(expected) * 4 // 7
        part = read_samples({"file": path, "start": start})[0]
        assert np.abs(part - expected[start:]).max() <= tolerance
        problem = header_problem(path)
        assert problem is None if warning is None else warning in problem

    return check


@pytest.mark.parametrize("format", SIZED)
@pytest.mark.parametrize("stated", [0, 1000])
def test_a_header_that_was_not_updated(check, format, stated):
    samples = noise(1)
    whole = saved(samples, format)
    header = len(whole) - 2 * RATE
    check(saved(samples[:stated], format)[:header] + whole[header:], decoded(whole), "true length")


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_U8", "ULAW", "FLOAT", "IMA_ADPCM"])
@pytest.mark.parametrize("size", [0, 1024, 0x7FFFFFFF, 0xFFFFFFFF])
@pytest.mark.parametrize("tags", [b"", chunk(b"LIST", 40)], ids=["bare", "tagged"])
def test_a_wav_of_any_codec_with_a_wrong_size(check, subtype, size, tags):
    whole = saved(np.r_[np.zeros(2000), noise(1)], "WAV", subtype)
    at = whole.index(b"data") + 4
    data = whole[:at] + struct.pack("<I", size) + whole[at + 4 :] + tags
    check(data, decoded(whole), "true length")


def test_a_wav_too_large_for_its_header(tmp_path):
    (path := tmp_path / "a.wav").write_bytes(saved(noise(1), "WAV"))
    with path.open("r+b") as file:
        file.seek(2**32 + 44)
        file.write(struct.pack("<2h", 16384, -16384))
    assert audio_info(path).frames == 2**31 + 2
    assert read_samples({"file": path, "start": 2**31})[0].tolist() == [[0.5], [-0.5]]


@pytest.mark.parametrize(
    "tail",
    [
        chunk(b"LIST", 5000),
        chunk(b"cue ", 3001) + b"\0" + chunk(b"id3 ", 5000),
        chunk(b"iXML", 3001) + chunk(b"smpl", 5000),
        chunk(b"LIST", 5000)[:3000],
        ID3V2 + ID3V1,
        bytes(20000),
        b"\r\n" * 20,
    ],
    ids=["list", "padded", "unpadded", "cut", "id3", "zeros", "junk"],
)
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_U8"])
def test_what_follows_a_sound_wav_is_not_audio(check, tail, subtype):
    whole = saved(noise(1)[1:], "WAV", subtype)
    check(whole + tail, decoded(whole), None)


@pytest.mark.parametrize(("format", "subtype"), [*CODED, ("AIFF", None), ("RF64", None)])
def test_a_sound_file_with_tags_gets_no_warning(check, format, subtype):
    whole = saved(noise(3), format, subtype)
    tags = {"AIFF": chunk(b"ID3 ", 5000, ">"), "MP3": ID3V2 + ID3V1}.get(format, ID3V1)
    check(whole, decoded(whole), None, tolerance=1e-6)
    if format != "OGG":
        check(whole + tags, decoded(whole), None, tolerance=1e-6)


@pytest.mark.parametrize(("format", "subtype"), [*CODED, *((name, None) for name in SIZED)])
@pytest.mark.parametrize("seconds", [(1, 1, 1), (3, 0.2, 0.7)], ids=["copies", "different"])
def test_files_joined_end_to_end(check, format, subtype, seconds):
    files = {length: saved(noise(length), format, subtype) for length in seconds}
    expected = np.concatenate([decoded(files[length]) for length in seconds])
    # Opus takes a while to converge after a seek.
    tolerance = {"MP3": 1e-6, "OPUS": 0.1}.get(subtype or format, 0)
    check(b"".join(files[length] for length in seconds), expected, "3 files joined", tolerance)


def test_joined_mp3s_with_their_tags(check):
    one = saved(noise(1), "MP3")
    expected = np.concatenate([decoded(one)] * 2)
    check((ID3V2 + bytes(100) + one + ID3V1) * 2, expected, "2 files joined", 1e-6)


@pytest.mark.parametrize("format", ["WAV", "MP3", "OGG"])
def test_joined_files_must_agree_in_their_rate(tmp_path, format):
    data = saved(noise(1), format) + saved(noise(1), format, rate=8000)
    (tmp_path / "audio").write_bytes(data)
    with pytest.raises(AudioError, match=r"differ in sample rate or channels, at 1\.00 s"):
        audio_info(tmp_path / "audio")


@pytest.mark.parametrize("stated", [0, RATE])
def test_a_flac_that_was_streamed_or_not_updated(check, stated):
    whole = saved(noise(6), "FLAC")
    check(whole[:22] + struct.pack(">I", stated) + whole[26:], decoded(whole), "true length")


def test_a_xing_header_that_was_not_updated(check):
    whole, short = (saved(noise(seconds), "MP3") for seconds in (4, 1))
    at = whole.index(b"Xing") + 8
    data = whole[:at] + short[at : at + 8] + whole[at + 8 :]
    check(data, decoded(whole), "true length", 1e-6)


@pytest.mark.parametrize("loud_first", [True, False])
def test_a_variable_rate_mp3_without_a_header(tmp_path, loud_first):
    samples = np.concatenate([noise(1), np.zeros(3 * RATE), noise(1)][not loud_first :])
    data = saved(samples, "MP3", bitrate_mode="VARIABLE", compression_level=0.3)
    (path := tmp_path / "a.mp3").write_bytes(data[data.index(data[:2], data.index(b"LAME")) :])
    whole = read_samples(path)[0]
    assert audio_info(path).frames == len(whole) == pytest.approx(len(samples) + 1440, abs=300)
    # The delay of the encoder and the decoder, which the header would have stated.
    assert np.abs(whole[1105 : 1105 + len(samples)] - decoded(data)).max() < 1e-4
    assert np.abs(read_samples(path, offset=3.5)[0] - whole[56000:]).max() < 1e-4
    assert header_problem(path) is None


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
def test_a_constant_rate_mp3_without_a_header(tmp_path, rate):
    path = encode(tmp_path / "a.mp3", noise(2), "libmp3lame", rate, write_xing="0")
    frames = audio_info(path).frames
    assert len(read_samples(path)[0]) == frames == pytest.approx(2 * RATE + 1700, abs=600)
    path.write_bytes(path.read_bytes() * 2)
    assert len(read_samples(path)[0]) == 2 * frames


def test_a_large_file_that_has_grown_is_looked_at_again(tmp_path):
    one = saved(noise(40), "WAV")
    for copies in 1, 2:
        (tmp_path / "a.wav").write_bytes(one * copies)
        assert audio_info(tmp_path / "a.wav").duration == 40 * copies


@pytest.mark.parametrize(("format", "subtype"), [*CODED, *((name, None) for name in SIZED)])
def test_a_damaged_header_gives_audio_or_an_audio_error(tmp_path, format, subtype):
    whole, draw, outcomes = saved(noise(0.3), format, subtype), random.Random(0), set()
    open_files = psutil.Process().num_fds()
    for _ in range(40):
        data = bytearray(whole[: draw.choice([draw.randrange(1, 120), len(whole)])])
        data[draw.randrange(min(110, len(data)))] = draw.choice([0, 1, 127, 255])
        (tmp_path / "audio").write_bytes(data)
        try:
            outcomes.add(len(read_samples(tmp_path / "audio", duration=1)[0]) > 0)
        except AudioError:
            outcomes.add("error")
    assert outcomes <= {True, "error"} and "error" in outcomes
    assert psutil.Process().num_fds() <= open_files
