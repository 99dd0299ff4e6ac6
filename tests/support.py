"""Running the product as its users do, and small inputs for its parts."""

import re
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import torch

from dcae_core import presets
from dcae_core.batch import Batch, OtherFrame, PhotometricView
from dcae_platform.tracking.store import tracking_uri
from dcae_storage.locations import cache_folder
from forked import Forked, can_fork

CPU = torch.device("cpu")
CHECKOUT = Path(__file__).parents[1]
SAMPLE = CHECKOUT.parent / "shared" / "data" / "kitti"
SWEEP = CHECKOUT / "sweeps" / "guidance_position.py"
LOOPBACK = {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
# For a study that does not test its parallelism, since a worker takes longer to start than these trials take
ONE_CORE = ("--parallel", 1, "--cpus", 1)


def run(*command, fails=False, cold=False, **options):
    """`cold` starts a new interpreter also where a fork would do."""
    if can_fork(command) and not cold:
        with Forked(command, **options) as done:
            done.wait()
    else:
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=400, **options)
    assert (done.returncode != 0) == fails, done.stdout + done.stderr
    return done


def refusal(*command, **options):
    """The message of a command that must fail without a traceback."""
    message = run(*command, fails=True, **options).stderr
    assert "Traceback" not in message
    return message


def rows_of(out, study):
    return pq.read_table(out / study / "results.parquet").to_pylist()


def mlflow_runs(out, study):
    """The client, the parent runs and the child runs."""
    from mlflow import MlflowClient

    client = MlflowClient(tracking_uri(out))
    runs = client.search_runs([client.get_experiment_by_name(study).experiment_id])
    children = [run for run in runs if "mlflow.parentRunId" in run.data.tags]
    return client, [run for run in runs if "mlflow.parentRunId" not in run.data.tags], children


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "Timed out"
        time.sleep(0.1)
    return value


def new_cache(folder):
    """One without data. It shares the tests' digests of the code and their empty MLflow store."""
    folder.mkdir()
    for name in ("code", "mlflow"):
        (cache_folder() / name).mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to((cache_folder() / name).resolve())
    return str(folder)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def answers(url):
    try:
        return urllib.request.urlopen(url, timeout=5)
    except OSError as error:
        return isinstance(error, urllib.error.HTTPError)


def family(pid=None):
    """A process and all that it started. By default this one, whose forks count too."""
    return [process := psutil.Process(pid), *process.children(recursive=True)]


def command_lines(processes):
    lines = set()
    for process in processes:
        with suppress(psutil.Error):
            lines.add(" ".join(process.cmdline()))
    return lines


def listening(processes):
    """The addresses on which they accept connections."""
    ids = {process.pid for process in processes}
    return {c.laddr.ip for c in psutil.net_connections("tcp") if c.status == "LISTEN" and c.pid in ids}


def unaided(environment):
    """Without the variable that keeps Ray on loopback, so that the product must do that itself."""
    return {name: value for name, value in environment.items() if name != "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"}


def kill_tree(process):
    """As a power cut does. Only `process` and what it started."""
    for each in family(process.pid):
        with suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()


def files_of(root, role):
    """The synthetic training files of a role: velodyne_raw, groundtruth or data (the images)."""
    top = root / ("raw" if role == "data" else "train")
    return sorted(path for path in top.rglob("*.png") if role in path.relative_to(top).parts)


def examples(page):
    """The Python blocks of a page of the docs."""
    return re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs" / page).read_text(), re.DOTALL)


def batch_of(height=48, width=64, density=0.08, colours=1):
    generator = torch.Generator().manual_seed(0)
    slope_m = torch.linspace(40, 5, height)[:, None].expand(2, 1, height, width)
    sparse_m = slope_m * (torch.rand(slope_m.shape, generator=generator) < density)
    image = torch.randint(256, (2, colours, height, width), generator=generator, dtype=torch.uint8)
    return Batch(sparse_m, sparse_m, image, torch.tensor([[width, width, width / 2, height / 4]] * 2))


def batch_for(config, *size, **options):
    """With all that its losses read. Every other frame is a mirror image, seen from the same place."""
    batch = batch_of(*size, colours=3 if config.training_image == "rgb" else 1, **options)
    image, still = batch.image.flip(3), torch.eye(3, 4).expand(2, 3, 4)
    other = OtherFrame(torch.ones(2, dtype=torch.bool), batch.sparse_m, batch.intrinsics, image, still)
    view = PhotometricView(image, still, torch.zeros(2)) if config.loss.photometric_weight else None
    return replace(batch, photometric=view, **dict.fromkeys(config.training_frames, other))


def small(name):
    """The preset at the smoke budget, with its small network if it has one, and few unrolled steps."""
    config = presets.named(f"{name}-small" if f"{name}-small" in presets.names() else name)
    loops = {f"method.{key}": 4 for key in ("steps", "iterations") if hasattr(config.method, key)}
    return config.with_budget("smoke").changed(loops if config.method.learned else {})


# One name for each method, since a small network is its full one with fewer channels and layers
METHODS = [name for name in presets.names() if not name.endswith("-small")]
# One name for each network, since presets that differ only in their training predict alike
NETWORKS = list({presets.named(name).method: name for name in reversed(METHODS)}.values())[::-1]


def nconv_weights():
    shapes = [(2, 1, 5, 5), *[(2, 2, 5, 5)] * 2, *[(2, 4, 3, 3)] * 3, (1, 2, 1, 1)]
    return {
        f"module.nconv{at}.{part}": torch.ones(shape) if part == "weight" else torch.zeros(shape[0])
        for at, shape in enumerate(shapes, 1)
        for part in ("weight", "bias")
    }
