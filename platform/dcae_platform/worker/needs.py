"""The memory, the disk and the loading that a study needs, measured on a few of its frames."""

import functools
import time
from collections.abc import Iterator, Sequence

import numpy as np

from dcae_core import hardware, methods
from dcae_core.config import RunConfig
from dcae_core.data.batches import TrainingBatches
from dcae_core.data.merging import frames_to_use, merged_m
from dcae_core.data.source import ALL, FrameSource
from dcae_core.trainer import step_bytes
from dcae_core.workers import Workers
from dcae_platform.console import duration
from dcae_platform.data.dataset import Data, reading
from dcae_storage.cache import estimate_bytes, size_text
from dcae_storage.locations import cache_folder

_SMALL_CARD_BYTES = 11 << 30  # What a 16 GB card can give to tensors
_POINT_BYTES = 8


def needs(configs: Sequence[RunConfig], data: Data, workers: int) -> Iterator[str]:
    """In sentences."""
    if not (trained := [config for config in configs if config.trains_here]):
        return
    hardware.tune_process(1)
    distinct = {c.method: c.changed({"init": None}) for c in trained}
    sizes = {method: methods.build(method).parameter_count() for method in distinct}
    largest = distinct[max(sizes, key=sizes.__getitem__)]
    frames = data.training(largest, build_cache=False)
    # Its share of the batch is all that the measurement takes from the other workers.
    held = functools.partial(step_bytes, largest, frames, Workers(hardware.device(gpu=None), 0, workers))
    kept = held("keep")
    lean = (
        f" A smaller GPU recomputes, in {size_text(held('recompute'))} or less."
        if kept > _SMALL_CARD_BYTES
        else ""
    )
    yield f"Memory: a step of the largest network holds {size_text(kept)} on each worker.{lean}"

    total = data.label(largest).train_frames
    planes = {
        plane.name: plane
        for c in {reading(c): c for c in trained}.values()
        for plane in data.cached_planes(c)
    }
    read = {(0 if c.data.merges else c.seed): _frames_read(c, total) for c in trained}
    share = min(sum(read.values()) / total, 1)
    cached = sum(estimate_bytes(plane) for plane in planes.values()) * share
    merging = {c.data: c for c in trained if c.data.merges}.values()
    cached += sum(_merged_bytes(c, data) * len(frames_to_use(c, total)) for c in merging)
    models = 4 * sum(sizes[config.method] for config in trained)
    yield (
        f"Disk: {size_text(2 * models)} of models under --out, with MLflow's copies, and up to "
        f"{size_text(round(cached))} in each node's cache ({cache_folder()})."
    )

    first_s, later_s = _loading_s(largest, frames)
    yield (
        f"Loading: a batch takes one core {1000 * later_s:,.1f} ms from the cache. Filling the cache takes "
        f"{duration(first_s * share * total)} of one core on each node."
    )


def _frames_read(config: RunConfig, total: int) -> int:
    if config.data.merges:
        return len(frames_to_use(config, total)) * (1 + config.data.sweeps)
    return config.budget.steps * config.budget.batch_size


def _merged_bytes(config: RunConfig, data: Data) -> int:
    frames = data.posed(config)
    target_m = merged_m(
        frames, len(frames) // 2, config.data.sweeps, drop_disagreeing=False, drop_see_through=False
    )
    return _POINT_BYTES * int(np.count_nonzero(target_m))


def _loading_s(config: RunConfig, frames: FrameSource) -> tuple[float, float]:
    """Of decoding one frame's files, and of making a batch from frames that are decoded."""
    decoded = _Decoded(frames)
    batches, times_s = TrainingBatches(decoded, config, [0]), []  # type: ignore[arg-type]
    for _ in range(2):
        started = time.perf_counter()
        _ = batches[0]
        times_s.append(time.perf_counter() - started)
    return decoded.seconds, times_s[1] * config.budget.batch_size


class _Decoded:
    """Frames that stay in memory once they are read."""

    def __init__(self, frames: FrameSource) -> None:
        self._frames, self._maps, self.seconds = frames, dict[tuple[str, int], np.ndarray](), 0.0

    def __len__(self) -> int:
        return len(self._frames)

    def __getattr__(self, name: str) -> object:
        found = getattr(self._frames, name)
        return functools.partial(self._read, name) if name in ("sparse_m", "truth_m", "image") else found

    def _read(self, name: str, index: int, rows: slice, columns: slice) -> np.ndarray:
        if (name, index) not in self._maps:
            started = time.perf_counter()
            self._maps[name, index] = getattr(self._frames, name)(index, ALL, ALL)
            self.seconds += time.perf_counter() - started
        return self._maps[name, index][rows, columns].copy()
