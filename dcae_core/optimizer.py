"""Fused Adam, or Muon for the kernels, with a state that is a flat table of tensors.

It calls PyTorch's own step. `torch.optim.Adam` would import the compiler, which takes each process a second.
"""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from dcae_core import muon
from dcae_core.config import OptimizerConfig
from dcae_core.methods.base import ParameterGroup

_PARTS = ("exp_avg", "exp_avg_sq", "step")


class Optimizer:
    def __init__(self, module: nn.Module, groups: Iterable[ParameterGroup], config: OptimizerConfig) -> None:
        own = [(list(group.parameters), group) for group in groups]
        grouped = {parameter for parameters, _ in own for parameter in parameters}
        rest = [parameter for parameter in module.parameters() if parameter not in grouped]
        self._groups, self._config = [(rest, ParameterGroup(rest)), *own], config
        self._parameters = [parameter for parameters, _ in self._groups for parameter in parameters]
        self._state: dict[Tensor, tuple[Tensor, ...]] = {}

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for parameters, group in self._groups:
            decay = self._config.weight_decay if group.weight_decay is None else group.weight_decay
            gradients: dict[Tensor, Tensor] = {
                each: each.grad for each in parameters if each.grad is not None
            }
            for kernel in [each for each in gradients if each.ndim > 1 and self._config.kernels == "muon"]:
                gradient = gradients.pop(kernel).add(kernel, alpha=decay)
                muon.step(kernel, gradient, self._state_of(kernel)[0], rate * group.rate_factor)
            if not gradients:
                continue
            means, squares, steps = map(list, zip(*map(self._state_of, gradients), strict=True))
            adam(
                list(gradients),
                list(gradients.values()),
                means,
                squares,
                [],
                steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate * group.rate_factor,
                weight_decay=decay,
                eps=1e-8,
                maximize=False,
            )

    def state(self) -> dict[str, Tensor]:
        return {
            f"optimizer.{index}.{part}": value
            for index, parameter in enumerate(self._parameters)
            if parameter in self._state
            for part, value in zip(_PARTS, self._state[parameter], strict=True)
        }

    def resume(self, state: Mapping[str, Tensor]) -> None:
        for key, value in state.items():
            _, index, part = key.split(".")
            self._state_of(self._parameters[int(index)])[_PARTS.index(part)].copy_(value)

    def _state_of(self, parameter: Tensor) -> tuple[Tensor, ...]:
        if parameter not in self._state:
            # The fused step walks raw memory, so each moment needs its parameter's channels-last strides.
            step = torch.zeros((), device=parameter.device)
            self._state[parameter] = (torch.zeros_like(parameter), torch.zeros_like(parameter), step)
        return self._state[parameter]
