"""Every disk ends with the same record of updates."""

from pathlib import Path

from motet.core.runs import step_file
from motet.core.runs.journal import restore_on_all_disks
from motet.core.runs.step_file import StepFile
from motet.utils.distributed import node
from motet.utils.distributed.disks import find_disks


def restore_unlike_copies():
    step_file.CHUNK_BYTES = 50
    disks, file, restored = find_disks("run"), StepFile(Path("run/steps.jsonl")), []
    for by_node in [([], range(1, 13)), (range(1, 10), range(1, 4)), ([1, 9], range(1, 10))]:
        if disks.is_writer:
            file.path.unlink(missing_ok=True)
            file.append({"optimizer_step": step} for step in by_node[node()])
        restore_on_all_disks(file, disks, 9)
        restored.append([record["optimizer_step"] for record in file.after(0)])
        disks.job.agree("reading")
    return restored


def test_a_wiped_or_stale_disk_gets_the_most_complete_copy(cluster_of):
    assert cluster_of([1, 2]).run(restore_unlike_copies).results == [[list(range(1, 10))] * 3] * 3
