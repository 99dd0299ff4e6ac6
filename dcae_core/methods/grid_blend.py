"""The network of dcae-plus. On a grid set by the points' spacing, it weights the depths around each cell."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from dcae_core.batch import Batch, Prediction
from dcae_core.layers.grid import Grid, Points
from dcae_core.layers.neighbours import CANDIDATES, DENSITIES, NEAREST, PLACED, UNIT_M, Neighbours, neighbours
from dcae_core.layers.stems import to_code
from dcae_core.layers.unet import UNet, convolution
from dcae_core.methods.base import Method, MethodConfig
from dcae_core.methods.fill import FillConfig

_LEAST_PITCH = 2
_MOST_CELLS = 1_000_000  # Which bounds the memory, however large and dense the frame
_HEADROOM = 6  # Cells above the highest point. The rows above those are not computed.
_WIDTHS = (1, 1.5, 2, 2)
# In log depth: the differences that reach the network linearly, the steepest slope for each cell, the
# largest free correction, and how far a depth may lie beyond all the points.
_SMALL_DIFFERENCE, _SLOPE, _CORRECTION, _BEYOND = 0.02, 0.1, 0.15, 0.3
_USUAL_ERROR = 0.01  # As a share of the depth
_ERROR_WEIGHT = 0.05


class GridBlendConfig(MethodConfig):
    name: Literal["grid-blend"] = "grid-blend"
    width: int = Field(24, ge=4, le=256)
    """The channels of the U-Net's finest level."""
    levels: int = Field(4, ge=1, le=len(_WIDTHS))
    """The U-Net's levels. Each more doubles how far it sees."""
    follow_spacing: bool = True
    """Whether the grid's pitch is half the points' spacing. Otherwise it is 2 pixels."""
    slopes: bool = True
    """Whether each candidate is carried to the cell along a predicted slope."""
    correction: bool = True
    """Whether a free term may move the depth by up to 16%."""
    near_start: float = Field(0, ge=0, le=10)
    """By how much the logit of the nearest depth beside a cell leads the others, before training."""

    @property
    def baselines(self) -> dict[str, MethodConfig]:
        return {"fill": FillConfig()}


class GridBlend(Method):
    """log depth = sum of softmax(w)_k * (log candidate_k + slope . (cell - place_k)) + a bounded correction.

    The network runs once for each block of 2x2 cells. It also predicts the error e in metres, and the
    confidence is 1 / (1 + e).
    """

    Config = GridBlendConfig
    config: GridBlendConfig

    def __init__(self, config: GridBlendConfig) -> None:
        super().__init__(config)
        widths = [4 * round(config.width * share / 4) for share in _WIDTHS[: config.levels]]
        self.first = convolution(1 + CANDIDATES + 2 * PLACED + DENSITIES, widths[0], size=1)
        self.body = UNet(widths[0], 4 * (CANDIDATES + 2) + 2, widths, head_size=1)
        logits = self.body.head.get_parameter("bias").detach()[: 4 * CANDIDATES].view(4, CANDIDATES)
        logits[:, NEAREST] += config.near_start

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        if self.training:  # One grid holds each crop at its own pitch, so that all steps have one shape.
            points = Points.everywhere(sparse_m)
            pitch, sizes = self._pitch(points, sparse_m), sparse_m.shape[2:]
            grid = Grid(pitch, 0 * pitch, *(2 * -(-size // (2 * _LEAST_PITCH)) for size in sizes))
            depth_m, error_m = self._completed(sparse_m, points, grid)
        else:
            frames = [self._frame(sparse_m[at : at + 1]) for at in range(len(sparse_m))]
            depth_m, error_m = (
                torch.cat(each) if len(each) > 1 else each[0] for each in zip(*frames, strict=True)
            )
        return Prediction(depth_m, (1 + error_m).reciprocal(), {"_error_m": error_m})

    def extra_losses(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        """The Laplace likelihood of the errors, less that of a perfect guess. It does not move the depth."""
        made_m = (prediction.depth_m.detach() - batch.target_m).abs()
        ratio = (made_m + UNIT_M) / (prediction.maps["_error_m"] + UNIT_M)
        # Beyond this a single wild target would outweigh its whole batch.
        surprise = ratio.clamp_max(50) + 50 * (ratio / 50).clamp_min(1).log() - ratio.log() - 1
        return {"confidence": _ERROR_WEIGHT * batch.mean_on_target(surprise)}

    def _pitch(self, points: Points, sparse_m: Tensor) -> Tensor:
        pitch = points.spacing() * (0.5 * self.config.follow_spacing)
        least = ((0 * pitch + sparse_m.shape[2]) * sparse_m.shape[3] / _MOST_CELLS).sqrt()
        return pitch.maximum((8 * least).ceil() / 8).clamp_min(_LEAST_PITCH)

    def _frame(self, sparse_m: Tensor) -> tuple[Tensor, Tensor]:
        points = Points.measured(sparse_m)
        pitch = self._pitch(points, sparse_m)
        highest = points.least(points.rows).minimum(points.rows[:, -1:])
        grid = Grid.covering(sparse_m, pitch, (highest - _HEADROOM * pitch).floor().clamp_min(0))
        return self._completed(sparse_m, points, grid)

    def _completed(self, sparse_m: Tensor, points: Points, grid: Grid) -> tuple[Tensor, Tensor]:
        """The depth and its expected error. A sample without points gets a depth of 0."""
        around = neighbours(points, grid)
        outputs = self.body(self.first(_features(around))).output.contiguous()
        weights, free, errors, slopes = outputs.split([4 * CANDIDATES, 4, 4, 2], dim=1)
        logs = around.base + self._blend(around, weights, _SLOPE * self.config.slopes * slopes.tanh())
        logs = logs + _CORRECTION * self.config.correction * (free / 2).tanh()

        known_m = (
            points.least(points.depth_m)[..., None, None],
            -points.least(-points.depth_m)[..., None, None],
        )
        low, high = ((each.clamp_min(UNIT_M) / UNIT_M).log() for each in known_m)
        depth_m = UNIT_M * logs.maximum(low - _BEYOND).minimum(high + _BEYOND).exp() * (known_m[1] > 0)
        error_m = (
            _USUAL_ERROR * depth_m.detach() * (5 * (errors / 5).tanh()).exp() + (known_m[1] <= 0) / UNIT_M
        )
        depth_m, error_m = (
            grid.at_pixels(F.pixel_shuffle(each, 2), sparse_m.shape[2:]) for each in (depth_m, error_m)
        )
        return depth_m, error_m

    @staticmethod
    def _blend(around: Neighbours, weights: Tensor, slopes: Tensor) -> Tensor:
        """(B, 4, h, w): the log depth of each block's cells, less its base."""
        down, across = slopes.split(1, dim=1)
        carried = (down * around.down).addcmul(across, around.across)
        at_centre = around.differences - F.pad(carried, (0, 0, 0, 0, 0, CANDIDATES - PLACED))
        # A softmax by hand, since ONNX Runtime's is slow along the channels.
        shares = [(each - each.detach().amax(1, keepdim=True)).exp() for each in weights.split(CANDIDATES, 1)]
        blends = [(each * at_centre).sum(1, keepdim=True) / each.sum(1, keepdim=True) for each in shares]
        steps = torch.cat([-down - across, across - down, down - across, down + across], dim=1) / 2
        return torch.cat(blends, dim=1) + steps


def _features(around: Neighbours) -> Tensor:
    """Differences are small, and so keep their precision in bf16."""
    differences = around.differences.sign() * (1 + around.differences.abs() / _SMALL_DIFFERENCE).log() * 0.6
    places = [2 * each / (1.5 + each.abs()) for each in (around.down, around.across)]
    depth = to_code(UNIT_M * around.base.exp()).clamp(-2, 2)
    maps = torch.cat([depth, differences, *places, around.densities - 0.5], dim=1)
    return maps.contiguous(memory_format=torch.channels_last)
