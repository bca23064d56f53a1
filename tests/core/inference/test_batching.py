import threading

import pytest
import torch

from motet.core.inference import load_model
from motet.core.inference.recording import Recording
from motet.utils.errors import InputError
from tests.core.inference.tones import say


def test_the_next_batch_is_read_while_the_model_computes_and_no_more(model, monkeypatch):
    read, done, ahead = Recording.read, threading.Semaphore(0), []

    def counted(*arguments):
        done.release()
        return read(*arguments)

    def wait_for_the_reader(*_):
        expected = [2, 1, 1, 0][len(ahead)]
        arrived = all(done.acquire(timeout=60) for _ in range(expected))
        ahead.append(arrived and not done.acquire(timeout=0.01))

    monkeypatch.setattr(Recording, "read", counted)
    model.modules["output"].register_forward_pre_hook(wait_for_the_reader)
    model.batch_seconds = 1
    assert model.transcribe([say("do re")[0]] * 4) == ["do re"] * 4
    assert ahead == [True] * 4


def test_a_cpu_does_not_pad_a_short_recording_to_a_long_one(model):
    sizes = []
    model.modules["output"].register_forward_pre_hook(lambda _, x: sizes.append(len(x[0])))
    model.transcribe([say("do " * count)[0] for count in (1, 30, 2, 29)])
    assert sizes == [2, 2]


@pytest.mark.parametrize(
    ("device", "precision", "dtype"),
    [
        ("cpu", None, torch.float32),
        ("cpu", "bf16", torch.bfloat16),
        ("cuda", "fp16", torch.float16),
        ("cuda", "fp32", torch.float32),
    ],
)
def test_precision(exported, device, precision, dtype):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    model, seen = load_model(exported, device=device), []
    model.modules["output"].register_forward_hook(lambda *call: seen.append(call[2].dtype))
    model.precision = precision
    assert model.transcribe(say("do re fa")[0]) == "do re fa"
    assert seen == [dtype]
    assert not torch.is_autocast_enabled(device)
    model.precision = "half"
    with pytest.raises(InputError, match="precision is one of fp32, bf16, fp16"):
        model.transcribe(say("do")[0])
