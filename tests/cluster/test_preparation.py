"""Promises 1 to 5: who prepares, and what the others do meanwhile."""

import ctypes
import os
import sys
import time
from pathlib import Path

import pytest

from motet.core.data import read_manifest, write_manifest
from motet.core.text import SentencePiece
from motet.utils.distributed import (
    barrier,
    broadcast,
    gather,
    local_rank,
    node,
    rank,
    run_on_main,
    run_once_per_job,
    world_size,
)
from tests.harness import TOY, Fault, note, reach, toy
from tests.harness.inside import own_rank

FOLDER = Path("prepared")
TEXTS = ["a rose is a rose", "so it goes", "arise and go", "as good as gold"]
# Longer than the harness waits, so a job that stops did not stop by a timeout.
NO_TIMEOUT = "--peer_timeout", 3600


def write_alone(folder):
    """Fails if it meets another writer."""
    note("wrote")
    folder.mkdir(exist_ok=True)
    (folder / "busy").touch(exist_ok=False)
    reach("writing")
    time.sleep(0.3)
    rows = [{"id": f"u{n}", "text": text, "duration": 1.0} for n, text in enumerate(TEXTS)]
    write_manifest(folder / "train.csv", rows)
    (folder / "busy").unlink()
    return own_rank()


def prepare(output=FOLDER):
    return run_on_main(write_alone, [FOLDER], output=output)


def writers(job):
    return [rank for rank, notes in enumerate(job.notes("wrote")) for _ in notes]


def prepare_and_tokenize():
    prepare()
    SentencePiece(FOLDER / "tokenizer", 18, FOLDER / "train.csv")
    stored = SentencePiece.load(FOLDER / "tokenizer")
    return read_manifest(FOLDER / "train.csv")["text"].to_pylist(), stored.pieces, Path.cwd()


@pytest.mark.parametrize("mounts", [True, False])
def test_every_node_gets_the_manifests_and_the_same_tokenizer(cluster_of, mounts):
    cluster = cluster_of([2, 2], "separate", mounts=mounts)
    job = cluster.run(prepare_and_tokenize)
    texts, pieces, folders = zip(*job.results, strict=True)
    assert list(texts) == [TEXTS] * 4
    assert list(pieces) == [pieces[0]] * 4 and len(pieces[0]) == 18
    assert len(set(folders)) == (1 if mounts else 2)
    assert writers(job) == [0, 2]
    models = {(cluster.disk(n) / "prepared/tokenizer/tokenizer.model").read_bytes() for n in (0, 1)}
    assert len(models) == 1


@pytest.mark.parametrize(
    ("nodes", "disks", "writer_of"),
    [([2, 2], "shared", [0, 0, 0, 0]), ([1, 2, 1], [0, 1, 0], [0, 1, 1, 0])],
)
def test_one_writer_for_each_disk(cluster_of, nodes, disks, writer_of):
    cluster = cluster_of(nodes, disks)
    job = cluster.run(prepare)
    assert job.results == writer_of
    assert writers(job) == sorted(set(writer_of))
    assert not list(cluster.disk(0).glob("prepared/.motet-probe*"))


def test_without_an_output_the_nodes_take_turns(cluster_of):
    job = cluster_of([2, 1, 1], "shared").run(prepare, None)
    assert job.results == [0, 0, 2, 3]


def prepare_as_a_run(name):
    toy.start("--output_folder", name)
    return prepare()


def test_two_jobs_prepare_one_folder_once(cluster_of):
    cluster = cluster_of([1, 1], "shared")
    first = cluster.start(prepare_as_a_run, "first", faults=[Fault("pause", "writing")])
    first.wait_until_paused()
    second = cluster.start(prepare_as_a_run, "second")
    second.wait_for(f"Waiting for process {first.processes[0].pid}")
    first.resume()
    assert first.results == second.results == [0, 0]
    assert writers(second) == []


def use_the_helpers():
    def inside():
        barrier()
        return run_on_main(own_rank), world_size(), gather("alone")

    def fail_on_second_node():
        if own_rank() == 2:
            raise KeyError("absent")

    with pytest.raises(KeyError, match="absent"):
        run_on_main(fail_on_second_node, output=FOLDER)
    return {
        "place": (rank(), local_rank(), node(), world_size()),
        "shared": (gather(rank() * 2), broadcast({"from": rank()}, source=1)),
        "once": run_once_per_job(lambda: note("once") or own_rank()),
        "nested": run_on_main(inside),
    }


def test_helpers_and_an_error_that_every_rank_catches(cluster_of):
    job = cluster_of([2, 1]).run(use_the_helpers)
    assert job.results == [
        {
            "place": place,
            "shared": ([0, 2, 4], {"from": 1}),
            "once": 0,
            "nested": (writer, 1, ["alone"]),
        }
        for place, writer in [((0, 0, 0, 3), 0), ((1, 1, 0, 3), 0), ((2, 0, 1, 3), 2)]
    ]
    assert job.notes("once") == [[None], [], []]


def test_a_failure_on_one_node_stops_a_node_that_is_still_at_work(cluster_of):
    faults = [Fault("hang", "prepare", rank=0), Fault("raise", "prepare", rank=2)]
    cause = cluster_of([2, 2]).run(TOY, *NO_TIMEOUT, faults=faults).stopped()
    assert cause.startswith("run_on_main(prepare) failed. rank 2 on node 1")
    assert "in prepare\n" in cause and cause.endswith("RuntimeError: A fault at prepare.")


def exit_in_preparation():
    toy.start(*NO_TIMEOUT)
    run_on_main(lambda: own_rank() and sys.exit("no corpus"))


def test_an_exit_in_preparation_is_a_failure(cluster_of):
    cause = cluster_of([1, 1]).run(exit_in_preparation).stopped()
    assert "rank 1 on node 1" in cause and "sys.exit('no corpus')" in cause


def prepare_until(path, library):
    def linger():
        library(None).system(f"until [ -e '{path}' ]; do sleep 0.2; done".encode())

    brain = toy.start("--peer_timeout", 4, "--stall_timeout", 4)
    run_on_main(linger, output=FOLDER)
    return len(gather(brain.step))


# A PyDLL keeps the GIL while it calls.
@pytest.mark.parametrize(
    "library", [ctypes.PyDLL, pytest.param(ctypes.CDLL, marks=pytest.mark.long)]
)
def test_the_others_wait_for_long_preparation_and_say_for_whom(cluster_of, tmp_path, library):
    job = cluster_of([2, 1], "shared").start(prepare_until, tmp_path / "go", library)
    # The second notice comes after twice the timeout.
    job.wait_until(lambda: all(text.count("Waiting for") >= 2 for text in job.outputs[1:]))
    (tmp_path / "go").touch()
    assert job.results == [3, 3, 3]
    for output in job.outputs[1:]:
        assert "Waiting for rank 0 on node 0" in output
        assert "at work in run_on_main(linger) at test_preparation.py" in output


def copy_source(source, folder):
    note("wrote")
    (folder / "first.txt").write_text(source.read_text())
    reach("half way")
    (folder / "second.txt").write_text(source.read_text())
    return source.read_text()


def prepare_from_source():
    return run_on_main(copy_source, [Path("source.txt"), FOLDER], output=FOLDER)


def test_preparation_is_redone_where_it_was_killed_or_its_input_changed(cluster_of):
    cluster = cluster_of([1, 1])
    for disk in map(cluster.disk, (0, 1)):
        (disk / "source.txt").write_text("old")
    job = cluster.start(prepare_from_source, faults=[Fault("pause", "half way", rank=1)])
    job.wait_until_paused()
    job.wait_until(lambda: list(cluster.disk(0).glob("prepared/.motet-done*")))
    job.kill()
    assert not (cluster.disk(1) / "prepared/second.txt").exists()

    job = cluster.run(prepare_from_source)
    assert (job.results, writers(job)) == (["old", "old"], [1])

    (cluster.disk(0) / "source.txt").write_text("newer")
    job = cluster.run(prepare_from_source)
    assert (job.results, writers(job)) == (["newer", "old"], [0])


def meet_by_a_loopback_name():
    if own_rank() == 0:
        os.environ["MASTER_ADDR"] = "127.0.1.1"
    return gather(rank())


def test_the_stores_node_may_know_its_own_name_as_loopback(cluster_of):
    assert cluster_of([1, 1], network=True).run(meet_by_a_loopback_name).results == [[0, 1]] * 2
