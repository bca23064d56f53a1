"""Starts Python processes in milliseconds, by forking one that has imported torch already.

They differ from fresh interpreters in two ways: they share one hash seed, and they skip the
teardown of modules at exit. Ranks under the "torchrun" launcher are fresh.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from tests.harness import namespaces

ROOT = Path(__file__).parents[2]
SETTINGS = {
    "OMP_NUM_THREADS": "1",
    # torch's store would ask the name server about each client, and warn of getting no answer.
    "RES_OPTIONS": "attempts:0",
    "TORCH_CPP_LOG_LEVEL": "ERROR",
}
PRELOADED = (
    "torch._dynamo",
    "torch.distributed.run",
    "motet.core.brain",
    "motet.core.experiment",
    "motet.core.data.dataset",
    "motet.core.tasks",
    "peft",
    "s3fs",
    "transformers.models.parakeet.modeling_parakeet",
    "transformers.models.wav2vec2.modeling_wav2vec2",
    "transformers.models.whisper.modeling_whisper",
    "tests.harness.toy",
    "pytest",
)


class ForkServer:
    def __init__(self):
        self._process = subprocess.Popen(
            [sys.executable, "-c", f"from {__name__} import serve; serve()"],
            cwd=ROOT,
            # The usual check for a GPU starts CUDA, which a fork then can't use.
            env={**os.environ, **SETTINGS, "PYTORCH_NVML_BASED_CUDA_CHECK": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._asking = threading.Lock()
        atexit.register(self._process.communicate)

    def start(self, argv, *, env, cwd, log, enter=(), bind=None):
        """`argv` is what would follow `python`. Returns the pid, which also names a session."""
        return self._ask(argv=argv, env=env, cwd=cwd, log=log, enter=enter, bind=bind)

    def poll(self, pid):
        """The exit code, given once, or None while the process lives."""
        return self._ask(poll=pid)

    def _ask(self, **request):
        with self._asking:
            print(json.dumps(request, default=str), file=self._process.stdin, flush=True)
            return json.loads(self._process.stdout.readline())


fork_server = cache(ForkServer)


def serve():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for name in PRELOADED:
        with suppress(ModuleNotFoundError):
            importlib.import_module(name)
    gc.freeze()
    children = set()
    for line in sys.stdin:
        request = json.loads(line)
        if "poll" in request:
            pid, status = os.waitpid(request["poll"], os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if pid else None
            children.discard(pid)
        elif answer := os.fork():
            children.add(answer)
        else:
            answers.close()
            os._exit(_become(**request))
        print(json.dumps(answer), file=answers, flush=True)
    for pid in children:
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    os._exit(0)


def _become(argv, env, cwd, log, enter, bind):
    import numpy as np
    import torch

    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
    os.dup2(1, 2)
    sys.stdout.reconfigure(line_buffering=True)
    os.environ.clear()
    os.environ.update(env)
    np.random.seed()
    torch.default_generator.seed()
    code = 0
    try:
        namespaces.enter(enter, bind)
        os.chdir(cwd)
        _run_main(argv)
    except SystemExit as exit:
        code = exit.code or 0
        if not isinstance(code, int):
            print(code, file=sys.stderr)
            code = 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
        code = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    return code


def _run_main(argv):
    sys.orig_argv = [sys.executable, *argv]
    if argv[0] == "-m":
        sys.argv, sys.path[:1] = argv[1:], [str(Path.cwd()), str(ROOT)]
        runpy.run_module(argv[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[:1] = argv, [str(Path(argv[0]).resolve().parent), str(ROOT)]
        runpy.run_path(argv[0], run_name="__main__")
