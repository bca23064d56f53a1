import pytest

from tests.recipes import tiny


@pytest.fixture(scope="session")
def wav2vec2(tmp_path_factory):
    return tiny.make_wav2vec2(tmp_path_factory.mktemp("wav2vec2"))


@pytest.fixture(scope="session")
def whisper(tmp_path_factory):
    return tiny.make_whisper(tmp_path_factory.mktemp("whisper"), init_std=0.5)


@pytest.fixture(scope="session", params=["ctc", "tdt", "rnnt"])
def parakeet(request, tmp_path_factory):
    return tiny.make_parakeet(tmp_path_factory.mktemp("parakeet"), request.param)
