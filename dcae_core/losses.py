"""The training objective."""

from torch import Tensor, nn

from dcae_core.batch import Batch
from dcae_core.config import LossConfig
from dcae_core.methods.base import Method


def depth_loss(depth_m: Tensor, target_m: Tensor, norm: int) -> Tensor:
    """Mean of |depth - target|^norm over each sample's target points, then over samples.

    Averaging sample by sample makes the gradient the same however the batch is split among workers.
    A sample without points adds 0.
    """
    valid = target_m > 0
    errors = ((depth_m - target_m) * valid).abs().pow(norm)
    return (errors.sum((1, 2, 3)) / valid.sum((1, 2, 3)).clamp_min(1)).mean()


def smoothness_loss(depth_m: Tensor) -> Tensor:
    """Mean over inner pixels of |2D - D(left) - D(right)| + |2D - D(above) - D(below)|."""
    across, down = depth_m[..., 1:-1, :].diff(n=2, dim=3), depth_m[..., 1:-1].diff(n=2, dim=2)
    return (across.abs() + down.abs()).mean()


class Objective(nn.Module):
    """A method and its loss terms as one module, so that DDP also sees parameters that only a loss uses."""

    def __init__(self, method: Method, config: LossConfig) -> None:
        super().__init__()
        self.method, self.config = method, config

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        prediction = self.method(batch.sparse_m, batch.image if self.method.config.inference_image else None)
        terms = {"depth": depth_loss(prediction.depth_m, batch.target_m, self.config.depth_norm)}
        if self.config.smoothness_weight:
            terms["smoothness"] = self.config.smoothness_weight * smoothness_loss(prediction.depth_m)
        return terms | self.method.extra_losses(prediction, batch)
