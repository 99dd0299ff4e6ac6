"""Settings that cannot change a run. They are put back to their defaults, so that equal runs are one."""

import functools
from typing import Any

import torch

from dcae_core import methods
from dcae_core.config import RunConfig
from dcae_core.evaluation import EvaluationConfig
from dcae_core.methods.base import MethodConfig


def effective(config: RunConfig, largest_crop: tuple[int, int] | None = None) -> RunConfig:
    """The same run, with defaults for its idle settings, and a crop that fits the frames."""
    defaults = _defaults(config)
    changes = {key: defaults[key] for key in idle_settings(config) if key in defaults}
    for key, most in zip(("crop_height", "crop_width"), largest_crop or (), strict=False):
        changes[f"budget.{key}"] = min(getattr(config.budget, key), max(most, 16))
    return config.changed(changes)


def idle_settings(config: RunConfig) -> dict[str, str]:
    """The keys that have no effect on this run, whatever their values, each with the reason."""
    data, method, idle = config.data, config.method, dict[str, str]()

    def mark(holds: object, reason: str, *keys: str) -> None:
        if holds:
            idle.update(dict.fromkeys(keys, reason))

    mark(not data.merges, "no scans are merged, which data.sweeps does", "data.drop_disagreeing")
    mark(data.target != "points", "data.target is not points", "data.sweeps", "data.drop_see_through")
    one_scan = data.target == "points" and data.drop_see_through and not data.merges
    mark(not one_scan, "no occluded points are dropped from a single scan", "data.keep_edges")
    mark(data.target != "points" or data.merges, "the target is not a single scan", "data.drop_outliers")
    mark(data.target == "none", "data.target is none", "loss.depth_norm", "loss.depth_weight")
    no_views = "loss.colour_weight and loss.structure_weight are 0"
    mark(not config.loss.views, no_views, "loss.other_frames", "loss.skip_points", "loss.poses")
    mark("stereo" in config.loss.views, "two cameras are fixed to each other", "loss.poses")
    mark(not config.training_image, "training reads no image", "data.image", "data.colour_jitter")
    mark(
        not method.reads_points and data.target == "truth" and not config.has_own_losses,
        "the method reads no points",
        "data.hidden_share",
        "data.drawn_points",
        "data.thinned_share",
    )
    mark(config.init and method.imagenet_weights, "it starts from a checkpoint", "method.pretrained")
    mark(not config.budget.validations, "budget.validations is 0", "budget.curve_frames")
    mark(
        config.optimizer.freeze_norms_at < 1
        and not config.loss.learns_poses
        and not _has_batch_norms(type(method), method.model_dump_json()),
        "the network has no batch norms",
        "optimizer.freeze_norms_at",
    )
    scored = config.scored_method
    for key in method.Evaluation.model_fields.keys() - EvaluationConfig.model_fields.keys():
        changed = getattr(config.evaluation, key) != getattr(method.Evaluation(), key)
        mark(changed and scored == method, "the method is trained that way already", f"evaluation.{key}")
    for key, reason in method.idle_settings.items():
        mark(key in scored.idle_settings, reason, f"method.{key}")
    return idle


def _defaults(config: RunConfig) -> dict[str, Any]:
    """A method of the user's may have settings without a default, which then stay as they are."""
    kind = type(config.method)
    required = {
        name: getattr(config.method, name) for name, f in kind.model_fields.items() if f.is_required()
    }
    return RunConfig(method=kind(**required)).flat()


@functools.cache
def _has_batch_norms(kind: type[MethodConfig], settings_json: str) -> bool:
    method = methods.build(kind.model_validate_json(settings_json))
    return any(isinstance(layer, torch.nn.BatchNorm2d) for layer in method.modules())
