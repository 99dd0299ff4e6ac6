"""Which pixels the points say anything about. A depth anywhere else is invented."""

from dataclasses import replace

from torch import Tensor

from dcae_core.batch import Prediction
from dcae_core.layers.grid import Grid, Points, filtered, largest

_LEAST_PITCH = 4
_REACH = (1, 2)  # 3 cells each way, which closes gaps of up to 6
_OWN_SHARE = 0.24  # Interpolation gives a pixel's own cell at least a quarter.


def has_evidence(sparse_m: Tensor) -> Tensor:
    """Mask of one frame (1, 1, H, W): the morphological closing of its points, on a grid of their spacing.

    It takes in the gaps between scan lines, for any sensor. It leaves out the sky, all above the top beam,
    and holes wider than about six spacings.
    """
    points = Points.measured(sparse_m)
    pitch = points.spacing().clamp_min(_LEAST_PITCH)
    grid = Grid.covering(sparse_m, pitch, 0 * pitch)
    taken = grid.as_map(grid.largest_in(grid.slots(points), points.depth_m.sign()))
    far = 1 - filtered(taken, largest, _REACH, _REACH)
    return grid.at_pixels(1 - filtered(far, largest, _REACH, _REACH), sparse_m.shape[2:]) > _OWN_SHARE


def only_known(prediction: Prediction, sparse_m: Tensor) -> Prediction:
    """With a depth and a confidence of 0 where there is no evidence."""
    known, confidence = has_evidence(sparse_m), prediction.confidence
    return replace(
        prediction,
        depth_m=prediction.depth_m * known,
        confidence=None if confidence is None else confidence * known,
    )
