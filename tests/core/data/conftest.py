import pytest


@pytest.fixture(autouse=True)
def table_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("MOTET_CACHE", str(folder))
    return folder / "tables"
