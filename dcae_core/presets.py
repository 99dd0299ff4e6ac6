"""Named starting points. A registered method without a preset is named by its registry entry."""

from collections.abc import Callable
from typing import Any

from dcae_core.config import RunConfig
from dcae_core.errors import unknown
from dcae_core.methods import METHODS
from dcae_core.methods.autoencoder import AutoEncoderConfig

_SUPERVISED: dict[str, Any] = {"data.target": "truth"}
_NARROW: dict[str, Any] = {"method.narrowing": 4, "method.resnet": 18, "optimizer.freeze_norms_at": 0.3}
_S2D: dict[str, Any] = {"loss.depth_norm": 2, "data.colour_jitter": 0.1, "optimizer.learning_rate": 1e-5}
_S2D_FOR_CPU = _NARROW | {"optimizer.learning_rate": 1e-3}


def dcae_paper() -> RunConfig:
    """As published: raw input, L1 on the input points, and a one-channel latent guided by grey in 0-255."""
    return RunConfig(method=AutoEncoderConfig())


def dcae() -> RunConfig:
    """The auto-encoder at its best. It is label-free too, and needs no consecutive frames.

    A fill already satisfies the paper's loss, so this one must predict points that it was not shown. The
    latent has one channel for the image to guide and one for depth.
    """
    return dcae_paper().changed(
        {
            "method.stem": "filled",
            "method.latent.channels": 2,
            "method.guidance.weight": 0.001,
            "loss.depth_norm": 2,
            "data.hidden_share": 0.2,
            "data.drop_see_through": True,
        }
    )


def dcae_plus() -> RunConfig:
    """What we recommend where the frames come from drives. Images serve only to find the poses."""
    return _preset(
        "dcae-plus",
        {
            "data.sweeps": 6,
            "data.headroom": 32,
            "data.drop_see_through": True,
            "loss.depth_norm": "1+2",
            "optimizer.learning_rate": 0.003,
        },
    )


def s2d() -> RunConfig:
    """Sparse-to-Dense on ground truth. Its rate is for a million steps, and would not get far in 800."""
    return _preset("s2d", _SUPERVISED | _S2D, _S2D_FOR_CPU)


def s2d_self() -> RunConfig:
    """Self-supervised: the input points, a neighbouring frame's image, and smoothness.

    In a short run the squared error on the points drowns the two terms that teach what lies between them.
    """
    published = {"loss.photometric_weight": 0.1, "loss.smoothness_weight": 0.1}
    short = {"loss.depth_norm": 1, "loss.photometric_weight": 0.4, "loss.smoothness_weight": 1.5}
    return _preset("s2d", _S2D | published, _S2D_FOR_CPU | short)


def nlspn() -> RunConfig:
    changes = {"loss.depth_norm": "1+2", "data.rotation_deg": 5, "data.zoom": 1.5, "data.colour_jitter": 0.4}
    return _preset("nlspn", _SUPERVISED | changes, _NARROW)


def nlspn_nyu() -> RunConfig:
    return nlspn().changed({"data.drawn_points": 500})


def cspn() -> RunConfig:
    return _preset("cspn", _SUPERVISED | {"optimizer.weight_decay": 1e-4}, _NARROW)


def ir() -> RunConfig:
    """Label-free, as the auto-encoder paper retrained it to be its rival."""
    return _preset("ir", {"loss.depth_norm": 2}, {"method.narrowing": 2})


def ir_supervised() -> RunConfig:
    return ir().changed(_SUPERVISED)


def sparse_convs() -> RunConfig:
    return _preset("sparse-convs", _SUPERVISED | {"loss.depth_norm": 2})


def nconv() -> RunConfig:
    return _preset("nconv", _SUPERVISED | {"loss.depth_norm": "huber", "optimizer.learning_rate": 0.01})


def ip_basic_multiscale() -> RunConfig:
    return _preset("ip-basic", {"method.form": "multiscale", "method.blur": "bilateral"})


def _preset(method: str, changes: dict[str, Any], for_cpu: dict[str, Any] | None = None) -> RunConfig:
    config = RunConfig.parsed({"method": {"name": method}}).changed(changes)
    return config.model_copy(update={"for_cpu": tuple((for_cpu or {}).items())})


_PRESETS: dict[str, Callable[[], RunConfig]] = {
    "cspn": cspn,
    "dcae": dcae,
    "dcae-paper": dcae_paper,
    "dcae-plus": dcae_plus,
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


def names() -> list[str]:
    return sorted({*_PRESETS, *METHODS})


def named(name: str) -> RunConfig:
    if name in _PRESETS:
        return _PRESETS[name]()
    if name not in METHODS:
        raise unknown("method", name, names())
    return _preset(name, {})
