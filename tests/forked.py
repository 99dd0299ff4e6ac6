"""Commands in processes that begin with the heavy libraries loaded, which saves each several seconds.

Neither dcae nor Ray is among them, so nothing of one command is left for the next.
"""

import multiprocessing
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

_SERVER = multiprocessing.get_context("forkserver")
_LIBRARIES = ["torch", "cv2", "pandas", "scipy.sparse", "scipy.special", "matplotlib.backends.backend_pdf"]
_SERVER.set_forkserver_preload([*_LIBRARIES, "mlflow.store.tracking.sqlalchemy_store"])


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
        given = list(map(str, arguments)), dict(env or os.environ), cwd or Path.cwd(), self._streams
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


def _main(arguments, environment, cwd, streams):
    for number, stream in enumerate(streams, 1):
        os.dup2(os.open(stream, os.O_WRONLY), number)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    sys.argv = arguments
    sys.path.remove(str(Path(__file__).parent))
    sys.path.insert(0, str(Path(arguments[0]).resolve().parent))
    runpy.run_path(arguments[0], run_name="__main__")
