import os
import subprocess
import sys

from motet.core.runs.folder import RunFolder
from motet.utils.ending import JobVerdict
from tests.harness.forks import ROOT


def test_a_restart_moves_the_results_and_leaves_the_data(tmp_path):
    results = {"classes_test.json", "examples", "profile.json", "profile.txt", "wer_test.txt"}
    data = {"profiles.csv", "train.csv"}
    for name in results | data:
        (tmp_path / name).touch()
    RunFolder(tmp_path, restart=True).close(JobVerdict("finished"))
    assert {path.name for path in (tmp_path / "previous/1").iterdir()} == results
    assert all((tmp_path / name).exists() for name in data)


def test_a_read_only_output_folder_gets_a_short_error(tmp_path):
    tmp_path.chmod(0o555)
    # Root may write anywhere, unless it gives that up.
    modest = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    command = [*modest, sys.executable, "-m", "tests.harness.toy", "--output_folder", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    tmp_path.chmod(0o755)
    assert done.returncode and str(tmp_path) in done.stderr and "Traceback" not in done.stderr
    assert "Permission denied" in done.stderr
