"""This process's place among the workers of one run. All collectives outside DDP are here."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.utils.checkpoint import checkpoint

from dcae_core.errors import UsageError


@dataclass(frozen=True)
class Workers:
    """With a `count` above 1, PyTorch's default process group must be up."""

    device: torch.device
    rank: int = 0
    count: int = 1

    def share(self, total: int) -> range:
        """This worker's part of `range(total)`. The parts cover it exactly once, with no padding."""
        return range(self.rank, total, self.count)

    def gather[Item](self, item: Item) -> list[Item]:
        """Every worker's item, by rank."""
        if self.count == 1:
            return [item]
        items: list[Any] = [None] * self.count
        distributed.all_gather_object(items, item)
        return items

    def connect(self) -> None:
        """NCCL sets itself up in the first collective, and its faults there are not cured by trying again."""
        try:
            self.gather(None)
        except distributed.DistBackendError as error:
            reason = " ".join(str(error).split()[-40:])
            raise UsageError(
                "NCCL cannot connect the workers. Check NCCL_SOCKET_IFNAME and the size of /dev/shm, and set "
                f"NCCL_DEBUG=INFO on the nodes for more. It said: {reason}"
            ) from error

    def synchronised(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients and its batch norms taken over all the workers."""
        if self.count == 1:
            return module
        for parent in list(module.modules()):
            for name, child in parent.named_children():
                if type(child) is nn.BatchNorm2d and child.affine and child.track_running_stats:
                    shared = _SharedNorm(child.num_features, child.eps, child.momentum, device=self.device)
                    shared.load_state_dict(child.state_dict())
                    setattr(parent, name, shared)
        return nn.parallel.DistributedDataParallel(module)


class _Mean(torch.autograd.Function):
    """Over the workers."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        values = values / distributed.get_world_size()
        distributed.all_reduce(values)
        return values

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return _Mean.apply(*gradients)


def _moments(maps: Tensor) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(maps.float(), (0, 2, 3), correction=0)
    return variance.double(), mean.double()


class _SharedNorm(nn.BatchNorm2d):
    """Batch norm over the workers' equal shares of a batch. PyTorch's own runs only on GPUs."""

    running_mean: Tensor
    running_var: Tensor

    def forward(self, maps: Tensor) -> Tensor:
        if not self.training:
            return super().forward(maps)
        # Recomputed in the backward pass, or each layer would keep an fp32 copy of its maps.
        variance, mean = checkpoint(_moments, maps, use_reentrant=False, preserve_rng_state=False)
        mean, square = _Mean.apply(torch.stack([mean, variance + mean**2]))
        mean, variance = mean.float(), (square - mean**2).float()
        with torch.no_grad():
            count, rate = maps[:, 0].numel() * distributed.get_world_size(), self.momentum or 0
            self.running_mean.lerp_(mean, rate)
            self.running_var.lerp_(variance * count / (count - 1), rate)
        gain = self.weight * (variance + self.eps).rsqrt()
        return (self.bias - mean * gain)[:, None, None].addcmul(maps, gain[:, None, None]).to(maps.dtype)
