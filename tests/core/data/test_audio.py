import pickle
import struct

import numpy as np
import pytest
import soundfile
import torch

from motet.core.data import AudioError, audio_info, read_audio
from motet.utils.errors import InputError
from tests.core.data.corpus import RATE, convert, cut_in_half, needs_ffmpeg, record, tone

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
def test_each_format_is_read_whole_and_by_seeking_without_ffmpeg(tmp_path, monkeypatch, name):
    monkeypatch.setenv("PATH", "")
    path = record(tmp_path / name, 6, **NATIVE[name])
    signal = read_audio(path)
    assert signal.dtype == torch.float32
    assert error_of(signal, tone(6)) < 0.03
    assert audio_info(path) == (RATE, 6 * RATE, 1)
    part = read_audio({"file": path, "start": 60001, "stop": 70000})
    assert error_of(part, tone(6)[60001:70000]) < 0.03

    with pytest.raises(AudioError, match=f"{name} is cut short"):
        read_audio(cut_in_half(path))


@needs_ffmpeg
@pytest.mark.parametrize(
    "arguments",
    [["a.m4a"], ["a.mka", "-c:a", "flac"], ["gsm.wav", "-ar", "8000", "-c:a", "gsm_ms"]],
)
def test_other_containers_and_codecs(tmp_path, arguments):
    path = convert(record(tmp_path / "source.wav", 3), *arguments)
    assert audio_info(path).duration == pytest.approx(3, abs=0.05)
    assert error_of(read_audio(path, RATE, offset=1.5, duration=1), tone(3)[24000:40000]) < 0.05


@needs_ffmpeg
@pytest.mark.parametrize("quality", [["-q:a", "4"], ["-ar", "44100"]])
@pytest.mark.parametrize("loud_first", [True, False])
def test_an_mp3_that_does_not_state_its_length_is_read_to_its_end(tmp_path, quality, loud_first):
    parts = [np.random.default_rng(0).normal(0, 0.2, RATE), np.zeros(3 * RATE)]
    soundfile.write(tmp_path / "a.wav", np.concatenate(parts[:: 1 if loud_first else -1]), RATE)
    path = convert(tmp_path / "a.wav", "a.mp3", "-write_xing", "0", *quality)
    assert len(read_audio(path, RATE)) / RATE == pytest.approx(4.08, abs=0.08)


@needs_ffmpeg
def test_a_name_is_not_an_option_for_ffmpeg(tmp_path, monkeypatch):
    convert(record(tmp_path / "source.wav"), "-y a:b.m4a")
    monkeypatch.chdir(tmp_path)
    assert len(read_audio("-y a:b.m4a")) == RATE


def test_without_ffmpeg_the_message_suggests_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    (tmp_path / "a.m4a").write_bytes(b"\0\0\0\x1cftypM4A " + bytes(100))
    with pytest.raises(AudioError, match="install ffmpeg"):
        read_audio(tmp_path / "a.m4a")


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
    assert len(read_audio(segment | {"duration": 2.01})) == 2 * RATE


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


def test_a_wav_that_was_written_to_a_pipe_is_not_cut_short(tmp_path):
    data = bytearray((path := record(tmp_path / "a.wav")).read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    path.write_bytes(data)
    assert len(read_audio(path)) == RATE


def test_the_decoded_length_is_limited_before_anything_is_decoded(tmp_path):
    data = bytearray((path := record(tmp_path / "a.flac")).read_bytes())
    data[22:26] = struct.pack(">I", 2**31)
    path.write_bytes(data)
    with pytest.raises(AudioError, match="over the limit"):
        read_audio(path)
    soundfile.write(tmp_path / "slow.wav", np.zeros(100_000), 1)
    with pytest.raises(AudioError, match="over the limit"):
        read_audio(tmp_path / "slow.wav", RATE)
