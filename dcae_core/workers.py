"""This process's place among the workers of one run. All collectives outside DDP are here."""

from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed, nn

Item = TypeVar("Item")


@dataclass(frozen=True)
class Workers:
    """With a `count` above 1, PyTorch's default process group must be up."""

    device: torch.device
    rank: int = 0
    count: int = 1

    def share(self, total: int) -> range:
        """This worker's part of `range(total)`. The parts cover it exactly once, with no padding."""
        return range(self.rank, total, self.count)

    def gather(self, item: Item) -> list[Item]:
        """Every worker's item, by rank."""
        if self.count == 1:
            return [item]
        items: list[Any] = [None] * self.count
        distributed.all_gather_object(items, item)
        return items

    def synchronised(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients averaged over the workers."""
        return module if self.count == 1 else nn.parallel.DistributedDataParallel(module)
