"""Commands in processes that begin with the libraries loaded, which saves each several seconds.

No part of dcae is loaded ahead, and nothing of one process is left for the next.
"""

import gc
import multiprocessing
import os
import runpy
import shutil
import sys
import tempfile
import threading
from multiprocessing.connection import wait
from pathlib import Path

_TESTS = Path(__file__).parent
_SERVER = multiprocessing.get_context("forkserver")
_POLLING = threading.Lock()  # A start polls all processes, and two threads that poll one lose its exit code.
LOADED = threading.Event()
BLANK_PLOTS = "BLANK_PLOTS"  # With this variable, a fork builds its plots and saves them as empty files.
_LIBRARIES = """
    aiohttp.web cv2 fastapi flask h5py matplotlib.backends.backend_pdf matplotlib.backends.backend_svg
    mlflow.store.tracking.sqlalchemy_store optuna pyarrow.acero pydantic.v1 ray.dashboard.optional_utils
    ray.scripts.scripts ray.train.torch ray.tune rich.progress scipy.sparse scipy.special torch typer
"""
_SERVER.set_forkserver_preload(_LIBRARIES.split())
# Ray reads these on import. The first keeps it on loopback, and the second lets an agent have another parent.
BY_PIPE = "RAY_enable_pipe_based_agent_to_parent_health_check"
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", BY_PIPE: "1"}


def fork(target, arguments):
    with _POLLING:
        (process := _SERVER.Process(target=target, args=arguments)).start()
    LOADED.set()
    return process


def exit_code(process, seconds):
    """None if it has not ended within that time."""
    wait([process.sentinel], seconds)
    with _POLLING:
        return process.exitcode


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
        self._process = fork(run_as_python, given)

    stdout = property(lambda self: self._streams[0].read_text())
    stderr = property(lambda self: self._streams[1].read_text())
    returncode = property(lambda self: exit_code(self._process, 0))
    ended = property(lambda self: self.returncode is not None)

    def wait(self, seconds=400):
        assert exit_code(self._process, seconds) is not None, f"Timed out. {self.stderr}"
        return self.returncode

    def terminate(self):
        self._process.terminate()
        self.wait()

    def kill(self):
        self._process.kill()
        self.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def run_as_python(arguments, environment, search, cwd, streams):
    gc.freeze()  # A collection would copy every page that is shared with the server.
    for number, stream in enumerate(streams, 1):
        os.dup2(os.open(stream, os.O_WRONLY | os.O_APPEND), number)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    sys.modules["ray._raylet"].Config.initialize("")  # It read RAY_AUTH_MODE when it was imported.
    if os.environ.get(BLANK_PLOTS):
        sys.modules["matplotlib.figure"].Figure.savefig = lambda *_, **__: None
        sys.modules["matplotlib.layout_engine"].ConstrainedLayoutEngine.execute = lambda *_: None
    if arguments[0] == "-m":
        sys.argv, sys.path = arguments[1:], search
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path = arguments, [str(Path(arguments[0]).resolve().parent), *search]
        runpy.run_path(arguments[0], run_name="__main__")
