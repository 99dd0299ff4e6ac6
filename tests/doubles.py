"""The processes that Ray and MLflow start, forked as the tests' commands are.

`fork_hook` stops such a process at its start. A double then runs in its place, with its arguments, variables,
streams and mounts.
"""

import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Listener, wait
from pathlib import Path

from forked import BY_PIPE, LOADED, exit_code, fork, run_as_python

_HOOK = str(Path(__file__).with_name("fork_hook"))


def serve_doubles():
    """Returns the variables that turn the hook on."""
    listener = Listener()

    def serve():
        while True:
            threading.Thread(target=_double, args=[listener.accept()], daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()
    return {"PYTHONPATH": _HOOK, "FORK_DOUBLES_AT": listener.address}


def unforked(environment):
    """For a test whose processes start as a user's do."""
    return {name: value for name, value in environment.items() if name not in ("PYTHONPATH", BY_PIPE)}


def _double(connection):
    """The hooked process and its double end together."""
    with connection, suppress(EOFError, OSError):
        request = connection.recv()
        if not LOADED.is_set():  # Ray would not wait that long for an agent, so this one has no double.
            connection.send(None)
            return fork(int, ())
        double = fork(_take_over, request)
        wait([connection, double.sentinel])
        double.kill()
        with suppress(ProcessLookupError):
            os.killpg(double.pid, signal.SIGKILL)
        connection.send(exit_code(double, None))


def _take_over(pid, arguments, environment, search):
    original = Path(f"/proc/{pid}")
    cwd, streams = (original / "cwd").readlink(), [original / "fd/1", original / "fd/2"]
    os.setpgid(0, 0)  # Its whole group is killed, by us or by Ray.
    sys.stdin = (original / "fd/0").open()
    if (original / "ns/mnt").readlink() != Path("/proc/self/ns/mnt").readlink():
        for kind in ("user", "mnt"):
            os.setns(os.open(original / "ns" / kind, os.O_RDONLY))
    run_as_python(arguments, environment, search, cwd, streams)
