"""A random street of boxes and ellipsoids. Axes are the camera's: x right, y down, z ahead, in metres."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

GROUND_Y = 1.65
Surface = Literal["road", "facade", "paint", "leaves"]
Triple = tuple[float, float, float]


@dataclass(frozen=True)
class Solid:
    centre: np.ndarray
    half_size: np.ndarray
    colour: np.ndarray
    surface: Surface
    rounded: bool

    def distance(self, origin: np.ndarray, rays: np.ndarray) -> np.ndarray:
        """The multiple of each ray (3, ...) at which it enters the solid; infinite for a miss."""
        column = (3,) + (1,) * (rays.ndim - 1)
        start = ((origin - self.centre) / self.half_size).reshape(column)
        step = rays / self.half_size.reshape(column)
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.rounded:
                a, b = (step * step).sum(0), (step * start).sum(0)
                enter = (-b - np.sqrt(b * b - a * ((start * start).sum() - 1))) / a
                return np.where(enter > 0, enter, np.inf)
            low, high = (-1 - start) / step, (1 - start) / step
            enter, leave = np.minimum(low, high).max(0), np.maximum(low, high).min(0)
            return np.where((enter > 0) & (enter <= leave), enter, np.inf)

    def normals(self, points: np.ndarray) -> np.ndarray:
        """Unit normals at points (3, N) on the surface."""
        local = (points - self.centre[:, None]) / self.half_size[:, None]
        if self.rounded:
            outward = local / self.half_size[:, None]
        else:
            outward = np.sign(local) * (np.abs(local) == np.abs(local).max(0))
        return outward / np.linalg.norm(outward, axis=0)


def build_street(rng: np.random.Generator) -> list[Solid]:
    solids = []

    def add(x: float, z: float, size: Triple, colour: object, surface: Surface, lift: float = 0) -> None:
        centre = (x, GROUND_Y - lift - size[1] / 2, z)
        vectors = (np.asarray(values, np.float32) for values in (centre, np.divide(size, 2), colour))
        solids.append(Solid(next(vectors), next(vectors), next(vectors), surface, surface == "leaves"))

    def car(x: float, z: float) -> None:
        colour = rng.uniform(0.1, 0.9, 3)
        add(x, z, (1.8, 0.7, rng.uniform(3.8, 4.6)), colour, "paint", lift=0.25)
        add(x, z, (1.55, 0.5, 2.2), (0.12, 0.15, 0.2), "paint", lift=0.95)
        add(x, z, (1.7, 0.25, 3.0), (0.04, 0.04, 0.04), "paint")

    add(0, 100, (400, 1, 400), (0.36, 0.36, 0.37), "road", lift=-1)
    add(0, rng.uniform(70, 85), (120, rng.uniform(8, 14), 4), rng.uniform(0.5, 0.8, 3), "facade")
    for side in (-1, 1):
        kerb = rng.uniform(4.5, 7)
        add(side * (kerb + 15), 50, (30, 0.12, 120), (0.55, 0.53, 0.48), "paint")
        z = 0.0
        while z < 65:
            length, setback = rng.uniform(7, 16), rng.uniform(3, 9)
            colour = rng.uniform(0.55, 0.85) + rng.uniform(-0.12, 0.12, 3)
            add(
                side * (kerb + setback + 5),
                z + length / 2,
                (10, rng.uniform(4, 13), length),
                colour,
                "facade",
            )
            z += length + rng.choice([0, rng.uniform(2, 7)])
        for z in np.arange(8, 60, 6.5):
            if rng.random() < 0.5:
                car(side * (kerb - 1.1), z + rng.uniform(-0.8, 0.8))
        for z in rng.uniform(9, 55, 4):
            x, crown = side * (kerb + rng.uniform(1, 2.5)), rng.uniform(2, 4)
            add(x, z, (0.35, 2.4, 0.35), (0.3, 0.22, 0.15), "paint")
            add(x, z, (crown, crown * 1.2, crown), (0.25, 0.48, 0.18), "leaves", lift=1.7)
        for z in rng.uniform(9, 45, 3):
            add(side * (kerb + 0.4), z, (0.12, 3.2, 0.12), (0.6, 0.6, 0.62), "paint")
            add(side * (kerb + 0.4), z - 0.1, (0.6, 0.6, 0.05), rng.uniform(0.1, 1, 3), "paint", lift=2.1)
    car(rng.uniform(-1.5, 1.5), rng.uniform(14, 35))
    return solids
