from motet.core.runs.folder import RunFolder
from motet.utils.ending import JobVerdict


def test_a_restart_moves_the_results_and_leaves_the_data(tmp_path):
    results = {"classes_test.json", "examples", "profile.json", "profile.txt", "wer_test.txt"}
    data = {"profiles.csv", "train.csv"}
    for name in results | data:
        (tmp_path / name).touch()
    RunFolder(tmp_path, restart=True).close(JobVerdict("finished"))
    assert {path.name for path in (tmp_path / "previous/1").iterdir()} == results
    assert all((tmp_path / name).exists() for name in data)
