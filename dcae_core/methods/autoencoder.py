"""The Depth Completion Auto-Encoder: two U-Nets of one shape, joined only by a latent map.

A reconstruction: the paper gives the model's size and its losses, but not its layers.
"""

from collections.abc import Mapping
from typing import ClassVar, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional as F

from dcae_core.batch import Batch, Prediction
from dcae_core.evaluation import EvaluationConfig
from dcae_core.layers import stems
from dcae_core.layers.guidance import (
    CONSTANT_BELOW,
    MAPPING_CONTRAST,
    RESEMBLANCE,
    TYPICAL_GREY,
    UNLIKE_BELOW,
    Guidance,
    GuidanceConfig,
)
from dcae_core.layers.unet import UNet, UNetMaps, upsample
from dcae_core.methods.base import ImageKind, Method, MethodConfig
from dcae_core.methods.fill import FillConfig
from dcae_core.settings import Settings

# Channels at each stride, in units of `width`. At 32 they make the paper's 2.29M parameters, within 1%.
_CHANNELS = {1: 0.25, 2: 0.5, 4: 1, 8: 2, 16: 4, 32: 6.5}
# On a fill, the networks only correct. Damped, their noise stays below the fill's own error.
_CORRECTION = 0.02
_GREY_SPREAD = 64.0


class LatentConfig(Settings):
    channels: int = Field(1, ge=1, le=64)
    """The latent's channels."""
    stride: Literal[1, 2, 4, 8, 16] = 1
    """The input's resolution over the latent's."""
    content: Literal["encoder", "image", "guidance_target"] = "encoder"
    """What the decoder gets in the guided channels. Both kinds of image are then needed at inference."""


class LatentEvaluation(EvaluationConfig):
    latent: Literal["own", "image"] = "own"
    """`image` scores the trained decoder on the image, in place of the guided channels."""


class AutoEncoderConfig(MethodConfig):
    name: Literal["autoencoder"] = "autoencoder"
    reconstruction: ClassVar[bool] = True
    Evaluation: ClassVar[type[EvaluationConfig]] = LatentEvaluation
    stem: Literal["raw", "filled"] = "raw"
    """Whether the encoder reads the raw points, or dense interpolations of them."""
    width: int = Field(32, ge=4, le=256)
    """The channels at 1/4 resolution. The other levels scale with it."""
    stride: Literal[1, 2, 4] = 4
    """The stride of the U-Nets' finest level. The finer, the freer they are to fit measured pixels alone."""
    biases: bool = True
    """Whether the U-Nets have any. Without them, pixels far from every point get the typical depth."""
    typical_depth_m: float = Field(stems.TYPICAL_M, gt=0)
    """The centre of the network's log scale. It tells apart depths from 1/160 to 16 times this."""
    latent: LatentConfig = LatentConfig()
    guidance: GuidanceConfig = GuidanceConfig()

    @model_validator(mode="after")
    def _latent_holds_the_image(self) -> Self:
        needed = self.guidance.channels(self.latent.channels)
        in_latent = self.inference_image or (self.guidance.weight and self.guidance.position == "latent")
        if in_latent and self.latent.channels < needed:
            raise ValueError(f"RGB in the latent needs method.latent.channels of {needed} or more")
        if self.inference_image and self.guidance.source == "cnn":
            raise ValueError("only a method.guidance.source of grey or rgb can replace the latent")
        return self

    @property
    def _image(self) -> ImageKind:
        return "rgb" if self.guidance.source == "rgb" else "grey"

    @property
    def inference_image(self) -> ImageKind | None:
        return None if self.latent.content == "encoder" else self._image

    @property
    def training_image(self) -> ImageKind | None:
        return self._image if self.guidance.weight else self.inference_image

    @property
    def idle_settings(self) -> dict[str, str]:
        if self.inference_image:
            keys, reason = ["weight", "norm", "position"], "the image itself is the latent"
            keys += ["gain"] * (self.latent.content == "image")
        else:
            keys, reason = ["source", "norm", "position", "gain"], "method.guidance.weight is 0"
        return {f"guidance.{key}": reason for key in keys if self.inference_image or not self.guidance.weight}

    def untrained(self) -> AutoEncoderConfig:
        return self.changed({"guidance.weight": 0})

    def scored_with(self, evaluation: EvaluationConfig) -> AutoEncoderConfig:
        replaced = isinstance(evaluation, LatentEvaluation) and evaluation.latent == "image"
        return (
            self.changed({"latent.content": "guidance_target"})
            if replaced and not self.inference_image
            else self
        )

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
        self._stem, inputs = stems.BY_NAME[config.stem]
        outputs = channels if config.stem == "raw" else channels + stems.ALTERNATIVES
        self.encoder = UNet(inputs, outputs, widths, biases=config.biases)
        self.decoder = UNet(channels, 1, widths, biases=config.biases)
        # Made last, so that variants which differ in guidance start from the same U-Nets.
        guided_channels = widths[0] if config.guidance.position == "output" else widths[-1]
        guided = config.guidance.weight and not config.inference_image
        self.guidance = Guidance(config.guidance, guided_channels, channels) if guided else None
        if config.inference_image and config.guidance.channels(channels) == channels:
            del self.encoder  # The image takes the whole latent.

    def forward(self, sparse_m: Tensor, image: Tensor | None = None) -> Prediction:
        if image is not None and self.config.inference_image:
            latent = self._latent_from(image, sparse_m)
            return Prediction(self.decode(latent, sparse_m.shape[2:])[0], maps={"latent": latent})
        latent, encoder = self.encode(sparse_m)
        depth_m, decoder = self.decode(latent, sparse_m.shape[2:], sparse_m)
        taps = {
            "encoder": encoder.deepest,
            "latent": latent,
            "decoder": decoder.deepest,
            "output": decoder.last,
        }
        return Prediction(depth_m, maps={"latent": latent, "_guided": taps[self.config.guidance.position]})

    def encode(self, sparse_m: Tensor) -> tuple[Tensor, UNetMaps]:
        stride, channels = self.config.stride, self.config.latent.channels
        sparse_m = sparse_m * (stems.TYPICAL_M / self.config.typical_depth_m)
        stem = self._stem(sparse_m)
        maps = self.encoder(F.max_pool2d(stem.features, stride, ceil_mode=True))
        latent = upsample(maps.output.contiguous(), stride, sparse_m.shape[2:])
        if stem.fill is not None and stem.alternatives is not None:
            free, correction, weights = latent.split([channels - 1, 1, stems.ALTERNATIVES], dim=1)
            shift = (weights * stem.alternatives).sum(1, keepdim=True)
            if not self.training:
                # Beyond the fills, it invents obstacles around large holes. Training needs the gradient.
                low, high = stem.alternatives.amin(1, keepdim=True), stem.alternatives.amax(1, keepdim=True)
                shift = shift.clamp(low.clamp_max(0), high.clamp_min(0))
            latent = torch.cat([free, stem.fill + shift + _CORRECTION * correction], dim=1)
        return _averaged(latent, self.config.latent.stride), maps

    def decode(
        self, latent: Tensor, size: torch.Size, sparse_m: Tensor | None = None
    ) -> tuple[Tensor, UNetMaps]:
        """Depth comes from the latent alone. The input only widens the limits that it is kept within."""
        latent = upsample(latent, self.config.latent.stride, size)
        maps = self.decoder(_averaged(latent, self.config.stride))
        code = upsample(maps.output.contiguous(), self.config.stride, size)
        if self.config.stem == "filled":
            code = latent[:, -1:] + _CORRECTION * code
        unit = self.config.typical_depth_m / stems.TYPICAL_M
        return stems.to_depth_m(code, None if sparse_m is None else sparse_m / unit) * unit, maps

    def extra_losses(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        if self.guidance is None:
            return {}
        return {"guidance": self.guidance(prediction.maps["_guided"], batch.image)}

    def watched(self, prediction: Prediction, batch: Batch) -> dict[str, Tensor]:
        if self.guidance is None or batch.image is None:
            return {}
        return {RESEMBLANCE: self.guidance.resemblance(prediction.maps["_guided"], batch.image)}

    def diagnostics(self, batch: Batch) -> dict[str, float]:
        return {} if self.guidance is None or batch.image is None else self.guidance.diagnostics(batch.image)

    def flags(self, last: Mapping[str, float]) -> dict[str, bool]:
        limits = {
            "constant_mapping": (MAPPING_CONTRAST, CONSTANT_BELOW),
            "weak_guidance": (RESEMBLANCE, UNLIKE_BELOW),
        }
        return {flag: last[curve] < least for flag, (curve, least) in limits.items() if curve in last}

    def _latent_from(self, image: Tensor, sparse_m: Tensor) -> Tensor:
        trained_on_it = self.config.latent.content == "image"
        features = (
            (image.float() - TYPICAL_GREY) / _GREY_SPREAD
            if trained_on_it
            else self.config.guidance.as_features(image)
        )
        features = _averaged(features, self.config.latent.stride)
        if features.shape[1] == self.config.latent.channels:
            return features
        return torch.cat([features, self.encode(sparse_m)[0][:, features.shape[1] :]], dim=1)


def _averaged(maps: Tensor, stride: int) -> Tensor:
    return F.avg_pool2d(maps, stride, ceil_mode=True) if stride > 1 else maps
