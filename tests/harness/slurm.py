"""A real Slurm of two nodes, inside a cluster's first node, whose network leads nowhere."""

import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tests.harness.namespaces import Network

# The first name must resolve, as on a real cluster.
NODES = "127.0.0.1", "127.0.0.2"
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}({address})
SlurmUser=root
AuthInfo=socket={folder}/munge,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MessageTimeout=60
KillOnBadExit=1
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
NodeName={nodes[0]} Port=7001 CPUs=2
NodeName={nodes[1]} Port=7002 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


def is_installed():
    return all(map(shutil.which, ["munged", "slurmctld", "slurmd", "sbatch"]))


def run_slurm(folder):
    """The target of a job of one process. Slurm's daemons are its children."""
    (folder / "munge.key").write_bytes(secrets.token_bytes(128))
    (folder / "munge.key").chmod(0o600)
    files = {"socket": "munge", "key-file": "munge.key", "pid-file": "pid", "seed-file": "seed"}
    flags = [f"--{flag}={folder / name}" for flag, name in files.items()]
    os.posix_spawnp("munged", ["munged", "--foreground", "--force", *flags], os.environ)
    while not (folder / "munge").exists():
        time.sleep(0.1)
    for command in [["slurmctld", "-D"], *(["slurmd", "-D", "-N", node] for node in NODES)]:
        os.posix_spawnp(command[0], command, os.environ)
    os.wait()  # A daemon has failed.


class Slurm:
    """`cluster` needs a network. `folder` must be short, since it holds sockets."""

    def __init__(self, cluster, folder):
        self.cluster, configuration = cluster, Path(folder, "slurm.conf")
        host, address = os.uname().nodename.partition(".")[0], Network.address(0)
        text = CONFIGURATION.format(folder=folder, host=host, address=address, nodes=NODES)
        configuration.write_text(text)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.env = {"SLURM_CONF": str(configuration), "PATH": path}
        self.daemons = cluster.start(run_slurm, Path(folder), launcher=None, env=self.env)
        self.wait_until(lambda: self.ask("sinfo", "-h", "-o", "%D %T") == f"{len(NODES)} idle")

    def start(self, *command, **options):
        """A job whose one process runs this command."""
        words = [str(word) for word in command]
        return self.cluster.start(_run, words, launcher=None, env=self.env, **options)

    def ask(self, *command):
        enter = ["nsenter", f"--net={self.cluster.network.nodes[0].handle}"]
        env = os.environ | self.env
        answer = subprocess.run([*enter, *command], env=env, capture_output=True, text=True)
        return answer.stdout.strip()

    def state_of(self, number):
        return self.ask("squeue", "-h", "--states=all", "-j", number, "-o", "%T")

    def wait_until(self, condition):
        self.daemons.wait_until(lambda: time.sleep(0.3) or condition())


def _run(words):
    os.execvp(words[0], words)
