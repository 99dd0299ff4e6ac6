"""Muon (Jordan and others, 2024): a kernel's step is its momentum, with all singular values brought near 1.

PyTorch's own takes no convolution kernels, and works in bf16, which many CPUs emulate.
"""

import torch
from torch import Tensor

_MOMENTUM, _ITERATIONS = 0.9, 5
_QUINTIC = (3.4445, -4.775, 2.0315)  # Of the Newton-Schulz iteration
_ADAM_STEP = 0.2  # The root mean square of Adam's steps at a rate of 1, so that one rate serves both


def step(kernel: Tensor, gradient: Tensor, momentum: Tensor, rate: float) -> None:
    """With Nesterov's momentum. It changes `kernel` and `momentum` in place."""
    ahead = gradient.lerp(momentum.lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM).flatten(1)
    size = _ADAM_STEP * max(ahead.shape) ** 0.5
    kernel.sub_(orthogonalised(ahead).reshape(kernel.shape), alpha=rate * size)


def orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    (linear, cubic, quintic), matrix = _QUINTIC, matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear
        )
    return matrix
