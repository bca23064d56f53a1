"""Sweeps of real runs that are killed or preempted, here and on Ray."""

import json
import os
import signal
import tempfile

import pytest

from tests.harness import TOY, Fault, toy

pytestmark = pytest.mark.long
# These are Ray's own, and hold no trial.
RAY_AGENTS = ["ray::DashboardAgent", "ray::RuntimeEnvAgent"]


@pytest.fixture
def machine(cluster_of, launcher):
    """Ray gets a network that leads nowhere, and a folder short enough for its sockets."""
    if launcher == "ray":
        pytest.importorskip("ray")
    cluster = cluster_of([1], network=launcher == "ray")
    folder = cluster.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
    env = {"RAY_TMPDIR": folder, "RAY_ADDRESS": "local", "HOME": folder}

    def start(*flags, **options):
        command = "motet.core.cli", "sweep", TOY, toy.RECIPE, "--launcher", launcher, *flags
        return cluster.start("-m", *command, launcher=None, env=env, **options)

    return cluster, start


@pytest.mark.parametrize(
    ("launcher", "name"),
    [("torchrun", "SIGKILL"), ("torchrun", "SIGTERM"), ("ray", "SIGTERM"), ("ray", "SIGKILL")],
)
def test_a_sweep_that_is_stopped_ends_as_an_unbroken_one(machine, name):
    cluster, start = machine
    folder, fixed = cluster.disk() / "results/sweep", ["--epochs", 40, "--deterministic"]
    flags = "--vary", "lr=0.01,0.0001", "--parallel", 1, *fixed
    job = start(*flags, faults=[Fault("pause", "step 10")])
    job.wait_until_paused()
    os.kill(job.processes[0].pid, signal.Signals[name])
    if name == "SIGTERM":
        job.wait_for("Stopping")
    job.resume()
    assert job.wait(but=RAY_AGENTS).codes == [75 if name == "SIGTERM" else -9]
    assert not (folder / "trial-002").exists()

    resumed = start(*flags).wait(but=RAY_AGENTS)
    assert resumed.codes == [0] and "The best trial is results/sweep/trial-001" in resumed.output
    assert "Resuming from" in (folder / "trial-001/log.txt").read_text()
    cluster.run(TOY, "--lr", 0.01, *fixed, launcher=None).succeeded()
    metrics = (cluster.disk() / "run/metrics.jsonl").read_text()
    assert (folder / "trial-001/metrics.jsonl").read_text() == metrics


@pytest.mark.parametrize("launcher", ["torchrun"])
def test_a_trial_may_have_several_ranks(machine):
    cluster, start = machine
    start("--vary", "lr=0.01", "--nproc", 2).succeeded()
    environment = json.loads((cluster.disk() / "results/sweep/trial-001/env.json").read_text())
    assert environment["world_size"] == 2
