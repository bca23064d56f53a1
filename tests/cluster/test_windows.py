"""One process under an imitation of Windows."""

import threading
from pathlib import Path

import pyarrow as pa

from motet.core.data import mapped
from motet.utils.files import write_text
from tests.harness import toy, windows


def on_windows(function, *args):
    windows.imitate()
    return function(*args)


def test_a_run_trains_resumes_and_restarts(cluster_of):
    def train():
        for flags in ["--epochs", 1], ["--epochs", 3], ["--epochs", 1, "--restart"]:
            toy.main("--output_folder", "语音", *flags)

    job = cluster_of([1]).run(on_windows, train, launcher=None).succeeded()
    assert [epoch for epoch, *_ in job.notes("train")[0][::4]] == [1, 2, 3, 1]


def test_a_table_is_mapped(cluster_of):
    def share():
        table = mapped.build_once("on Windows", lambda: pa.table({"n": [1]}))
        return table.to_pydict(), bool(mapped.file_of(table))

    assert cluster_of([1]).run(on_windows, share, launcher=None).results == [({"n": [1]}, True)]


def test_a_file_is_replaced_once_its_reader_has_gone(cluster_of):
    def write():
        write_text(path := Path("status"), "old")
        threading.Timer(0.1, path.open().close).start()
        write_text(path, "new")
        return path.read_text()

    assert cluster_of([1]).run(on_windows, write, launcher=None).results == ["new"]


def test_several_ranks_are_refused(cluster_of):
    job = cluster_of([1]).run(on_windows, toy.main, "--nproc", 2, launcher=None)
    assert job.stopped().startswith("Windows runs one process only")
