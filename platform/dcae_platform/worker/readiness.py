"""Making sure, before any training, that a node can do its part."""

import secrets
from collections.abc import Sequence

import torch

from dcae_core import hardware
from dcae_core.errors import UsageError
from dcae_platform.worker.job import Job
from dcae_storage import atomic
from dcae_storage.bucket import BucketPath, Location
from dcae_storage.checks import spread
from dcae_storage.work import SILENT, Progress

_PROBED_FRAMES = 5


def ready_node(jobs: Sequence[Job], mark: Location, gpu: bool) -> bool:
    """Run on each node of a cluster, and say whether it has bf16 natively.

    `mark` is a file that the driver has just put under --out.
    """
    for job in jobs:
        job.require_code()
    if gpu and (fault := next(filter(None, hardware.gpu_faults() or [hardware.gpu_fault()]), None)):
        raise UsageError(f"{fault} Install a build of PyTorch there that suits it, or pass --gpus 0.")
    _require(mark, "--out", mark.parent.parent)
    atomic.write(answer := mark.parent / f".{secrets.token_hex(8)}", b"")
    answer.unlink()
    data = jobs[0].open_data()
    for manifest in filter(None, (data.manifest, data.stand_in)):
        paths = manifest.table["sparse"].drop_null()
        for at in spread(len(paths), _PROBED_FRAMES):
            _require(manifest.root / paths[at].as_py(), "--data", manifest.root)
    pack(jobs)
    return has_native_bf16(gpu)


def has_native_bf16(gpu: bool) -> bool:
    if gpu and not torch.cuda.is_available():
        return False  # The check of the nodes names that fault.
    return hardware.uses_bf16("auto", torch.device("cuda" if gpu else "cpu"))


def pack(jobs: Sequence[Job], progress: Progress = SILENT) -> None:
    """Put in this node's frame cache what such jobs read."""
    data = jobs[0].open_data()
    for job in jobs:
        config = job.config()
        data.validation(config, build_cache=job.build_cache, progress=progress)
        if config.trains_here:
            data.training(config, build_cache=job.build_cache, progress=progress)


def store_poses(job: Job, clips: Sequence[int]) -> None:
    """Estimate those that such a job reads in these clips, and put them under --out."""
    job.require_code()
    hardware.tune_process(1)
    job.open_data().posed(job.config()).store_clips(clips)


def _require(path: Location, flag: str, folder: Location) -> None:
    cure = "Mount it at that path on every node, or give a folder on shared storage or s3://."
    if isinstance(path, BucketPath):
        cure = "Give every node the driver's AWS variables or role before its Ray starts."
    try:
        if path.exists():
            return
        reason = ""
    except OSError as error:
        reason = f" ({error.strerror})"
    raise UsageError(f"It cannot see {flag} {folder}{reason}. {cure}")
