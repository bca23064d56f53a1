"""Small audio files and manifests for tests."""

import av
import numpy as np
import soundfile

from motet.core.data import read_manifest

RATE = 16000


def tone(seconds=1.0, pitch=440, rate=RATE):
    time = np.arange(round(seconds * rate)) / rate
    return (0.5 * np.sin(2 * np.pi * pitch * time)).astype(np.float32)


def record(path, seconds=1.0, pitch=440, rate=RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, tone(seconds, pitch, rate), rate, **options)
    return path


def encode(path, samples, codec, rate=RATE, **options):
    """Write mono samples with FFmpeg. `options` are those of the container."""
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, rate, layout="mono")
        stream.bit_rate = 64000
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32)[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    return path


def read_written(folder, content, name="data.csv", **options):
    """The columns of a manifest with this content, whose audio needn't exist."""
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_manifest(path, **{"measure": False, **options}).to_pydict()
