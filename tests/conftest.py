import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run side by side, and OpenMP's threads spin when they outnumber the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.update(HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def forget_lazy_modules():
    """Hypothesis looks into every loaded module, and SpeechBrain's lazy ones raise when it does."""
    for name, module in list(sys.modules.items()):
        if type(module).__module__.startswith("speechbrain"):
            del sys.modules[name]


@contextmanager
def torch_settings_put_back():
    """Importing SpeechBrain, or training in this process, changes them for all later tests."""
    import torch  # After the number of threads is set.

    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    names = [(matmul, "allow_tf32"), (cudnn, "deterministic"), (cudnn, "benchmark")]
    before = [(backend, name, getattr(backend, name)) for backend, name in names]
    deterministic = torch.are_deterministic_algorithms_enabled()
    yield
    for backend, name, value in before:
        setattr(backend, name, value)
    if torch.are_deterministic_algorithms_enabled() != deterministic:
        torch.use_deterministic_algorithms(deterministic)
    torch.set_flush_denormal(False)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with torch_settings_put_back():
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems():
    forget_lazy_modules()


@pytest.fixture(autouse=True)
def nothing_left_by_other_tests():
    forget_lazy_modules()
    with torch_settings_put_back():
        yield


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["MOTET_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def s3_server():
    from tests.harness.store import Store

    with Store() as server:
        yield server


@pytest.fixture
def store(s3_server):
    """An S3 server, which this test's clients and their processes find by themselves."""
    before = dict(os.environ)
    os.environ.update(s3_server.env)
    yield s3_server
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real corpora: an4/, LibriSpeech/, common_voice/ and so on."""
    folder = os.environ.get("MOTET_TEST_DATA")
    if not folder:
        pytest.skip("set MOTET_TEST_DATA to a folder of real corpora")
    return Path(folder)
