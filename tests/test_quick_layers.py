"""Each layer that does less arithmetic gives what the plain one gives."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from dcae_core.layers import winograd
from dcae_core.layers.heads import one_channel
from dcae_core.layers.propagation import NonLocal
from dcae_core.layers.resnet import conv_bn


def assert_same_with_gradients(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    pull = torch.randn_like(theirs)
    for found, expected in zip(
        *(torch.autograd.grad(each, inputs, pull, retain_graph=True) for each in (ours, theirs)), strict=True
    ):
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@given(st.integers(1, 40), st.sampled_from([1, 5, 8, 515, 1100]))
def test_winograd_is_the_convolution(height, width):
    torch.manual_seed(0)
    maps, kernel, bias = torch.randn(2, 3, height, width), torch.randn(5, 3, 3, 3), torch.randn(5)
    expected = F.conv2d(maps, kernel, bias, padding=1)
    torch.testing.assert_close(winograd.by_tiles(maps, kernel, bias), expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_folded_batch_norm_is_the_batch_norm(training, stride, transposed):
    torch.manual_seed(0)
    conv = nn.Conv2d(64, 72, 3, stride, 1, bias=False)
    if transposed:
        conv = nn.ConvTranspose2d(64, 72, 3, stride, 1, stride - 1, bias=False)
    norm, maps = nn.BatchNorm2d(72).train(training), torch.randn(2, 64, 41, 43, requires_grad=True)
    for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        values.detach().uniform_(0.5, 2)
    expected = norm(conv(maps))
    assert_same_with_gradients(
        conv_bn(maps, conv, norm).mul_(2), 2 * expected, [maps, conv.weight, *norm.parameters()]
    )
    with torch.no_grad():
        assert winograd.repays(maps, conv.weight)
        torch.testing.assert_close(conv_bn(maps, conv, norm), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [1, 3])
def test_a_head_on_parts_is_the_convolution_of_their_join(size):
    torch.manual_seed(0)
    conv = nn.Conv2d(7, 1, size, padding=size // 2)
    parts = [torch.randn(2, channels, 5, 9, requires_grad=True) for channels in (3, 4)]
    assert_same_with_gradients(
        one_channel(conv, *parts), conv(torch.cat(parts, 1)), [*parts, *conv.parameters()]
    )


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([0.3, 2, 1e6]))
def test_the_sparse_product_is_the_weighted_gather(height, width, reach):
    torch.manual_seed(0)
    inputs = [torch.randn(2, channels, height, width, requires_grad=True) for channels in (1, 8, 16)]
    ours = theirs = inputs[0]
    neighbours, weights = NonLocal(reach * inputs[2]), inputs[1] / 4
    mix = neighbours.mixer(weights)
    for _ in range(3):
        ours, theirs = mix(ours, ours), theirs + (neighbours.gather(theirs) * weights).sum(1, keepdim=True)
    assert_same_with_gradients(ours, theirs, inputs)


def test_offsets_that_have_diverged_give_nan_and_no_crash():
    offsets = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30] * 4).view(1, 16, 1, 1).expand(1, 16, 4, 5)
    ones = torch.ones(1, 8, 4, 5)
    assert NonLocal(offsets).mixer(ones)(ones[:, :1], ones[:, :1]).isnan().all()
