"""Promise 27 for data: training from shards and stores, and checkpoints that a store mirrors."""

import time

import pytest

from motet.core import Checkpointer
from motet.core.checkpoint import catalog
from motet.core.cli import main
from tests.cluster.brains import SGD
from tests.cluster.kills import EVERY_STEP, kill_at_each
from tests.core.checkpoint import laden
from tests.core.data import shards
from tests.harness import Fault, note, toy

long = pytest.mark.long
SHARDED = "--parallelism", "sharded"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    corpus = shards.make_corpus(root / "files", count=24)
    for form in "tar", "parquet":
        main(["pack", str(corpus), str(root / form), "--format", form, "--shard_mb", "0.05"])
    return root


def outcome(cluster, *flags, **options):
    return laden.outcome(cluster, cluster.run(laden.main, *flags, **options))


@long
def test_files_tars_and_parquet_give_the_same_bits(cluster_of, root, store):
    sources = (
        root / "files",
        root / "tar/*.tar",
        root / "parquet/*.parquet",
        store.bucket(root / "tar"),
    )
    first, *others = (outcome(cluster_of([2]), "--recordings", source) for source in sources)
    assert others == [first] * 3


@long
def test_a_plan_by_windows_resumes_to_the_bit_from_wherever_the_shards_lie(cluster_of, root, store):
    windows, url = ("--window_hours", 4 / 3600), store.bucket(root / "tar")
    expected = outcome(cluster_of([2]), "--recordings", root / "parquet", *windows)
    assert expected != outcome(cluster_of([2]), "--recordings", root / "parquet")
    cluster, flags = cluster_of([1, 1]), ("--recordings", url, "--workers", 1, *EVERY_STEP)
    job, _ = kill_at_each(cluster, ["step 3", "step 8"], *flags, *windows)
    assert laden.outcome(cluster, job) == expected


@long
def test_a_store_that_is_away_for_20_seconds_loses_nothing(cluster_of, root, store, tmp_path):
    cluster, url = cluster_of([1, 1]), store.bucket(root / "tar")
    flags = "--recordings", url, "--on_bad_audio", "skip", "--checkpoint_mirror", f"{url}/run"
    # So small a cache holds nothing, and every step needs the store.
    env = {"MOTET_CACHE": str(tmp_path), "MOTET_CACHE_GB": "1e-5"}
    job = cluster.start(laden.main, *flags, faults=[Fault("pause", "step 4")], env=env)
    job.wait_until_paused()
    with store.away():
        job.resume()
        time.sleep(20)
        assert job.codes == [None, None]
    job.succeeded()
    assert laden.outcome(cluster, job) == outcome(cluster_of([2]), "--recordings", root / "files")
    assert "did not reach" not in job.output


def mirrored(store, url):
    return sorted(
        path.split("/")[-2][:16] for path in store.client.glob(f"{url}/*/*/*/checkpoint.json")
    )


@pytest.mark.parametrize("form", [pytest.param((), marks=long), SHARDED], ids=str)
def test_a_job_whose_nodes_all_lost_their_disks_resumes_from_the_mirror(cluster_of, store, form):
    cluster, url = cluster_of([1, 1]), store.bucket()
    flags = (*form, "--checkpoint_mirror", url)
    cluster.run(laden.main, *flags, faults=[Fault("SIGTERM", "step 10")]).stopped()
    cluster.wipe(0)
    cluster.wipe(1)
    job = cluster.run(laden.main, *flags)
    assert laden.resumed_step(job) == 10 and f"from {url}" in job.output
    unbroken = cluster_of([1, 1])
    assert job.results == unbroken.run(laden.main, *form).results
    assert laden.scores_on(cluster) == laden.scores_on(unbroken)
    kept = [each.path.name for each in catalog.readable_in(cluster.disk() / "run/checkpoints")]
    assert set(kept) <= set(mirrored(store, url))


@long
def test_the_mirror_is_pruned_and_a_restart_leaves_the_old_run_in_it(cluster_of, store):
    cluster, url = cluster_of([1]), store.bucket()
    flags = "--checkpoint_mirror", url, "--epochs", 6
    store.client.pipe_file(f"{url}/notes.txt", b"mine")
    cluster.run(laden.main, *flags).succeeded()
    kept = [each.path.name for each in catalog.readable_in(cluster.disk() / "run/checkpoints")]
    assert mirrored(store, url) == kept and len(kept) < 6
    before = set(store.client.find(url))

    cluster.run(laden.main, *flags, "--restart", faults=[Fault("raise", "start")]).stopped()
    cluster.wipe(0)
    assert laden.resumed_step(cluster.run(laden.main, *flags)) == 0
    assert before < set(store.client.find(url))


def two_phases(url):
    for folder in "first", "second":
        options = {"checkpoint_mirror": url}
        brain = toy.Toy({"net": toy.network(4, 0, False)}, SGD, {}, options, Checkpointer(folder))
        brain.fit(1, toy.dataset("train", 2))
        note("run", brain.checkpointer.list_checkpoints()[0].run_id)


def test_each_checkpointer_has_a_mirror_of_its_own(cluster_of, store):
    [runs] = cluster_of([1]).run(two_phases, store.bucket()).succeeded().notes("run")
    assert len(set(runs)) == 2


@long
def test_a_mirror_that_is_added_later_gets_the_newest_and_the_best(cluster_of, store):
    cluster, url = cluster_of([1, 1]), store.bucket()
    expected = cluster.run(laden.main, *SHARDED).results
    cluster.run(laden.main, *SHARDED, "--checkpoint_mirror", url).succeeded()
    cluster.wipe(0)
    job = cluster.run(laden.main, *SHARDED, "--checkpoint_mirror", url)
    assert (laden.resumed_step(job), job.results) == (12, expected)


def test_a_mirror_that_cant_be_used_stops_the_run_before_its_first_step(cluster_of, store):
    cluster = cluster_of([1])
    for url, words in ("/elsewhere", "is an s3:// or gs:// URL"), ("s3://absent", "doesn't exist"):
        job = cluster.run(laden.main, "--checkpoint_mirror", url)
        assert words in job.stopped() and job.notes("train") == [[]]
