"""Named starting points. A registered method without a preset is named by its registry entry."""

from collections.abc import Callable

from dcae_core.config import RunConfig
from dcae_core.errors import unknown
from dcae_core.methods import METHODS
from dcae_core.methods.autoencoder import AutoEncoderConfig
from dcae_core.methods.ip_basic import IpBasicConfig


def dcae_paper() -> RunConfig:
    """As published: raw input, L1 on the input points, and a one-channel latent guided by grey in 0-255."""
    return RunConfig(method=AutoEncoderConfig())


def dcae() -> RunConfig:
    """What we recommend. It is label-free too.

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


def ip_basic_multiscale() -> RunConfig:
    return RunConfig(method=IpBasicConfig(form="multiscale", blur="bilateral"))


_PRESETS: dict[str, Callable[[], RunConfig]] = {
    "dcae": dcae,
    "dcae-paper": dcae_paper,
    "ip-basic-multiscale": ip_basic_multiscale,
}


def names() -> list[str]:
    return sorted({*_PRESETS, *METHODS})


def named(name: str) -> RunConfig:
    if name in _PRESETS:
        return _PRESETS[name]()
    if name not in METHODS:
        raise unknown("method", name, names())
    return RunConfig.parsed({"method": {"name": name}})
