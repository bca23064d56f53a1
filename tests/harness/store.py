"""A real S3 server on loopback, behind a relay that counts, delays and drops its traffic."""

import secrets
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

SERVER = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.disable()
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""
METHODS = (b"GET ", b"HEAD ", b"PUT ", b"POST ", b"DELETE ")


class Store(ExitStack):
    """`env` names its endpoint and dummy keys, so that no client looks for others."""

    def __init__(self):
        super().__init__()
        self.delay, self.bytes_sent, self.requests, self.is_away = 0.0, 0, 0, False
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        server = subprocess.Popen([sys.executable, "-c", SERVER], **pipes)
        self.callback(server.communicate)
        self.callback(server.kill)
        self._server = "127.0.0.1", int(server.stdout.readline())
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0), backlog=256))
        self._counting = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()
        self.endpoint = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.env = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": "/dev/null",
            "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    @property
    def client(self):
        """It goes past the relay. `env` must be set."""
        import s3fs

        endpoint = "http://{}:{}".format(*self._server)
        return s3fs.S3FileSystem(endpoint_url=endpoint, use_listings_cache=False)

    def bucket(self, folder=None):
        """The URL of a new bucket, with this folder's files."""
        self.client.mkdir(name := f"b{secrets.token_hex(6)}")
        files = filter(Path.is_file, Path(folder).rglob("*")) if folder else ()
        for file in files:
            self.client.pipe_file(f"{name}/{file.relative_to(folder)}", file.read_bytes())
        return f"s3://{name}"

    @contextmanager
    def away(self):
        self.is_away = True
        try:
            yield
        finally:
            self.is_away = False

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(self._server)
                for ends in (client, server, True), (server, client, False):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, target, is_request):
        with suppress(OSError):
            while (data := source.recv(1 << 20)) and not self.is_away:
                begins = is_request and data.startswith(METHODS)
                with self._counting:
                    self.requests += begins
                    self.bytes_sent += 0 if is_request else len(data)
                time.sleep(self.delay * begins)
                target.sendall(data)
        for end in source, target:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()
