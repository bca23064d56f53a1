import io
import pickle
import struct
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import pytest
import soundfile
import torch
from torchaudio.transforms import Resample

from motet.core.data import AudioError, audio_info, read_audio
from motet.core.data.audio import resampler
from motet.core.data.decoders import open_audio
from motet.core.data.sources import ByteRange
from motet.utils.errors import InputError
from tests.core.data.corpus import RATE, cut_in_half, encode, record, tone

NATIVE = {
    "a.wav": {},
    "u8.wav": {"subtype": "PCM_U8"},
    "24.wav": {"subtype": "PCM_24"},
    "float.wav": {"subtype": "FLOAT"},
    "ulaw.wav": {"subtype": "ULAW"},
    "a.flac": {},
    "a.mp3": {},
    "a.ogg": {},
    "a.opus": {"format": "OGG", "subtype": "OPUS"},
    "a.sph": {"format": "NIST"},
    "a.aiff": {},
}


def error_of(signal, expected):
    return float(np.sqrt(np.mean((signal.numpy() - expected) ** 2)))


@pytest.mark.parametrize("name", NATIVE)
def test_each_format_is_read_whole_and_by_seeking(tmp_path, name):
    path = record(tmp_path / name, 6, **NATIVE[name])
    signal = read_audio(path)
    assert signal.dtype == torch.float32
    assert error_of(signal, tone(6)) < 0.03
    assert audio_info(path) == (RATE, 6 * RATE, 1)
    part = read_audio({"file": path, "start": 60001, "stop": 70000})
    assert error_of(part, tone(6)[60001:70000]) < 0.03

    with pytest.raises(AudioError, match=f"{name} is cut short"):
        read_audio(cut_in_half(path))


FFMPEG = {
    "a.m4a": "aac",
    "lossless.m4a": "alac",
    "a.mka": "flac",
    "a.webm": "libopus",
    "a.aac": "aac",
    "a.oga": "flac",
    "a.wma": "wmav2",
    "a.mp2": "mp2",
}


@pytest.mark.parametrize("name", FFMPEG)
def test_other_formats_are_read_whole_and_by_seeking(tmp_path, name):
    path = encode(tmp_path / name, tone(6, rate=48000), FFMPEG[name], 48000)
    whole = read_audio(path)
    assert audio_info(path) == (48000, len(whole), 1)
    hides_its_delay = name in ("a.aac", "a.wma", "a.mp2")
    assert len(whole) == pytest.approx(6 * 48000, abs=2048 if hides_its_delay else 0)
    if not hides_its_delay:
        assert error_of(whole[:280000], tone(6, rate=48000)[:280000]) < 0.05
    part = read_audio({"file": path, "start": 200001, "stop": 250000})
    assert error_of(part, whole[200001:250000].numpy()) < 0.002


@pytest.mark.parametrize(
    ("name", "options"), [("a.webm", {}), ("a.mp4", {"movflags": "faststart"})]
)
def test_a_container_that_is_cut_short_is_an_error(tmp_path, name, options):
    path = encode(tmp_path / name, tone(4), "libopus", **options)
    with pytest.raises(AudioError, match="cut short"):
        read_audio(cut_in_half(path))


def test_a_browsers_recording_states_no_length(tmp_path):
    path = encode(tmp_path / "a.webm", tone(3), "libopus", live="1")
    assert audio_info(path).duration == pytest.approx(3, abs=0.001)


def test_a_pause_in_a_recording_is_silence(tmp_path):
    with av.open(tmp_path / "a.mka", "w") as container:
        stream = container.add_stream("pcm_f32le", RATE, layout="mono")
        for start in 0, 4 * RATE:
            frame = av.AudioFrame.from_ndarray(tone()[None], "flt", "mono")
            frame.sample_rate, frame.pts = RATE, start
            container.mux(stream.encode(frame))
    assert error_of(read_audio(tmp_path / "a.mka"), np.r_[tone(), np.zeros(3 * RATE), tone()]) == 0


def test_a_name_is_only_a_name(tmp_path, monkeypatch):
    encode(tmp_path / "-y a:b%d.m4a", tone(), "aac")
    monkeypatch.chdir(tmp_path)
    assert len(read_audio("-y a:b%d.m4a")) == RATE


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    record(tmp_path / "other.wav")
    (tmp_path / "a.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AudioError, match="can't be read as audio"):
        read_audio("a.wav")


def test_a_suffix_tells_the_format_of_a_file_with_no_header(tmp_path):
    path = record(tmp_path / "a.au", rate=8000, format="RAW", subtype="ULAW")
    assert error_of(read_audio(path), tone(rate=8000)) < 0.02


def test_a_vorbis_segment_near_the_end_is_where_it_should_be(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.1, 3 * RATE + 77)
    soundfile.write(path := tmp_path / "a.ogg", noise, RATE)
    whole = read_audio(path)
    for start in range(RATE, len(noise), 997):
        assert read_audio({"file": path, "start": start}).equal(whole[start:])


class Member(NamedTuple):
    """Audio in the middle of another file, as in an archive."""

    name: str
    start: int
    stop: int

    def open(self):
        return ByteRange(io.BytesIO(Path(self.name).read_bytes()), self.start, self.stop)

    def version(self):
        return None


@pytest.mark.parametrize("name", [*NATIVE, "a.m4a", "a.webm"])
def test_any_source_of_bytes_decodes_as_a_file_does(tmp_path, name):
    path = tmp_path / name
    record(path, 4, **NATIVE[name]) if name in NATIVE else encode(path, tone(4), FFMPEG[name])
    (tmp_path / "archive").write_bytes(b"before" + path.read_bytes() + b"after" * 1000)
    member = Member(str(tmp_path / "archive"), 6, 6 + path.stat().st_size)
    with open_audio(member) as audio:
        assert audio.frames == audio_info(path).frames
        samples = audio.read(50000, 60000)[:, 0]
    assert error_of(read_audio({"file": path, "start": 50000, "stop": 60000}), samples) == 0


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 44101])
def test_resampling_keeps_pitch_and_length(tmp_path, rate):
    signal = read_audio(record(tmp_path / "a.wav", rate=rate), sample_rate=RATE)
    assert len(signal) == pytest.approx(RATE, abs=1)
    assert error_of(signal[100:15900], tone()[100:15900]) < 0.01


def test_channels_are_mixed_chosen_or_kept(tmp_path):
    path, both = tmp_path / "a.wav", np.stack([tone(), tone(pitch=100)], axis=1)
    soundfile.write(path, both, RATE, subtype="FLOAT")
    assert error_of(read_audio(path), both.mean(1)) < 1e-7
    assert error_of(read_audio({"file": path, "channel": 1}), both[:, 1]) == 0
    assert error_of(read_audio(path, mono=False), both) == 0
    assert read_audio(path, 8000, mono=False).shape == (8000, 2)


def test_a_window_lies_within_its_segment(tmp_path):
    segment = {"file": record(tmp_path / "a.wav", 3), "offset": 1.0, "duration": 1.0, "stop": None}
    whole = read_audio(segment["file"])
    assert audio_info(segment).duration == 1
    assert read_audio(segment, offset=0.75, duration=5).equal(whole[28000:32000])
    assert read_audio({"file": segment, "start": "10", "stop": "20"}).equal(whole[10:20])
    assert len(read_audio(segment | {"duration": 2.5})) == 2 * RATE


@pytest.mark.parametrize(
    ("segment", "message"),
    [
        ({"start": 100, "stop": 100}, "is empty"),
        ({"offset": 0.5, "duration": 2}, "ends at 1.00 s"),
        ({"offset": 3}, "ends at 1.00 s"),
        ({"start": -1}, "none negative"),
        ({"channel": 1}, "no channel 1"),
        ({"ofset": 1}, "Did you mean 'offset'"),
    ],
)
def test_bad_segments_are_refused(tmp_path, segment, message):
    with pytest.raises(InputError, match=message):
        read_audio({"file": record(tmp_path / "a.wav"), **segment})


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("missing", lambda path: None),
        ("empty", lambda path: path.touch()),
        ("empty", lambda path: record(path, 0)),
        ("unreadable", lambda path: path.write_text("<html>Not found</html>")),
        ("unreadable", lambda path: path.mkdir()),
        ("non-finite", lambda path: soundfile.write(path, [0, np.nan], RATE, subtype="FLOAT")),
    ],
)
def test_bad_files_are_named_by_an_error_that_can_leave_a_worker(tmp_path, kind, make):
    make(path := tmp_path / "a.wav")
    with pytest.raises(AudioError) as caught:
        read_audio(path)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.kind == kind
    assert str(path) in str(error)


def test_the_decoded_length_is_limited_before_anything_is_decoded(tmp_path):
    data = bytearray((path := record(tmp_path / "a.flac")).read_bytes())
    data[22:26] = struct.pack(">I", 2**31)
    path.write_bytes(data)
    with pytest.raises(AudioError, match="over the limit"):
        read_audio(path)
    soundfile.write(tmp_path / "slow.wav", np.zeros(100_000), 1)
    with pytest.raises(AudioError, match="over the limit"):
        read_audio(tmp_path / "slow.wav", RATE)


@pytest.mark.parametrize("rates", [(8000, 16000), (48000, 16000), (44100, 16000), (9, 10)], ids=str)
@pytest.mark.parametrize("shape", [(1,), (97,), (2, 4801)], ids=str)
def test_resampling_equals_torchaudios(rates, shape):
    signal = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(resampler(*rates)(signal), Resample(*rates)(signal))
