"""Commands and Ray workers in processes that begin with the heavy libraries loaded, which saves each 5 s.

Neither dcae nor Ray is among them, so nothing of one process is left for the next.
"""

import gc
import multiprocessing
import os
import runpy
import shutil
import sys
import tempfile
import threading
from contextlib import suppress
from multiprocessing.connection import Listener, wait
from pathlib import Path

_TESTS = Path(__file__).parent
_HOOK = str(_TESTS / "ray_workers")
_SERVER = multiprocessing.get_context("forkserver")
_LIBRARIES = """
    aiohttp cv2 filelock fsspec h5py jinja2 matplotlib.backends.backend_pdf matplotlib.backends.backend_svg
    mlflow.store.tracking.sqlalchemy_store optuna pandas prometheus_client pyarrow.dataset pyarrow.parquet
    rich.progress scipy.sparse scipy.special torch typer
"""
_SERVER.set_forkserver_preload(_LIBRARIES.split())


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
        self._process = _SERVER.Process(target=_main, args=given)
        self._process.start()

    stdout = property(lambda self: self._streams[0].read_text())
    stderr = property(lambda self: self._streams[1].read_text())
    returncode = property(lambda self: self._process.exitcode)
    ended = property(lambda self: self.returncode is not None)

    def wait(self, seconds=400):
        self._process.join(seconds)
        assert self.ended, f"Timed out. {self.stderr}"
        return self.returncode

    def kill(self):
        self._process.kill()
        self._process.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def fork_workers():
    """The variables under which Ray's workers are forked from now on."""
    listener = Listener()

    def serve():
        while True:
            threading.Thread(target=_double, args=[listener.accept()], daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()
    return {"PYTHONPATH": _HOOK, "FORK_WORKERS_AT": listener.address}


def unforked(environment):
    """For a test whose workers start as a user's do."""
    return {name: value for name, value in environment.items() if (name, value) != ("PYTHONPATH", _HOOK)}


def _double(connection):
    """The process that Ray started and its double end together."""
    with connection, suppress(EOFError, OSError):
        (double := _SERVER.Process(target=_worker, args=connection.recv())).start()
        wait([connection, double.sentinel])
        double.kill()
        double.join()
        connection.send(double.exitcode)


def _worker(pid, arguments, environment, search):
    original = Path(f"/proc/{pid}")
    cwd, streams = (original / "cwd").readlink(), [original / "fd/1", original / "fd/2"]
    os.setpgid(0, 0)  # Ray kills a worker's whole group.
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
    sys.argv, sys.path = arguments, [str(Path(arguments[0]).resolve().parent), *search]
    runpy.run_path(arguments[0], run_name="__main__")
