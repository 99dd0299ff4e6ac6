"""The Depth Completion Auto-Encoder: two U-Nets of one shape, joined only by a latent map.

A reconstruction: the paper gives the model's size and its losses, but not its layers.
"""

from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional as F

from dcae_core.batch import Batch, Prediction
from dcae_core.layers import stems
from dcae_core.layers.guidance import Guidance, GuidanceConfig
from dcae_core.layers.unet import UNet, UNetMaps, enlarged
from dcae_core.methods.base import ImageKind, Method, MethodConfig
from dcae_core.methods.fill import FillConfig
from dcae_core.settings import Settings

# Channels at each stride, in units of `width`. At 32 they make the paper's 2.29M parameters.
_CHANNELS = {1: 0.25, 2: 0.5, 4: 1, 8: 2, 16: 4, 32: 6.5}
# On a fill, the networks only correct. Damped, their noise stays below the fill's own error.
_CORRECTION = 0.02


class LatentConfig(Settings):
    channels: int = Field(1, ge=1, le=64)
    stride: Literal[1, 2, 4, 8, 16] = 1  # Its resolution is the input's over this.


class AutoEncoderConfig(MethodConfig):
    name: Literal["autoencoder"] = "autoencoder"
    stem: Literal["raw", "filled"] = "raw"
    width: int = Field(32, ge=4, le=256)
    # Of the U-Nets' finest level. The finer it is, the freer they are to fit measured pixels alone.
    stride: Literal[1, 2, 4] = 4
    latent: LatentConfig = LatentConfig()
    guidance: GuidanceConfig = GuidanceConfig()

    @model_validator(mode="after")
    def _latent_holds_the_image(self) -> Self:
        needed = self.guidance.channels(self.latent.channels)
        if self.guidance.weight and self.guidance.position == "latent" and self.latent.channels < needed:
            raise ValueError(f"guiding the latent with RGB needs method.latent.channels of {needed} or more")
        return self

    @property
    def training_image(self) -> ImageKind | None:
        if not self.guidance.weight:
            return None
        return "rgb" if self.guidance.source == "rgb" else "grey"

    @property
    def baselines(self) -> dict[str, MethodConfig]:
        return {"fill": FillConfig()} if self.stem == "filled" else {}


class AutoEncoder(Method):
    """depth = decode(encode(sparse depth)). The image reaches only the guidance loss.

    With the filled stem, each U-Net has a shortcut of its own, through the latent's last channel. The
    encoder writes the fill there, moved toward the alternative fills by weights that it predicts.
    """

    Config = AutoEncoderConfig
    config: AutoEncoderConfig

    def __init__(self, config: AutoEncoderConfig) -> None:
        super().__init__(config)
        widths = [
            round(config.width * share) for stride, share in _CHANNELS.items() if stride >= config.stride
        ]
        channels = config.latent.channels
        if config.stem == "raw":
            self.encoder = UNet(stems.RAW_FEATURES, channels, widths)
        else:
            self.encoder = UNet(stems.FILLED_FEATURES, channels + stems.ALTERNATIVES, widths)
        self.decoder = UNet(channels, 1, widths)
        # Made last, so that variants which differ in guidance start from the same U-Nets.
        guided_channels = widths[0] if config.guidance.position == "output" else widths[-1]
        self.guidance = (
            Guidance(config.guidance, guided_channels, channels) if config.guidance.weight else None
        )

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        latent, encoder = self.encode(sparse_m)
        depth_m, decoder = self.decode(latent, sparse_m.shape[2:])
        taps = {
            "encoder": encoder.deepest,
            "latent": latent,
            "decoder": decoder.deepest,
            "output": decoder.last,
        }
        return Prediction(depth_m, latent, taps[self.config.guidance.position])

    def encode(self, sparse_m: Tensor) -> tuple[Tensor, UNetMaps]:
        stride, channels = self.config.stride, self.config.latent.channels
        stem = (stems.raw_stem if self.config.stem == "raw" else stems.filled_stem)(sparse_m)
        maps = self.encoder(F.max_pool2d(stem.features, stride, ceil_mode=True))
        latent = enlarged(maps.output.contiguous(), stride, sparse_m.shape[2:])
        if stem.fill is not None and stem.alternatives is not None:
            free, correction, weights = latent.split([channels - 1, 1, stems.ALTERNATIVES], dim=1)
            shift = (weights * stem.alternatives).sum(1, keepdim=True)
            if not self.training:
                # Beyond the fills, it invents obstacles around large holes. Training needs the gradient.
                low, high = stem.alternatives.aminmax(dim=1, keepdim=True)
                shift = shift.clamp(low.clamp_max(0), high.clamp_min(0))
            latent = torch.cat([free, stem.fill + shift + _CORRECTION * correction], dim=1)
        return _averaged(latent, self.config.latent.stride), maps

    def decode(self, latent: Tensor, size: torch.Size) -> tuple[Tensor, UNetMaps]:
        latent = enlarged(latent, self.config.latent.stride, size)
        maps = self.decoder(_averaged(latent, self.config.stride))
        code = enlarged(maps.output.contiguous(), self.config.stride, size)
        if self.config.stem == "filled":
            code = latent[:, -1:] + _CORRECTION * code
        return stems.to_depth_m(code), maps

    def extra_losses(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        return {} if self.guidance is None else {"guidance": self.guidance(prediction.guided, batch.image)}


def _averaged(maps: Tensor, stride: int) -> Tensor:
    return F.avg_pool2d(maps, stride, ceil_mode=True) if stride > 1 else maps
