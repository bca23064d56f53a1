import pytest

from motet.core.cli import main
from tests.core.inference.conftest import exported, model  # noqa: F401


@pytest.fixture
def motet(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())
