"""How many cores and GPUs a trial gets. None of this is part of a trial's identity."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from dcae_core.errors import UsageError

_MAX_LOADER_CPUS = 8


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    id: str = field(default="", compare=False)
    name: str = field(default="", compare=False)

    def holds(self, cpus: int, gpus: float) -> int:
        """How many such workers."""
        return min(self.cpus // cpus, self.gpus * math.floor(1 / gpus + 1e-9) if gpus else self.cpus)


@dataclass(frozen=True)
class Request:
    """What the user asked for each worker; None leaves the choice to `place`."""

    workers: int = 1
    cpus: int | None = None
    gpus: float | None = None
    parallel: int | None = None  # The most trials at once
    wait: bool = False  # For nodes that are not there yet

    def __post_init__(self) -> None:
        if self.gpus is not None and (not 0 <= self.gpus <= 1 or (0 < self.gpus < 1 and self.workers > 1)):
            raise UsageError(
                f"--gpus {self.gpus:g} does not fit: a worker drives one GPU, and only a lone worker can "
                "share one. For N GPUs in a trial, use --workers N --gpus 1."
            )
        if self.wait and None in (self.cpus, self.gpus):
            raise UsageError("--wait needs --cpus and --gpus, since there may be no node to go by yet.")


@dataclass(frozen=True)
class Placement:
    workers: int
    cpus: int
    gpus: float
    parallel: int | None = None
    wait: bool = False

    def __str__(self) -> str:
        return f"{self.workers} x ({self.cpus} CPU, {self.gpus:g} GPU)"

    def fitting(self, nodes: Sequence[Node]) -> int:
        """How many trials."""
        return sum(node.holds(self.cpus, self.gpus) for node in nodes) // self.workers

    def at_once(self, nodes: Sequence[Node]) -> int:
        """The trials to hand to Ray. Those that do not fit are what makes an autoscaler add nodes."""
        if self.wait:
            return self.parallel or self.fitting(nodes) + 1
        fitting = max(self.fitting(nodes), 1)
        return min(fitting, self.parallel or fitting)

    def shortfall(self, nodes: Sequence[Node]) -> str:
        have = " + ".join(
            f"{count} x " * (count > 1) + f"({node.cpus} CPU, {node.gpus} GPU)"
            for node, count in Counter(nodes).items()
        )
        total = f"{self.workers * self.cpus} CPU and {self.workers * self.gpus:g} GPU"
        return f"A trial needs {self} = {total}, but Ray has {have}."


def place(request: Request, nodes: Sequence[Node], trials: int) -> Placement:
    """By default a worker takes one GPU where there are any, and the cores are shared out evenly."""
    gpus = float(any(node.gpus for node in nodes)) if request.gpus is None else request.gpus

    def having(cpus: int) -> Placement:
        return Placement(request.workers, cpus, gpus, request.parallel, request.wait)

    wanted = max(min(trials, request.parallel or trials, having(1).fitting(nodes)), 1)
    most = _MAX_LOADER_CPUS if gpus else max(node.cpus for node in nodes)
    even = next((count for count in range(most, 1, -1) if having(count).fitting(nodes) >= wanted), 1)
    placement = having(request.cpus or even)
    if not placement.fitting(nodes) and not request.wait:
        raise UsageError(
            f"{placement.shortfall(nodes)} Lower --workers, --cpus or --gpus; or, where an autoscaler adds "
            "nodes, pass --wait."
        )
    return placement
