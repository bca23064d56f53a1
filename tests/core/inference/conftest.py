import shutil

import pytest

from motet.core.inference import load_model
from tests.core.inference.tones import export_tones


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("tones")
    return export_tones(scratch, scratch / "model")


@pytest.fixture
def model(exported):
    return load_model(exported, device="cpu")


@pytest.fixture
def copied(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "copy")
