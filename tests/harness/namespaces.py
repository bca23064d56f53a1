"""Linux namespaces. All that is mounted or wired in one goes when the test's process does."""

import ctypes
import os
import subprocess
from functools import cache
from pathlib import Path

_MOUNTS, _BIND, _PRIVATE_TREE = 0x20000, 0x1000, 0x44000


@cache
def can_isolate():
    """Whether we may mount disks and wire networks. It takes Linux, root and iproute2."""
    script = "mount -t tmpfs disk /tmp && ip link add name near type veth peer name far"
    try:
        command = ["unshare", "--mount", "--net", "sh", "-c", script]
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False


class Namespace:
    """`kind` is "mount" or "net"."""

    def __init__(self, kind):
        self.kind = kind
        self._holder = subprocess.Popen(
            ["unshare", f"--{kind}", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._holder.stdout.readline()
        self.pid = self._holder.pid
        self.handle = f"/proc/{self.pid}/ns/{'mnt' if kind == 'mount' else kind}"

    def run(self, *command, input=None):
        command = ["nsenter", f"--{self.kind}={self.handle}", *map(str, command)]
        subprocess.run(command, check=True, input=input, text=True)

    def ip(self, *lines):
        self.run("ip", "-batch", "-", input="\n".join(lines) + "\n")

    def close(self):
        self._holder.kill()
        self._holder.communicate()


class Network:
    """Each node has an address of its own and a cable to one switch. Nothing leads outside."""

    def __init__(self, nodes):
        self.switch = Namespace("net")
        self.nodes = [Namespace("net") for _ in range(nodes)]
        self.switch.ip("link add name switch type bridge", "link set switch up")
        for number, node in enumerate(self.nodes):
            self.switch.ip(
                f"link add name port{number} type veth peer name eth0 netns {node.pid}",
                f"link set port{number} master switch",
                f"link set port{number} up",
            )
            address = f"address add {self.address(number)}/24 dev eth0"
            node.ip("link set lo up", address, "link set eth0 up")

    @staticmethod
    def address(node):
        return f"10.77.0.{node + 1}"

    def cut(self, node):
        """Packets vanish, and neither end is told."""
        self.switch.ip(f"link set port{node} nomaster")

    def close(self):
        for namespace in [*self.nodes, self.switch]:
            namespace.close()


def enter(handles, bind):
    """Join namespaces, and then mount a folder at another path for this process tree alone."""
    libc = ctypes.CDLL(None, use_errno=True)

    def check(result):
        if result:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    for handle in handles:
        with Path(handle).open() as file:
            check(libc.setns(file.fileno(), 0))
    if bind:
        check(libc.unshare(_MOUNTS))
        check(libc.mount(None, b"/", None, ctypes.c_ulong(_PRIVATE_TREE), None))
        check(libc.mount(*map(os.fsencode, bind), None, ctypes.c_ulong(_BIND), None))
