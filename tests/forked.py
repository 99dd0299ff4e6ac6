"""Processes that begin with the libraries loaded, which saves each up to 7 s.

The tests start their commands so, and `fork_hook` does it for the processes that Ray and MLflow start.
No part of dcae is loaded ahead, and nothing of one process is left for the next.
"""

import gc
import multiprocessing
import os
import runpy
import shutil
import signal
import sys
import tempfile
import threading
from contextlib import suppress
from multiprocessing.connection import Listener, wait
from pathlib import Path

_TESTS = Path(__file__).parent
_HOOK = str(_TESTS / "fork_hook")
_SERVER = multiprocessing.get_context("forkserver")
_LOADED = threading.Event()
_LIBRARIES = """
    aiohttp.web cv2 fastapi flask h5py matplotlib.backends.backend_pdf matplotlib.backends.backend_svg
    mlflow.store.tracking.sqlalchemy_store optuna ray.scripts.scripts ray.train.torch ray.tune
    scipy.sparse scipy.special torch typer
"""
_SERVER.set_forkserver_preload(_LIBRARIES.split())
# Ray reads these on import. The first keeps it on loopback, and the second lets an agent have another parent.
os.environ.update(
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_enable_pipe_based_agent_to_parent_health_check="1"
)


def _fork(target, arguments):
    (process := _SERVER.Process(target=target, args=arguments)).start()
    _LOADED.set()
    return process


def can_fork(command):
    return command[0] == "dcae" or (command[0] == sys.executable and str(command[1]).endswith(".py"))


class Forked:
    """A running `dcae ...` or `python FILE ...`. A `with` block kills it at its end."""

    def __init__(self, command, env=None, cwd=None):
        arguments = [shutil.which("dcae"), *command[1:]] if command[0] == "dcae" else command[1:]
        self._folder = tempfile.TemporaryDirectory()
        self._streams = [Path(self._folder.name, name) for name in ("stdout", "stderr")]
        for stream in self._streams:
            stream.touch()
        search = [path for path in sys.path if path != str(_TESTS)]
        given = list(map(str, arguments)), dict(env or os.environ), search, cwd or Path.cwd(), self._streams
        self._process = _fork(_main, given)

    stdout = property(lambda self: self._streams[0].read_text())
    stderr = property(lambda self: self._streams[1].read_text())
    returncode = property(lambda self: self._process.exitcode)
    ended = property(lambda self: self.returncode is not None)

    def wait(self, seconds=400):
        self._process.join(seconds)
        assert self.ended, f"Timed out. {self.stderr}"
        return self.returncode

    def terminate(self):
        self._process.terminate()
        self.wait()

    def kill(self):
        self._process.kill()
        self._process.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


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
    return {name: value for name, value in environment.items() if (name, value) != ("PYTHONPATH", _HOOK)}


def _double(connection):
    """The hooked process and its double end together."""
    with connection, suppress(EOFError, OSError):
        request = connection.recv()
        if not _LOADED.is_set():  # Ray would not wait that long for an agent, so this one has no double.
            connection.send(None)
            return _fork(int, ()).join()
        double = _fork(_take_over, request)
        wait([connection, double.sentinel])
        double.kill()
        with suppress(ProcessLookupError):
            os.killpg(double.pid, signal.SIGKILL)
        double.join()
        connection.send(double.exitcode)


def _take_over(pid, arguments, environment, search):
    original = Path(f"/proc/{pid}")
    cwd, streams = (original / "cwd").readlink(), [original / "fd/1", original / "fd/2"]
    os.setpgid(0, 0)  # Its whole group is killed, by us or by Ray.
    sys.stdin = (original / "fd/0").open()
    if (original / "ns/mnt").readlink() != Path("/proc/self/ns/mnt").readlink():
        for kind in ("user", "mnt"):
            os.setns(os.open(original / "ns" / kind, os.O_RDONLY))
    _main(arguments, environment, search, cwd, streams)


def _main(arguments, environment, search, cwd, streams):
    gc.freeze()  # A collection would copy every page that is shared with the server.
    for number, stream in enumerate(streams, 1):
        os.dup2(os.open(stream, os.O_WRONLY | os.O_APPEND), number)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    sys.modules["ray._raylet"].Config.initialize("")  # It read RAY_AUTH_MODE when it was imported.
    if arguments[0] == "-m":
        sys.argv, sys.path = arguments[1:], search
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path = arguments, [str(Path(arguments[0]).resolve().parent), *search]
        runpy.run_path(arguments[0], run_name="__main__")
