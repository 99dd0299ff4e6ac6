"""Methods from the user's own files. Their source travels with each job, so no node needs a copy."""

import atexit
import functools
import importlib
import importlib.util
import inspect
import shutil
import site
import sys
import sysconfig
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType

from dcae_core import methods
from dcae_core.errors import UsageError
from dcae_platform.logic.definitions import parse
from dcae_storage.errors import DataError

# True while a file is run only for its methods. A study that it would start then stays put.
loading = ContextVar("loading", default=False)
_OURS = ("dcae_core", "dcae_platform", "dcae_storage")


@dataclass(frozen=True)
class Plugin:
    files: tuple[tuple[str, bytes], ...]  # Relative path and source; the first defines the method.

    def install(self) -> ModuleType:
        """Register its methods in this process, from a private copy of the files."""
        return _install(self)


def load(path: Path) -> ModuleType:
    """Run a file that the user named, for the methods that it registers."""
    if path.suffix != ".py" or not path.is_file():
        raise UsageError(f"--plugin {path} is not a Python file. Give the one that registers your method.")
    with blamed(f"Loading {path}"):
        return _run(path.resolve().parent, Path(path.name))


@contextmanager
def blamed(doing: str) -> Iterator[None]:
    """An error in the user's code becomes one message, which names their line."""
    try:
        yield
    except UsageError, DataError:
        raise
    except Exception as error:
        others = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib")), "<")
        theirs = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not (frame.filename.startswith(others) or {*Path(frame.filename).parts} & {*_OURS})
        ]
        where = f"\n  {theirs[-1].filename}, line {theirs[-1].lineno}: {theirs[-1].line}" if theirs else ""
        raise UsageError(f"{doing} failed with {type(error).__name__}: {error}{where}") from error


def of_method(name: str) -> Plugin | None:
    defined: type = methods.method_class(name)
    return of(defined)


def of_layout(layout: type) -> Plugin | None:
    return of(layout)


@functools.cache
def of(defined: type | FunctionType) -> Plugin | None:
    """The file of a class or a function, and those of the user's that it imports. None for one of ours."""
    if (top := defined.__module__.partition(".")[0]) in _OURS:
        return None
    try:
        file = Path(inspect.getfile(defined)).resolve(strict=True)
    except (OSError, TypeError) as error:
        raise UsageError(
            f"Workers need the source of {defined.__name__}. Define it in a .py file."
        ) from error
    root = file.parents[defined.__module__.count(".") + (file.name == "__init__.py")]
    # Among installed packages, only the class's own is the user's.
    only = top if str(root) in site.getsitepackages() else None
    found = [file]
    for path in found:
        found += [new for new in dict.fromkeys(_imported(root, path, only)) if new not in found]
    return Plugin(tuple((path.relative_to(root).as_posix(), path.read_bytes()) for path in found))


def _imported(root: Path, path: Path, only: str | None) -> Iterator[Path]:
    package = path.relative_to(root).parts[:-1]
    names = [target for targets in parse(path.read_bytes(), package).imports.values() for target in targets]
    for parts in (package, *names):
        if parts and parts[0] not in _OURS and only in (None, parts[0]):
            for module in (root.joinpath(*parts[: depth + 1]) for depth in range(len(parts))):
                yield from filter(
                    Path.is_file, (module / "__init__.py", module.with_name(f"{module.name}.py"))
                )


@functools.cache
def _install(plugin: Plugin) -> ModuleType:
    root = Path(tempfile.mkdtemp(prefix="dcae-plugin-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    for name, source in plugin.files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(source)
    return _run(root, Path(plugin.files[0][0]))


def _run(root: Path, file: Path) -> ModuleType:
    sys.path.insert(0, str(root))
    token = loading.set(True)
    try:
        if len(file.parts) > 1:
            return importlib.import_module(".".join(file.with_suffix("").parts).removesuffix(".__init__"))
        # Under a name of its own, since a script's may be taken: select.py, test.py.
        spec = importlib.util.spec_from_file_location(f"plugin_{file.stem.replace('.', '_')}", root / file)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    finally:
        loading.reset(token)
