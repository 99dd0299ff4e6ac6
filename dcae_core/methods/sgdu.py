"""After SGDU (Schneider and others, 2016), with the image's own edges in place of a semantic segmentation.

Around each point, a plane is fitted to the points that can be reached without crossing an edge. Each pixel
takes the plane of the point that is nearest in the same sense. It learns nothing.
"""

from typing import ClassVar, Literal

import cv2
import numpy as np
from pydantic import Field
from torch import Tensor

from dcae_core.methods.base import FrameByFrame, ImageKind, MethodConfig

_SAMPLES = np.linspace(0, 1, 7)[:, None, None, None]  # Along the line between two points
_REFITS, _OUTLIER_SHARE = 3, 0.05
_RIDGE = 0.1  # In square pixels. Points on one scan line say nothing of the slope across it.


class SgduConfig(MethodConfig):
    name: Literal["sgdu"] = "sgdu"
    learned: ClassVar[bool] = False
    reconstruction: ClassVar[bool] = True
    neighbours: int = Field(16, ge=1, le=256)
    """How many points each plane is fitted to."""
    edge_cost: float = Field(10, ge=0)
    """How many pixels of distance it costs to cross an edge from black to white."""

    @property
    def inference_image(self) -> ImageKind:
        return "rgb"


class Sgdu(FrameByFrame):
    Config = SgduConfig
    config: SgduConfig

    def complete(self, sparse_m: np.ndarray, image: Tensor | None) -> np.ndarray:
        if image is None:
            raise ValueError("sgdu needs the RGB image")
        if not len(places := np.argwhere(sparse_m > 0)):
            return sparse_m.copy()
        colours = cv2.GaussianBlur(image.permute(1, 2, 0).numpy().astype(np.float32) / 255, (0, 0), 1)
        slopes = (cv2.Sobel(colours, -1, across, 1 - across) / 8 for across in (0, 1))
        costs = 1 + self.config.edge_cost * np.hypot(*slopes).max(axis=2)
        planes, lowest, highest = self._planes(places, 1 / sparse_m[*places.T].astype(float), costs)
        owners = _nearest_places(places, costs)
        steps = np.moveaxis(np.indices(sparse_m.shape), 0, 2) - places[owners]
        inverse = planes[owners, 0] + (planes[owners, 1:] * steps).sum(axis=2)
        return (1 / inverse.clip(lowest[owners], highest[owners])).astype(np.float32)

    def _planes(self, places: np.ndarray, inverse: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each point: the inverse depth with its slopes down and across, and its range around there."""
        from scipy.spatial import KDTree  # Here, since every command would wait for it

        lengths, near = KDTree(places).query(places, range(1, min(self.config.neighbours, len(places)) + 1))
        steps, theirs = places[near] - places[:, None], inverse[near]
        along = np.rint(places[:, None] + _SAMPLES * steps).astype(int)
        distances = lengths * costs[along[..., 0], along[..., 1]].mean(axis=0)
        closeness = np.exp(-2 * distances / np.maximum(lengths.mean(axis=1, keepdims=True), 1))
        terms, weights = np.dstack([np.ones(near.shape), steps]), closeness
        for _ in range(_REFITS):  # Each time, the points that lie off the plane count less.
            weighted = (terms * (weights / weights.sum(axis=1, keepdims=True))[..., None]).mT
            planes = np.linalg.solve(
                weighted @ terms + np.diag([0, _RIDGE, _RIDGE]), weighted @ theirs[..., None]
            )
            weights = closeness / (1 + (((terms @ planes)[..., 0] / theirs - 1) / _OUTLIER_SHARE) ** 2)
        return planes[..., 0], theirs.min(axis=1), theirs.max(axis=1)


def _nearest_places(places: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """For each pixel, the number of the place that the cheapest path over the pixels leads to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import dijkstra

    pixels, flat = np.arange(costs.size).reshape(costs.shape), costs.ravel()
    starts = np.concatenate([pixels[:-1].ravel(), pixels[:, :-1].ravel()])
    ends = np.concatenate([pixels[1:].ravel(), pixels[:, 1:].ravel()])
    graph = coo_array((flat[starts] + flat[ends], (starts, ends)), (costs.size,) * 2).tocsr()
    seeds = pixels[*places.T]
    *_, sources = dijkstra(graph, directed=False, indices=seeds, return_predecessors=True, min_only=True)
    return np.searchsorted(seeds, sources).reshape(costs.shape)
