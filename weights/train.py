"""Train the weights that ship as dcae-plus, on simulated frames alone.

    python weights/train.py

It needs no data and no Ray, and takes half an hour of one CPU core. The frames take 700 MB of temporary disk.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dcae_core import hardware, presets
from dcae_core.checkpoint import Checkpoint
from dcae_core.config import RunConfig
from dcae_core.trainer import Trainer
from dcae_core.workers import Workers
from dcae_storage import atomic
from dcae_storage.scenes import rigs

RECIPE: dict[str, Any] = {
    "data.target": "truth",
    "budget.steps": 30_000,
    "optimizer.learning_rate": 0.002,
    "optimizer.kernels": "adam",
    "method.near_start": 0,
    "budget.validations": 0,
}
_FRAMES, _CODES_PER_M = 2000, 256


class RigFrames:
    """In a mapped file, which the loaders share."""

    def __init__(self, path: Path, count: int) -> None:
        self._path, self._count = path, count

    @classmethod
    def simulate(cls, path: Path, count: int) -> RigFrames:
        shape = (count, 2, rigs.HEIGHT, rigs.WIDTH)
        codes = np.lib.format.open_memmap(path, "w+", np.uint16, shape)
        with ProcessPoolExecutor() as pool:
            for at, frame_m in enumerate(pool.map(rigs.rig_frame, range(count), chunksize=4)):
                codes[at] = np.rint(frame_m * _CODES_PER_M)
        codes.flush()
        return cls(path, count)

    def __reduce__(self) -> tuple[Any, ...]:
        return RigFrames, (self._path, self._count)

    @cached_property
    def _codes(self) -> np.ndarray:
        return np.asarray(np.load(self._path, mmap_mode="r"))

    def __len__(self) -> int:
        return self._count

    def name(self, index: int) -> str:
        return f"rig {index}"

    def size(self, index: int) -> tuple[int, int]:
        return rigs.HEIGHT, rigs.WIDTH

    def intrinsics(self, index: int) -> np.ndarray:
        return np.full(4, np.nan)

    def sparse_m(self, index: int, rows: slice, columns: slice) -> np.ndarray:
        return self._codes[index, 0, rows, columns] / np.float32(_CODES_PER_M)

    def truth_m(self, index: int, rows: slice, columns: slice) -> np.ndarray:
        return self._codes[index, 1, rows, columns] / np.float32(_CODES_PER_M)

    def image(self, index: int, rows: slice, columns: slice) -> None:
        return None


def trained(config: RunConfig, frames: RigFrames, loaders: int) -> Checkpoint:
    device, started = hardware.device(gpu=None), time.monotonic()
    trainer = Trainer(config, frames, frames, Workers(device), loaders)
    for step in trainer.run():
        if step % max(config.budget.steps // 10, 1) == 0:
            loss = next(point.value for point in reversed(trainer.curve) if point.name == "loss/depth")
            print(
                f"Step {step:,}: depth loss {loss:.3f}, after {time.monotonic() - started:.0f} s", flush=True
            )
    notes = {"simulated": {"frames": len(frames), "device": hardware.describe(device)}}
    return Checkpoint(config, trainer.method.state_dict(), notes, {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--out", type=Path, default=presets.SHIPPED["dcae-plus"], help="Default: the package's."
    )
    parser.add_argument("--steps", type=int, default=RECIPE["budget.steps"])
    parser.add_argument("--frames", type=int, default=_FRAMES)
    given, cores = parser.parse_args(), os.cpu_count() or 1
    config = presets.dcae_plus().changed(RECIPE).changed({"budget.steps": given.steps})
    with tempfile.TemporaryDirectory() as folder:
        frames = RigFrames.simulate(Path(folder, "frames.npy"), given.frames)
        hardware.tune_process(1)
        checkpoint = trained(config, frames, min(cores - 1, 12) * torch.cuda.is_available())
    atomic.write(given.out, checkpoint.to_bytes())
    print(f"Wrote {given.out}")


if __name__ == "__main__":
    main()
