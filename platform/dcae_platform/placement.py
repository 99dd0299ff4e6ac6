"""How many cores and GPUs a trial gets. None of this is part of a trial's identity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dcae_core.errors import UsageError

_MAX_LOADER_CPUS = 8


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Request:
    """What the user asked for each worker; None leaves the choice to `place`."""

    workers: int = 1
    cpus: int | None = None
    gpus: float | None = None


@dataclass(frozen=True)
class Placement:
    workers: int
    cpus: int
    gpus: float
    at_once: int

    def __str__(self) -> str:
        return f"{self.at_once} at a time, each on {self.workers} x ({self.cpus} CPU, {self.gpus:g} GPU)"


def place(request: Request, nodes: Sequence[Node], trials: int) -> Placement:
    """By default a worker takes one GPU where there are any, and the cores are shared out evenly."""
    gpus = float(any(node.gpus for node in nodes)) if request.gpus is None else request.gpus
    if not 0 <= gpus <= 1 or (0 < gpus < 1 and request.workers > 1):
        raise UsageError(
            f"--gpus {gpus:g} does not fit: a worker drives one GPU, and only a lone worker can share one. "
            "For N GPUs in a trial, use --workers N --gpus 1."
        )

    def by_gpu(node: Node) -> int:
        return node.gpus * math.floor(1 / gpus + 1e-9) if gpus else node.cpus

    def slots(cpus: int) -> int:
        return sum(min(node.cpus // cpus, by_gpu(node)) for node in nodes)

    cpus = request.cpus
    if cpus is None:
        wanted = max(min(trials * request.workers, slots(1)), request.workers)
        most = _MAX_LOADER_CPUS if gpus else max(node.cpus for node in nodes)
        cpus = next((count for count in range(most, 1, -1) if slots(count) >= wanted), 1)
    if slots(cpus) < request.workers:
        have = " + ".join(f"({node.cpus} CPU, {node.gpus} GPU)" for node in nodes)
        raise UsageError(
            f"A trial needs {request.workers} x ({cpus} CPU, {gpus:g} GPU) = {request.workers * cpus} CPU "
            f"and {request.workers * gpus:g} GPU, but Ray has {have}. Lower --workers, --cpus or --gpus."
        )
    return Placement(request.workers, cpus, gpus, min(slots(cpus) // request.workers, trials))
