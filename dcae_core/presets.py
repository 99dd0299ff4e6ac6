"""Named starting points. A registered method without a preset is named by its registry entry."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from dcae_core.config import RunConfig
from dcae_core.errors import unknown
from dcae_core.layers.guidance import GuidanceConfig
from dcae_core.methods import METHODS
from dcae_core.methods.autoencoder import AutoEncoderConfig

# Trained by weights/train.py, on simulated frames alone
SHIPPED = {"dcae-plus": Path(__file__).with_name("dcae-plus.safetensors")}

_SUPERVISED: dict[str, Any] = {"data.target": "truth"}
# A network whose name ends in -small trains in minutes on a CPU.
_SMALL: dict[str, Any] = {"method.narrowing": 4, "method.resnet": 18, "optimizer.freeze_norms_at": 0.3}
_MERGED: dict[str, Any] = {
    "data.sweeps": 6,
    "data.headroom": 32,
    "data.drop_see_through": True,
    "optimizer.learning_rate": 0.003,
}
_BETWEEN_FRAMES: dict[str, Any] = {
    "data.drop_outliers": True,
    "loss.colour_weight": 0.2,
    "loss.structure_weight": 0.8,
    "loss.skip_points": True,
    "loss.edge_smoothness_weight": 0.01,
    "loss.poses": "learned",
}
_NARROW: dict[str, Any] = {"method.narrowing": 4, "optimizer.learning_rate": 1e-3}
_NARROW_FROZEN = _NARROW | {"optimizer.freeze_norms_at": 0.3}
_NARROW_POSED = _NARROW | {"loss.poses": "estimated"}
_S2D: dict[str, Any] = {"loss.depth_norm": 2, "data.colour_jitter": 0.1, "optimizer.learning_rate": 1e-5}
_S2D_SMALL = _SMALL | {"optimizer.learning_rate": 1e-3}


def dcae_paper() -> RunConfig:
    """As published: raw input, L1 on the input points, and a one-channel latent guided by grey in 0-255.

    Its layers are those that come closest to the paper's unguided errors, on and off the input points.
    """
    return RunConfig(method=AutoEncoderConfig(stride=2, biases=False, guidance=GuidanceConfig(gain=64)))


def dcae() -> RunConfig:
    """The auto-encoder at its best. It is label-free too, and needs no consecutive frames.

    A fill already satisfies the paper's loss, so this one must predict points that it was not shown. The
    latent has one channel for the image to guide and one for depth.
    """
    return _preset(
        "autoencoder",
        {
            "method.stem": "filled",
            "method.latent.channels": 2,
            "method.guidance.weight": 0.001,
            "loss.depth_norm": 2,
            "data.hidden_share": 0.2,
            "data.drop_see_through": True,
            "data.keep_edges": True,
        },
    )


def dcae_plus() -> RunConfig:
    """What we recommend where the frames come from drives. Images serve only to find the poses."""
    quick_start = {"optimizer.kernels": "muon", "optimizer.learning_rate": 0.008, "method.near_start": 2}
    return _preset("grid-blend", _MERGED | {"loss.depth_norm": "1+rms"} | quick_start)


def dcae_plus_v1() -> RunConfig:
    """The network of release 0.1.0, which weights fixed interpolations at every pixel."""
    return _preset("dcae-plus", _MERGED | {"loss.depth_norm": "1+2"})


def s2d() -> RunConfig:
    """Sparse-to-Dense on ground truth, as published. Its learning rate is for a million steps."""
    return _preset("s2d", _SUPERVISED | _S2D)


def s2d_self() -> RunConfig:
    """Self-supervised, as published: the input points, a neighbouring frame's image, and smoothness."""
    return _preset("s2d", _S2D | {"loss.photometric_weight": 0.1, "loss.smoothness_weight": 0.1})


def nlspn() -> RunConfig:
    changes = {"loss.depth_norm": "1+2", "data.rotation_deg": 5, "data.zoom": 1.5, "data.colour_jitter": 0.4}
    return _preset("nlspn", _SUPERVISED | changes)


def nlspn_nyu() -> RunConfig:
    return nlspn().changed({"data.drawn_points": 500})


def cspn() -> RunConfig:
    return _preset("cspn", _SUPERVISED | {"optimizer.weight_decay": 1e-4})


def ir() -> RunConfig:
    """Unsupervised, as the auto-encoder paper retrained it to be its baseline."""
    return _preset("ir", {"loss.depth_norm": 2})


def ir_supervised() -> RunConfig:
    return ir().changed(_SUPERVISED)


def sparse_convs() -> RunConfig:
    return _preset("sparse-convs", _SUPERVISED | {"loss.depth_norm": 2})


def nconv() -> RunConfig:
    return _preset("nconv", _SUPERVISED | {"loss.depth_norm": "huber", "optimizer.learning_rate": 0.01})


def voiced() -> RunConfig:
    return _preset("voiced", _BETWEEN_FRAMES | {"loss.depth_weight": 0.2, "optimizer.learning_rate": 1.2e-4})


def scafffusion() -> RunConfig:
    return _preset(
        "scafffusion", _BETWEEN_FRAMES | {"loss.depth_weight": 0.1, "optimizer.learning_rate": 2e-4}
    )


def kbnet() -> RunConfig:
    weights = {"depth": 0.6, "colour": 0.15, "structure": 0.95, "edge_smoothness": 0.04}
    changes = {f"loss.{name}_weight": weight for name, weight in weights.items()}
    changes |= {"loss.skip_points": False, "data.thinned_share": 0.65, "optimizer.learning_rate": 1.5e-4}
    return _preset("kbnet", _BETWEEN_FRAMES | changes)


def ddp() -> RunConfig:
    return _preset("ddp", {"optimizer.learning_rate": 1e-4})


def ddp_stereo() -> RunConfig:
    """The weights of its stereo terms were not published. These are VOICED's, beside a depth weight of 1."""
    return ddp().changed({"loss.other_frames": "stereo", "loss.colour_weight": 1, "loss.structure_weight": 4})


def spn() -> RunConfig:
    return _preset("spn", _SUPERVISED)


def cspn_plus() -> RunConfig:
    return _preset("cspn++", _SUPERVISED | {"loss.depth_norm": 2})


def adnn() -> RunConfig:
    return _preset("adnn", _SUPERVISED | {"loss.depth_norm": 2, "loss.depth_weight": 0.5})


def nn_cnn() -> RunConfig:
    return _preset("nn-cnn", _SUPERVISED | {"loss.depth_norm": 2})


def depth_coeff() -> RunConfig:
    """It learns from its cross-entropy alone."""
    return _preset("depth-coeff", _SUPERVISED | {"loss.depth_weight": 0, "optimizer.learning_rate": 5e-5})


def deeplidar() -> RunConfig:
    return _preset("deeplidar", _SUPERVISED | {"loss.depth_norm": 2, "loss.depth_weight": 0.5})


def depth_normal() -> RunConfig:
    return _preset("depth-normal", _SUPERVISED | {"loss.depth_norm": 2})


def fusenet() -> RunConfig:
    return _preset("fusenet", _SUPERVISED | {"loss.depth_norm": 2})


def ip_basic_multiscale() -> RunConfig:
    return _preset("ip-basic", {"method.form": "multiscale", "method.blur": "bilateral"})


def _preset(method: str, changes: dict[str, Any]) -> RunConfig:
    return RunConfig.parsed({"method": {"name": method}}).changed(changes)


def _small_form(name: str) -> RunConfig:
    return named(name).changed(_SMALL_FORMS[name])


_PRESETS: dict[str, Callable[[], RunConfig]] = {
    "adnn": adnn,
    "cspn": cspn,
    "cspn++": cspn_plus,
    "ddp": ddp,
    "ddp-stereo": ddp_stereo,
    "deeplidar": deeplidar,
    "depth-coeff": depth_coeff,
    "depth-normal": depth_normal,
    "fusenet": fusenet,
    "kbnet": kbnet,
    "nn-cnn": nn_cnn,
    "scafffusion": scafffusion,
    "spn": spn,
    "voiced": voiced,
    "dcae": dcae,
    "dcae-paper": dcae_paper,
    "dcae-plus": dcae_plus,
    "dcae-plus-v1": dcae_plus_v1,
    "ip-basic-multiscale": ip_basic_multiscale,
    "ir": ir,
    "ir-supervised": ir_supervised,
    "nconv": nconv,
    "nlspn": nlspn,
    "nlspn-nyu": nlspn_nyu,
    "s2d": s2d,
    "s2d-self": s2d_self,
    "sparse-convs": sparse_convs,
}
_SMALL_FORMS: dict[str, dict[str, Any]] = {
    "cspn": _SMALL,
    "cspn++": _SMALL | {"method.narrowing": 8, "method.steps": 4},
    "ddp": _NARROW_FROZEN | {"method.stem": "filled"},
    "ddp-stereo": _NARROW_FROZEN | {"method.stem": "filled"},
    "deeplidar": _SMALL,
    "depth-coeff": _NARROW_FROZEN | {"method.shortcut": True},
    "depth-normal": _SMALL,
    "fusenet": _NARROW_FROZEN | {"method.blocks": 4},
    "ir": {"method.narrowing": 2},
    "ir-supervised": {"method.narrowing": 2},
    "kbnet": _NARROW_POSED,
    "nlspn": _SMALL,
    "nlspn-nyu": _SMALL,
    "s2d": _S2D_SMALL,
    # In a short run, the squared error on the points drowns the terms that teach what lies between.
    "s2d-self": _S2D_SMALL
    | {"loss.depth_norm": 1, "loss.photometric_weight": 0.4, "loss.smoothness_weight": 1.5},
    "scafffusion": _NARROW_POSED | {"optimizer.kernels": "muon", "optimizer.learning_rate": 0.004},
    "spn": _SMALL | {"method.steps": 8},
    "voiced": _NARROW_POSED,
}
_PRESETS |= {f"{name}-small": partial(_small_form, name) for name in _SMALL_FORMS}


def names() -> list[str]:
    return sorted({*_PRESETS, *METHODS})


def small_name(config: RunConfig) -> str | None:
    """The name of the small form of this preset, if it is a preset that has one."""
    having = (name for name in _PRESETS if f"{name}-small" in _PRESETS)
    return next((f"{name}-small" for name in having if named(name) == config), None)


def name_of(config: RunConfig) -> str:
    """The preset whose network, targets and losses it has, or else its method's name."""
    presets = {name: preset() for name, preset in _PRESETS.items()}
    recipe = config.method, config.data, config.loss
    same = (name for name, each in presets.items() if (each.method, each.data, each.loss) == recipe)
    return next(same, config.method.name)


def named(name: str) -> RunConfig:
    if name in _PRESETS:
        return _PRESETS[name]()
    if name not in METHODS:
        raise unknown("method", name, names())
    return _preset(name, {})
