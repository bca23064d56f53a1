"""A cluster on one machine: real ranks, a disk for each node, and faults.

    with Cluster(folder, nodes=[2, 2], disks="separate") as cluster:
        job = cluster.run(TOY, "--epochs", 3, faults=[Fault("kill", at="step 4", rank=3)])
        assert "rank 3 on node 1" in job.stopped()
        cluster.wipe(node=0)
        cluster.run(TOY, "--epochs", 3).succeeded()

A target is a script or a function. Ranks start in their node's disk, so give them relative paths.
"""

from pathlib import Path

from tests.harness.cluster import Cluster
from tests.harness.inside import Fault, note, reach
from tests.harness.job import Job
from tests.harness.namespaces import can_isolate

TOY = Path(__file__).with_name("toy.py")

__all__ = ["TOY", "Cluster", "Fault", "Job", "can_isolate", "note", "reach"]
