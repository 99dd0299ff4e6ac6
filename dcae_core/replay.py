"""Replaying a step from a CUDA graph, since launching small kernels takes longer than running them."""

from collections.abc import Callable

import torch
from torch import Tensor

from dcae_core.batch import Batch

Values = dict[str, Tensor]

_PLAIN_CALLS = 2  # In which cuDNN picks its kernels, and libraries set themselves up


class CudaGraphStep:
    """Stands in for `work`, which must launch the same kernels for every batch, and never wait for the GPU.

    Python's side of `work` stops running once it is recorded. Tensors that it made, such as gradients, stay
    in place, and each call overwrites them.
    """

    def __init__(self, work: Callable[[Batch], Values]) -> None:
        self._work, self._calls = work, 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self, batch: Batch) -> Values:
        self._calls += 1
        if self._calls <= _PLAIN_CALLS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                values = self._work(batch)
            torch.cuda.current_stream().wait_stream(self._stream)
            return values
        if self._calls == _PLAIN_CALLS + 1:
            self._batch = batch.clone()
            # The loader's thread goes on pinning memory meanwhile.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._values = self._work(self._batch)
        self._batch.copy_(batch)
        self._graph.replay()
        return {name: value.clone() for name, value in self._values.items()}
