import pytest

from motet.core.agreement import PATH, comparable_settings


@pytest.mark.parametrize(
    "value", ["openai/whisper-small", "https://example.org/model", "yes/no", ["a/b", "c/d"]]
)
def test_a_slash_does_not_make_a_path(value):
    assert comparable_settings({"source": value}, None) == {"source": value}


@pytest.mark.parametrize("value", ["/models/a", "../a", "./a", "~/a", "runs/1/save", "local/model"])
def test_paths_may_differ_under_any_key(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "local/model").mkdir(parents=True)
    settings = {"output_folder": "runs/1", "source": value}
    assert comparable_settings(settings, None) == dict.fromkeys(settings, PATH)
