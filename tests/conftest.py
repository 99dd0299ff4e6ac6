import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import support
from dcae_core import hardware
from dcae_platform.report.canvas import Plot
from dcae_storage.scenes import Streets, write_streets
from doubles import serve_doubles
from forked import BLANK_PLOTS
from skips import pytest_make_collect_report, pytest_runtest_makereport  # noqa: F401
from support import SAMPLE

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
# Two test processes share the cores, and PyTorch's idle threads spin.
os.environ["OMP_NUM_THREADS"] = "1"
hardware.tune_process(1)

SLOWEST = ["cluster", "study", "faults", "bucket", "search", "supervision", "tutorial", "sweeps", "versions"]


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that both processes are busy to the end."""
    ranks = {f"test_{name}": rank for rank, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory, worker_id):
    """Tests touch neither the user's cache, nor their cluster, nor their MLflow server."""
    folder = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        # Both test processes use one cache.
        patch.setenv("DCAE_CACHE", str((folder if worker_id == "master" else folder.parent) / "cache"))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("kept")))
        patch.setenv("RAY_ADDRESS", "local")
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_MODEL_CATALOG_URI", "")
        # With the last, each of hundreds of processes would compile the source anew.
        for name in ("DCAE_DATA", "MLFLOW_TRACKING_URI", "PYTHONDONTWRITEBYTECODE"):
            patch.delenv(name, raising=False)
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        for name, value in serve_doubles().items() if sys.platform == "linux" else ():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def streets(tmp_path_factory):
    """Six training and three validation frames of 88x304. Shared, so leave them as they are."""
    root = tmp_path_factory.mktemp("data") / "streets"
    write_streets(root, Streets(train_drives=2, train_frames=3, val_drives=3, val_frames=1, shrink=4))
    return root


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DCAE_CACHE", support.new_cache(tmp_path / "cache"))


@pytest.fixture
def own_streets(streets, own_cache, tmp_path):
    """A copy that a test may damage, with a cache of its own."""
    return shutil.copytree(streets, tmp_path / "streets")


@pytest.fixture(scope="session")
def kitti():
    if not SAMPLE.is_dir():
        pytest.skip("The KITTI sample is not beside this checkout")
    return SAMPLE


@pytest.fixture
def free_port():
    return support.free_port()


@pytest.fixture(scope="module")
def blank_plots():
    """For tests that write many reports and look at no plot. Those are built, but drawing them is slow."""
    blank = Plot(b"<svg/>", b"%PDF")
    with pytest.MonkeyPatch.context() as patch:
        for module in ("figures", "search_figures"):
            patch.setattr(f"dcae_platform.report.{module}.rendered", lambda _: blank)
        patch.setattr("dcae_platform.report.figures._MAX_CURVES", 1)
        patch.setenv(BLANK_PLOTS, "1")
        yield
