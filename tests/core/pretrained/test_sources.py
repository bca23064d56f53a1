import shutil

import pytest
from huggingface_hub import constants

from motet.core.pretrained.sources import fetch
from motet.utils.errors import InputError


def test_a_hub_name_is_found_in_the_cache_without_a_network(wav2vec2, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository, commit = tmp_path / "models--owner--tiny", "0" * 40
    snapshot = shutil.copytree(wav2vec2, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/v2").write_text(commit)
    assert fetch("owner/tiny@v2") == snapshot
    with pytest.raises(InputError, match="no folder owner/tiny, and the hub gave no model"):
        fetch("owner/tiny")


def test_a_run_as_the_source_points_to_init_from(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(InputError, match="--init_from"):
        fetch(tmp_path)
