"""The baselines: the same networks, data and scores, as the libraries' own tutorials would have them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from dcae_core import methods, metrics
from dcae_core.batch import Batch
from dcae_core.config import RunConfig
from dcae_core.losses import Objective
from dcae_storage.manifest import Manifest


@contextmanager
def default_layout() -> Iterator[None]:
    """Our networks ask for channels last in their forward pass. Within this block they do not get it."""
    contiguous = Tensor.contiguous
    with mock.patch.object(Tensor, "contiguous", lambda tensor, **_: contiguous(tensor)):
        yield


class Training:
    def __init__(self, config: RunConfig, device: torch.device) -> None:
        torch.manual_seed(config.seed)
        self.method = methods.build(config.method).to(device)
        self._objective = Objective(self.method, config.loss)
        self._optimizer = torch.optim.Adam(self.method.parameters(), config.optimizer.learning_rate)

    def step(self, batch: Batch) -> float:
        self.method.train()
        with default_layout():
            loss = torch.stack(list(self._objective(batch)[0].values())).sum()
        self._optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.method.parameters(), 1.0)
        self._optimizer.step()
        return loss.item()

    @torch.no_grad()
    def predict(self, sparse_m: np.ndarray) -> np.ndarray:
        given = torch.from_numpy(sparse_m)[None, None].to(next(self.method.parameters()).device)
        with default_layout():
            return self.method.eval()(given).depth_m[0, 0].cpu().numpy()


def read_depth_m(path: Any) -> np.ndarray:
    return np.asarray(Image.open(path), np.float32) / 256


class Crops(Dataset[tuple[Tensor, ...]]):
    """Decodes a frame's files for each sample."""

    def __init__(self, manifest: Manifest, split: str, config: RunConfig) -> None:
        self._root, self._rows, self._config = manifest.root, manifest.rows(split).to_pylist(), config

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        row, height, width = (
            self._rows[index],
            self._config.budget.crop_height,
            self._config.budget.crop_width,
        )
        maps = [read_depth_m(self._root / row["sparse"])]
        if self._config.training_image:
            maps.append(np.array(Image.open(self._root / row["image"]).convert("L")))
        top = np.random.randint((row["height"] - height) // 3, row["height"] - height + 1)
        left = np.random.randint(row["width"] - width + 1)
        crops = [torch.from_numpy(each)[None, top : top + height, left : left + width] for each in maps]
        return tuple(crop.flip(2) for crop in crops) if np.random.rand() < 0.5 else tuple(crops)


def score(predicted_m: np.ndarray, truth_m: np.ndarray, sparse_m: np.ndarray) -> dict[str, float]:
    """The scores that a trial reports, with a mask for each. Hole filling and edges are our own functions."""
    scored = truth_m > 0
    filled_m = predicted_m if (predicted_m > 0).all() else metrics.fill_holes(predicted_m)
    p, g = filled_m[scored].astype(np.float64), truth_m[scored].astype(np.float64)
    error, inverse, log, ratio = p - g, 1 / p - 1 / g, np.log(p) - np.log(g), np.maximum(p / g, g / p)
    scores = {"coverage": np.mean(predicted_m[scored] > 0), "silog": np.std(log)}
    for name, values in {"mm": 1000 * error, "per_km": 1000 * inverse, "log": log, "rel": error / g}.items():
        scores[f"rms_{name}"], scores[f"mean_{name}"] = np.sqrt(np.mean(values**2)), np.mean(np.abs(values))
    scores |= {f"delta{power}": np.mean(ratio < 1.25**power) for power in (1, 2, 3)}
    on_input, near = sparse_m[scored] > 0, metrics.near_edges(truth_m)
    parts = {"on_input": on_input, "off_input": ~on_input, "near_edge": near, "off_edge": ~near}
    parts |= {name: (low <= g) & (g < high) for name, (low, high) in metrics.DISTANCE_BANDS_M.items()}
    for name, part in parts.items():
        if part.any():
            scores[name] = 1000 * np.sqrt(np.mean(error[part] ** 2))
            if name.endswith("input"):
                scores[f"{name}_mae"] = 1000 * np.mean(np.abs(error[part]))
                scores[f"{name}_rel"] = np.mean(np.abs(error[part]) / g[part])
    return scores
