import os
import pickle
import subprocess
import sys

import cloudpickle
import pyarrow as pa
import pytest

from motet.core.data import DynamicItemDataset, read_manifest
from tests.core.data.corpus import record

ROWS = 30_000


@pytest.fixture
def manifest(tmp_path):
    lines = (f"u{row},{row}.wav,{1 + row % 7},a few words of text {row}\n" for row in range(ROWS))
    (path := tmp_path / "large.csv").write_text("ID,wav,duration,wrd\n" + "".join(lines))
    return path


def test_a_large_dataset_pickles_as_the_name_of_its_file(manifest):
    whole = DynamicItemDataset.from_manifest(manifest)
    for dataset in (whole, whole.filtered_sorted(sort_key="duration"), whole.balanced("duration")):
        assert dataset.fingerprint and len(dataset.durations) == ROWS
        pickled = cloudpickle.dumps(dataset)
        assert len(pickled) < 1000
        before = pa.total_allocated_bytes()
        copy = pickle.loads(pickled)
        assert pa.total_allocated_bytes() <= before
        assert (copy[777], copy.fingerprint) == (dataset[777], dataset.fingerprint)


def test_ranks_that_start_together_share_one_file_and_need_no_torch(manifest, table_cache):
    code = (
        "import sys; from motet.core.data import DynamicItemDataset as D;"
        "print(D.from_manifest(sys.argv[1]).fingerprint); assert 'torch' not in sys.modules"
    )
    command = [sys.executable, "-c", code, manifest]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    printed = {rank.communicate()[0].strip() for rank in ranks}
    assert [rank.returncode for rank in ranks] == [0, 0]
    assert printed == {DynamicItemDataset.from_manifest(manifest).fingerprint}
    assert len(list(table_cache.glob("*.arrow"))) == 1


def test_the_stored_table_is_never_stale(manifest, tmp_path):
    assert read_manifest(manifest)["text"][0].as_py() == "a few words of text 0"
    status = manifest.stat()
    manifest.write_text(
        manifest.read_text().replace("few", "new").replace("u0,0.wav,1", "u0,0.wav,0")
    )
    os.utime(manifest, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert read_manifest(manifest)["text"][0].as_py() == "a new words of text 0"
    assert read_manifest(manifest, "/other")["wav"][0].as_py() == "/other/0.wav"
    record(tmp_path / "0.wav", 0.5)
    assert read_manifest(manifest)["duration"][0].as_py() == 0.5


def test_damaged_files_are_rebuilt_and_unused_ones_removed(manifest, table_cache):
    read_manifest(manifest)
    (stored,) = table_cache.glob("*.arrow")
    stored.write_bytes(b"junk")
    (old := table_cache / "old.arrow").touch()
    os.utime(old, (0, 0))
    assert len(read_manifest(manifest)) == ROWS
    assert list(table_cache.glob("*.arrow")) == [stored]


def test_without_a_cache_folder_it_warns_and_works(manifest, monkeypatch, caplog):
    monkeypatch.setenv("MOTET_CACHE", str(manifest))
    dataset = pickle.loads(pickle.dumps(DynamicItemDataset.from_manifest(manifest)))
    assert dataset.id_of(5) == "u5"
    assert "MOTET_CACHE" in caplog.text
