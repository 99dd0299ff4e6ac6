"""The losses between a crop and the frames before and after it, or the other camera's."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from dcae_core.batch import Batch, OtherFrame, masked_means
from dcae_core.config import LossConfig
from dcae_core.layers.photometric import colour_errors, seen_from_here, structure_errors
from dcae_core.layers.pose import PoseNetwork, inverse


class ViewLosses(nn.Module):
    """Each term is summed over the colours and over the other frames, as the published weights expect."""

    def __init__(self, config: LossConfig) -> None:
        super().__init__()
        self.config, self.poses = config, PoseNetwork() if config.learns_poses else None

    def with_poses(self, batch: Batch) -> Batch:
        """With any learned poses in its previous and next frames."""
        if self.poses is None:
            return batch
        before, after = self._others(batch).values()
        pairs = [(before.image, batch.image, before.intrinsics), (batch.image, after.image, batch.intrinsics)]
        arriving, leaving = self.poses(*map(torch.cat, zip(*pairs, strict=True))).chunk(2)
        return replace(
            batch, previous=replace(before, pose=inverse(arriving)), next=replace(after, pose=leaving)
        )

    def forward(self, depth_m: Tensor, batch: Batch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The weighted terms, and further values for the curve."""
        assert batch.image is not None
        config, image = self.config, batch.image.contiguous() / 255
        kinds = {
            "colour": (config.colour_weight, colour_errors),
            "structure": (config.structure_weight, structure_errors),
        }
        terms, shares = dict[str, Tensor](), []
        for other in self._others(batch).values():
            warped, counted = seen_from_here(other, depth_m, batch)
            counted = counted & (batch.target_m == 0) if config.skip_points else counted
            shares.append(counted.float().mean())
            for name, (weight, errors) in kinds.items():
                if weight:
                    terms[name] = (
                        terms.get(name, 0) + weight * masked_means(errors(warped, image), counted).mean()
                    )
        return terms, {"views/valid_share": torch.stack(shares).mean()}

    def _others(self, batch: Batch) -> dict[str, OtherFrame]:
        return {kind: getattr(batch, kind) for kind in self.config.views}
