"""Random furnished rooms, written as NYUv2's image pairs."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from dcae_storage import codec
from dcae_storage.layouts.nyu import Nyu
from dcae_storage.scenes.sensors import Camera, photograph
from dcae_storage.scenes.street import Solid, Surface, Triple
from dcae_storage.work import SILENT, Progress, threaded

_FLOOR_Y, _HEIGHT_M = 1.4, 2.7


def write_rooms(root: Path, train: int = 48, test: int = 4, progress: Progress = SILENT) -> None:
    def write(number: int) -> None:
        rng = np.random.default_rng([number])
        turn, tilt = (
            cv2.Rodrigues(np.array(axis))[0]
            for axis in ([0, rng.uniform(-0.6, 0.6), 0], [rng.uniform(-0.3, 0), 0, 0])
        )
        # Cast at half size, which is all that the protocol reads.
        camera = Camera(240, 320, 259.4, 162.8, 126.9, (turn @ tilt).astype(np.float32))
        image, depth_m = (
            pixels.repeat(2, 0).repeat(2, 1)
            for pixels in photograph(build_room(rng), camera, np.zeros(3, np.float32))
        )
        folder = root / ("train" if number < train else "test") / "rooms"
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number:05d}_colors.png", compress_level=1)
        codec.write_depth(folder / f"{number:05d}_depth.png", depth_m, Nyu.depth_scale)

    for _ in progress.track(threaded(write, range(train + test)), train + test, "Making synthetic rooms"):
        pass


def build_room(rng: np.random.Generator) -> list[Solid]:
    solids = []

    def add(x: float, z: float, size: Triple, lift: float = 0, surface: Surface = "paint") -> None:
        colour = rng.uniform(0.3, 0.8) + rng.uniform(-0.15, 0.15, 3)
        centre = np.array([x, _FLOOR_Y - lift - size[1] / 2, z], np.float32)
        solids.append(Solid(centre, np.array(size, np.float32) / 2, colour, surface, surface == "leaves"))

    left, right, far = -rng.uniform(1.5, 3.5), rng.uniform(1.5, 3.5), rng.uniform(3, 7)
    for lift in (-0.1, _HEIGHT_M):
        add(0, 0, (20, 0.1, 20), lift)
    add(0, far, (20, _HEIGHT_M, 0.1))
    for wall in (left, right):
        add(wall, 0, (0.1, _HEIGHT_M, 20))
        for z in rng.uniform(1.5, far, 2).tolist():  # Cupboards and shelves
            add(wall, z, (rng.uniform(0.6, 1.2), rng.uniform(0.5, 2), rng.uniform(0.6, 1.4)))
    for x in rng.uniform(left, right, 2).tolist():  # Pictures
        add(x, far - 0.07, (rng.uniform(0.4, 1.2), rng.uniform(0.4, 0.9), 0.04), lift=1.3)
    x, z = rng.uniform(left + 1, right - 1), rng.uniform(2, far - 0.6)
    add(x, z, (1.4, 0.05, 0.8), lift=0.72)  # A table
    for dx, dz in ((-0.65, -0.35), (-0.65, 0.35), (0.65, -0.35), (0.65, 0.35)):
        add(x + dx, z + dz, (0.06, 0.72, 0.06))
    add(x, z, (0.3, 0.45, 0.3), lift=0.77, surface="leaves")
    for x, z in zip(rng.uniform(left, right, 3), rng.uniform(1.8, far, 3), strict=True):  # Seats
        width = rng.uniform(0.5, 1.6)
        add(x, z, (width, 0.45, 0.6))
        add(x, z + 0.3, (width, 0.95, 0.12))
    return solids
