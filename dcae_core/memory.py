"""How much memory a training step takes, and how to take less for the same result."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

# What becomes of the activations between the forward and the backward pass, from the quickest to the leanest.
# `recompute` drops those within each block that has batch norms. `offload` also moves the rest to the host.
Saving = Literal["keep", "recompute", "offload"]


@contextmanager
def saving(method: nn.Module, how: Saving) -> Iterator[None]:
    """For a forward pass. Its backward pass belongs under `statistics_held`."""
    with ExitStack() as stack:
        for block in _blocks(method) if how != "keep" else ():
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)
            stack.callback(delattr, block, "forward")
        if how == "offload":
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(_to_host, _from_host))
        yield


@contextmanager
def statistics_held(norms: list[nn.BatchNorm2d]) -> Iterator[None]:
    """A recomputed batch norm would otherwise take each batch into its running statistics twice."""
    with ExitStack() as stack:
        for norm in norms:
            stack.callback(setattr, norm, "momentum", norm.momentum)
            norm.momentum = 0
        yield


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        runs = type(child).forward is not nn.Module.forward  # A ModuleList does not.
        if runs and any(isinstance(layer, nn.BatchNorm2d) for layer in child.children()):
            yield child
        else:
            yield from _blocks(child)


def _to_host(tensor: Tensor) -> tuple[Tensor, torch.device]:
    """PyTorch's `save_on_cpu` would lose the channels-last layout."""
    return tensor.detach().to("cpu", non_blocking=True), tensor.device


def _from_host(stored: tuple[Tensor, torch.device]) -> Tensor:
    return stored[0].to(stored[1], non_blocking=True)


def peak_bytes(work: Callable[[], object], method: nn.Module) -> int:
    """The most that `work` holds at once, on any device, apart from tensors shaped like a parameter."""
    with _Tally({parameter.shape for parameter in method.parameters()}) as tally:
        work()
    return tally.peak


def free_bytes(device: torch.device) -> int:
    """What this process may still take of a GPU."""
    free, total = torch.cuda.mem_get_info(device)
    allowed = total * torch.cuda.get_per_process_memory_fraction(device.index)
    return int(min(free + torch.cuda.memory_reserved(device), allowed)) - torch.cuda.memory_allocated(device)


class _Tally(TorchDispatchMode):
    def __init__(self, ignored: set[torch.Size]) -> None:
        super().__init__()
        self._ignored, self._sizes, self.peak = ignored, dict[int, int](), 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch would otherwise import its compiler, which takes seconds, only to keep that out of here."""
        return False

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            if isinstance(tensor, Tensor) and not tensor.is_sparse and tensor.shape not in self._ignored:
                storage = tensor.untyped_storage()
                if id(storage) not in self._sizes:
                    self._sizes[id(storage)] = storage.nbytes()
                    weakref.finalize(storage, self._sizes.pop, id(storage))
        self.peak = max(self.peak, sum(list(self._sizes.values())))
        return result
