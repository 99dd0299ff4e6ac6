"""Bilinear samples at fixed places, weighted and summed, as one sparse matrix. This is for a CPU.

Propagation reads the same places in every step. So their pixels and weights are found once, a step is one
product, and the weights' gradient is taken once, over all the steps together.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional as F

_BEFORE, _AFTER = 1, 2  # Zeros around the map, on which all that lies outside it lands


class SparseProduct:
    """Takes (B, 1, H, W) to the sum over k of weights_k * map(rows_k, columns_k), each (B, K, H, W)."""

    def __init__(self, rows: Tensor, columns: Tensor, weights: Tensor) -> None:
        batch, count, height, width = weights.shape
        tall, wide = height + _BEFORE + _AFTER, width + _BEFORE + _AFTER
        rows, columns = rows.clamp(-_BEFORE, height), columns.clamp(-_BEFORE, width)
        # A place that is NaN gets a valid index, and weights of NaN.
        top, left = (each.detach().floor().nan_to_num_() for each in (rows, columns))
        lower, right = weights * (rows - top), columns - left
        upper = weights - lower
        upper_right, lower_right = upper * right, lower * right
        corners = upper - upper_right, upper_right, lower - lower_right, lower_right

        starts = torch.arange(batch, dtype=torch.int32).view(-1, 1, 1, 1) * tall * wide + _BEFORE * (wide + 1)
        first = top.int().mul_(wide).add_(left.int()).add_(starts)
        places = _by_pixel([first, first + 1, first + wide, first + (wide + 1)])
        ends = np.arange(0, len(places) + 1, len(corners) * count, dtype=np.int32)
        shape = batch * height * width, batch * tall * wide
        self._shared = _Shared(csr_array((_by_pixel(corners), places, ends), shape))
        self._token = _Values.apply(self._shared, *corners)

    def __call__(self, maps: Tensor) -> Tensor:
        padded = F.pad(maps, (_BEFORE, _AFTER) * 2).flatten()
        return _Product.apply(padded, self._token, self._shared).view(maps.shape)


def _by_pixel(parts: Sequence[Tensor]) -> np.ndarray:
    """Maps (B, K, H, W) as one list, pixel by pixel. NumPy transposes four times as fast as PyTorch."""
    batch, count, height, width = parts[0].shape
    arrays = [each.detach().numpy().transpose(0, 2, 3, 1) for each in parts]
    listed = np.empty((batch, height, width, len(parts) * count), arrays[0].dtype)
    return np.concatenate(arrays, axis=3, out=listed).ravel()


class _Shared:
    """The matrix, and the gradient and the vector of each product that the backward pass has been through."""

    def __init__(self, matrix: csr_array) -> None:
        # PyTorch's product is the quicker, but it would sort the transposed matrix anew each time.
        self.transposed, self.seen = matrix.T, list[tuple[Tensor, Tensor]]()
        starts, places, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
        with warnings.catch_warnings(action="ignore"):  # That the layout is in beta
            # A row's places are unsorted and may repeat, which both of the kernels in use allow.
            self.matrix = torch.sparse_csr_tensor(
                starts, places, values, matrix.shape, check_invariants=False
            )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vector: Tensor, token: Tensor, shared: _Shared) -> Tensor:
        context.shared = shared
        context.save_for_backward(vector)
        with torch.autocast("cpu", enabled=False):
            return shared.matrix @ vector

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        shared, gradient = context.shared, gradients[0].contiguous()
        shared.seen.append((gradient, *context.saved_tensors))
        return torch.from_numpy(shared.transposed @ gradient.numpy()), gradient.new_zeros(()), None


class _Values(torch.autograd.Function):
    """Every product takes its token, so autograd comes here only after them all."""

    @staticmethod
    def forward(context: Any, shared: _Shared, *corners: Tensor) -> Tensor:
        context.shared, context.shape = shared, corners[0].shape
        return corners[0].new_zeros(())

    @staticmethod
    def backward(context: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        shared, (batch, count, height, width) = context.shared, context.shape
        gradients, vectors = (
            torch.from_numpy(torch.stack(each).numpy().T.copy()) for each in zip(*shared.seen, strict=True)
        )
        shared.seen.clear()
        sums = torch.sparse.sampled_addmm(shared.matrix, gradients, vectors.T, beta=0).values().numpy()
        by_corner = sums.reshape(batch, height, width, -1, count).transpose(3, 0, 4, 1, 2)
        return None, *torch.from_numpy(by_corner.copy())
