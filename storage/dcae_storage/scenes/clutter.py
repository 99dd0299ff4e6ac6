"""Random scenes with more variety than the built-in ones, for depth alone, and their ray casting."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from dcae_storage.scenes.rooms import build_room
from dcae_storage.scenes.street import GROUND_Y, Solid, Triple, build_street

_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)), np.float32)
_UPRIGHT = np.eye(3, dtype=np.float32)


@dataclass(frozen=True)
class Thing:
    solid: Solid
    turn: np.ndarray  # From its axes to the world's, about its centre
    gaps: float = -2  # Rays pass where a wave in [-1, 1] lies below this, as in foliage and fences.
    waves: float = 8  # Of that wave, in radians a metre
    roughness_m: float = 0  # The mean depth to which a ray enters
    reflectivity: float = 1  # The share of a LiDAR's range at which it still returns


def cast(things: list[Thing], origin: np.ndarray, rays: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(2, N): the multiple of each ray (3, N) at which it ends, or infinity, and the reflectivity there.

    The rays must point ahead, which is toward positive z.
    """
    order = np.argsort(rays[0] / rays[2])
    rays = rays[:, order].astype(np.float32)
    (across, down), found = rays[:2] / rays[2], np.full((2, len(order)), np.inf, np.float32)
    for thing in things:
        solid = thing.solid
        corners = (solid.centre - origin + _CORNERS * solid.half_size @ thing.turn.T).T
        x, y = corners[:2] / np.maximum(corners[2], 1e-3)
        first, last = np.searchsorted(across, (x.min(), x.max()))
        hit = first + np.flatnonzero((down[first:last] >= y.min()) & (down[first:last] <= y.max()))
        if not len(hit):
            continue
        start = solid.centre + (origin - solid.centre) @ thing.turn
        distance = solid.distance(start, thing.turn.T @ rays.take(hit, 1))
        nearer = distance < found[0, hit]
        hit, distance = hit[nearer], distance[nearer]
        if thing.gaps > -1 or thing.roughness_m:
            x, y, z = thing.waves * (origin[:, None] + rays.take(hit, 1) * distance)
            wave = np.sin(x + 2 * np.sin(0.6 * y + 0.4 * z)) * np.sin(y + 0.8 * z + 2 * np.sin(0.5 * x))
            depths = 0.5 * (1 - wave) + 0.5 * rng.exponential(size=len(hit))
            distance = distance + thing.roughness_m * depths
            stopped = (wave > thing.gaps) & (distance < found[0, hit])
            hit, distance = hit[stopped], distance[stopped]
        found[0, hit], found[1, hit] = distance, thing.reflectivity
    return found[:, np.argsort(order)]


def room(rng: np.random.Generator) -> list[Thing]:
    return [Thing(solid, _UPRIGHT) for solid in build_room(rng)]


def outdoors(rng: np.random.Generator) -> list[Thing]:
    """A street with some of its parts missing, amid vegetation, fences, banks, people and traffic."""
    ground, *solids = build_street(rng)
    things = [Thing(ground, _UPRIGHT, reflectivity=rng.uniform(0.35, 0.8))]
    widening, built_up = rng.uniform(0.8, 2), rng.uniform(0, 1.3)
    for solid in solids:
        if solid.surface != "facade" or rng.random() < built_up:
            moved = replace(solid, centre=solid.centre * np.array([widening, 1, 1], np.float32))
            things.append(_with_material(moved, _UPRIGHT, rng))

    def add(
        x: float, z: float, size: Triple, lift: float = 0, turn: np.ndarray = _UPRIGHT, kind: str = "box"
    ) -> None:
        centre, half = (
            np.array([x, GROUND_Y - lift - size[1] / 2, z], np.float32),
            np.array(size, np.float32) / 2,
        )
        solid = Solid(
            centre, half, half, "leaves" if kind == "leaves" else "paint", kind in ("leaves", "round")
        )
        thing = _with_material(solid, turn, rng)
        things.append(replace(thing, gaps=rng.uniform(-0.3, 0.5), waves=30) if kind == "fence" else thing)

    def places(most: int, verge_m: float = 3) -> list[tuple[float, float, np.ndarray]]:
        """Beside the road, each with a heading that is mostly the road's."""
        return [
            (
                rng.choice([-1, 1]) * (verge_m + rng.exponential(9)),
                rng.uniform(4, 90),
                _turn(0, rng.normal(0, rng.choice([0.05, 1])), 0),
            )
            for _ in range(rng.integers(most + 1))
        ]

    for x, z, _ in places(30, 4):  # Trees
        crown, trunk, lift = rng.uniform(2, 7), rng.uniform(0.15, 0.6), rng.uniform(1, 4)
        add(x, z, (trunk, lift + 1, trunk), turn=_turn(*rng.normal(0, 0.06, 3)))
        for dx, dy, dz in rng.normal(0, crown / 5, (3, 3)).tolist():
            add(x + dx, z + dz, (0.7 * crown,) * 3, lift + abs(dy), kind="leaves")
    for x, z, turn in places(30, 4):  # Bushes and hedges
        height = rng.uniform(0.6, 4)
        add(x, z, (rng.uniform(1, 3), height, rng.uniform(1, 10)), -height / 3, turn, "leaves")
    for x, z, turn in places(20):  # Posts, some with a sign
        height, width = rng.choice([1, rng.uniform(2, 7)]), rng.uniform(0.06, 0.3)
        add(x, z, (width, height, width))
        if height > 1 and rng.random() < 0.5:
            add(
                x, z - 0.2, (rng.uniform(0.4, 1.5), rng.uniform(0.3, 1), 0.05), rng.uniform(1.5, height), turn
            )
    for x, z, turn in places(8, 4):  # Fences, walls and rails
        lift, size = rng.choice([0, 0, 0.45]), (0.1, rng.uniform(0.3, 2.2), rng.uniform(4, 30))
        add(x, z, (0.1, 0.3, size[2]) if lift else size, lift, turn, rng.choice(["fence", "box"]))
    for x, z, turn in places(10, 0):  # Vehicles
        length, height = (rng.uniform(3.8, 5), 0.7) if rng.random() < 0.8 else (rng.uniform(5, 12), 2.2)
        add(x, z + length, (1.8, height, length), 0.25, turn)
        add(x, z + length, (1.75, 1.5, 0.75 * length), 0.15, turn, "round")
        add(x, z + length, (1.7, 0.3, 0.65 * length), 0, turn)
    for x, z, turn in places(8, 1):  # People
        add(x, z, (0.55, 1.1, 0.35), 0.5, turn, "round")
        add(x, z, (0.2, 0.28, 0.2), 1.5, turn, "round")
        for dx in (-0.12, 0.12):
            add(x + dx, z, (0.14, 0.8, 0.14), 0, _turn(*rng.normal(0, 0.15, 3)))
    for x, z, turn in places(12):  # Anything else
        add(x, z, (rng.uniform(0.3, 2), rng.uniform(0.3, 2), rng.uniform(0.3, 2)), 0, turn)
    for x, z, turn in places(8, 2):  # Kerbs, pavements, rails and verges
        add(x, z / 2, (rng.choice([0.1, rng.uniform(1, 5)]), rng.uniform(0.04, 0.2), 70), 0, turn)
        things[-1] = replace(things[-1], roughness_m=rng.choice([0, rng.uniform(0, 0.3)]))
    for x, z, turn in places(5, 14):  # Houses
        add(x, z + 10, (rng.uniform(5, 14), rng.uniform(3, 12), rng.uniform(5, 20)), 0, turn)
    for x, z, turn in places(4, 10):  # Banks and meadows
        add(x, z, (16, rng.uniform(4, 8), 70), -4, turn @ _turn(0, 0, rng.normal(0, 0.1)), "round")
        things[-1] = replace(things[-1], roughness_m=rng.uniform(0, 0.4), reflectivity=1)
    return things


def _with_material(solid: Solid, turn: np.ndarray, rng: np.random.Generator) -> Thing:
    if solid.surface == "leaves":
        return Thing(solid, turn, rng.uniform(-0.9, 0.1), rng.uniform(2, 12), rng.uniform(0.05, 0.6))
    if solid.surface == "facade":
        return Thing(solid, turn, waves=2, roughness_m=rng.choice([0, 0.1]))
    return Thing(solid, turn, reflectivity=rng.uniform(0.1, 0.6) if rng.random() < 0.15 else 1)


def _turn(*angles: float) -> np.ndarray:
    return Rotation.from_euler("xyz", angles).as_matrix().astype(np.float32)
