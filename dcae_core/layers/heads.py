"""A network's last convolution, to one channel."""

import itertools

from torch import Tensor, nn

from dcae_core.layers.propagation import Ring


def one_channel(conv: nn.Conv2d, *parts: Tensor) -> Tensor:
    """`conv` of the parts joined along their channels, with a stride of 1 and a padding that keeps the size.

    A library's convolution computes 8 or 16 channels to keep one. This takes the kernel's taps as the
    channels of one matrix product for each part, and adds them up, shifted. Nothing is joined.
    """
    size, (batch, _, height, width) = conv.kernel_size[0], parts[0].shape
    widths = [int(part.shape[1]) for part in parts]
    first, *rest = (
        kernel.flatten(1).T.expand(batch, -1, -1) @ part.flatten(2)
        for kernel, part in zip(conv.weight[0].split(widths), parts, strict=True)
    )
    taps = sum(rest, first).reshape(batch, size * size, height, width)
    steps = range(-(size // 2), size // 2 + 1)
    first, *rest = Ring(list(itertools.product(steps, steps))).shifted(taps)
    return sum(rest, first if conv.bias is None else first + conv.bias)
