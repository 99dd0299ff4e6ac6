"""From the authors' checkpoints of Sparse-to-Dense, NLSPN and NConv to ours."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dcae_core import methods, pickles, presets
from dcae_core.checkpoint import Checkpoint
from dcae_core.config import RunConfig
from dcae_core.errors import UsageError
from dcae_core.methods.nconv import SOFTPLUS_BETA

Weights = dict[str, Tensor]

_RESNET = {f"conv{level + 1}": f"body.stages.layer{level}" for level in range(1, 5)} | {
    "conv6": "body.bottom.0"
}
_S2D = _RESNET | {f"convt{5 - at}": f"body.up.{at}" for at in range(4)}
_S2D |= {"conv1_d": "depth_stem", "conv1_img": "image_stem", "convt1": "last", "convtf.0": "head"}
_S2D_SUPERVISION: dict[str, tuple[str, dict[str, Any]]] = {
    "dense": ("s2d", {}),
    "sparse": ("s2d", {"data.target": "points"}),
    "photo": ("s2d-self", {"data.target": "none"}),
    "sparse+photo": ("s2d-self", {}),
    "dense+photo": ("s2d-self", {"data.target": "truth"}),
}
_HEADS = {"id": "depth", "gd": "guidance", "cf": "confidence"}
_NLSPN = _RESNET | {f"dec{5 - at}": f"body.up.{at}" for at in range(4)}
_NLSPN |= {f"{theirs}_dec0.0": f"heads.{ours}" for theirs, ours in _HEADS.items()}
_NLSPN |= {"conv1_rgb.0": "image_stem", "conv1_dep.0": "depth_stem", "prop_layer.conv_offset_aff": "steering"}
_NORMALISATIONS = {"AS": "abs-sum", "ASS": "abs-sum-star", "TC": "tanh-c", "TGASS": "tanh-gamma"}
_NCONV = {"nconv1": "first", "nconv2": "second", "nconv3": "third", "nconv7": "last"}
_NCONV |= {f"nconv{4 + at}": f"fusions.{at}" for at in range(3)}


def convert(path: Path, changes: Mapping[str, Any], *, legacy: bool) -> Checkpoint:
    """`legacy` is NLSPN's flag of that name. `changes` correct what the file does not record rightly."""
    weights, arguments = _content(path)
    try:
        if "prop_layer.conv_offset_aff.weight" in weights:
            source, (config, ours) = "NLSPN", _nlspn(weights, arguments, legacy)
        elif legacy:
            raise UsageError(f"--legacy is for NLSPN's checkpoints, and {path} is not one. Leave it out.")
        elif "convtf.0.weight" in weights:
            source, (config, ours) = "Sparse-to-Dense", _sparse_to_dense(weights, arguments)
        elif "nconv7.weight" in weights:
            source, (config, ours) = "NConv", _nconv(weights)
        else:
            raise UsageError(f"{path} is not a checkpoint of Sparse-to-Dense, NLSPN or the unguided NConv.")
        method = methods.build((config := config.changed(changes)).method)
        method.load_state_dict(ours)
    except (KeyError, RuntimeError) as error:
        raise UsageError(f"The layers in {path} are not those of the authors' released network.") from error
    return Checkpoint(config, method.state_dict(), {"imported": source}, {})


def _content(path: Path) -> tuple[Weights, dict[str, Any]]:
    """The network's tensors, and the command-line arguments of its training."""
    try:
        content = pickles.read(path)
    except pickles.FAULTS as error:
        raise UsageError(
            f"{path} is not a whole PyTorch checkpoint of tensors and settings, and none of it was run. "
            "Download it again."
        ) from error
    content = content if isinstance(content, dict) else {}
    state = next((content[key] for key in ("net", "model") if isinstance(content.get(key), dict)), content)
    weights = {
        name.removeprefix("module."): value
        for name, value in state.items()
        if isinstance(name, str) and isinstance(value, Tensor)
    }
    return weights, getattr(content.get("args"), "state", {})


def _sparse_to_dense(weights: Weights, arguments: Mapping[str, Any]) -> tuple[RunConfig, Weights]:
    image = (
        {1: "g", 3: "rgb"}[weights["conv1_img.0.weight"].shape[1]] if "conv1_img.0.weight" in weights else ""
    )
    preset, changes = _S2D_SUPERVISION[arguments.get("train_mode", "dense")]
    shape = {
        "method.input": image + ("d" if "conv1_d.0.weight" in weights else ""),
        "method.resnet": _depth(weights),
    }
    return presets.named(preset).changed(changes | shape), _renamed(weights, _S2D)


def _nlspn(weights: Weights, arguments: Mapping[str, Any], legacy: bool) -> tuple[RunConfig, Weights]:
    legacy = legacy or arguments.get("legacy") is True
    heads = [head for head in _HEADS if f"{head}_dec0.0.weight" in weights]
    normalisation = _NORMALISATIONS[arguments.get("affinity", "TGASS")]
    settings = {
        "method.resnet": _depth(weights),
        "method.steps": arguments.get("prop_time", 18),
        "method.normalisation": normalisation,
        "method.confidence": "continuous" if "cf" in heads else "none",
        "method.keep_points": legacy or bool(arguments.get("preserve_input")),
        "method.sampling": "legacy" if legacy else "released",
    }
    ours = _renamed(
        {
            name: value
            for name, value in weights.items()
            if name.startswith(tuple(f"{key}." for key in _NLSPN))
        },
        _NLSPN,
    )
    # The heads' hidden layers are one wider layer here.
    for part in (name.removeprefix("id_dec1.") for name in weights if name.startswith("id_dec1.")):
        values = [weights[f"{head}_dec1.{part}"] for head in heads]
        ours[f"hidden.{part}"] = torch.cat(values) if values[0].ndim else values[0]
    if normalisation == "tanh-gamma":
        ours["gamma"] = weights["prop_layer.aff_scale_const"].reshape(())
    return presets.nlspn().changed(settings), ours


def _nconv(weights: Weights) -> tuple[RunConfig, Weights]:
    ours = _renamed(weights, _NCONV)
    ours["fusions.2.weight"] = ours["fusions.2.weight"].roll(
        2, dims=1
    )  # Theirs takes the coarse scale first.
    for name, value in ours.items():
        if name.endswith("bias"):
            ours[name] = value[:, None, None]
        else:  # They store the positive weights, and we store what the softplus makes those from.
            scaled = SOFTPLUS_BETA * value.double().clamp_min(1e-20)
            ours[name] = ((scaled + (-(-scaled).expm1()).log()) / SOFTPLUS_BETA).float()
    return presets.nconv(), ours


def _depth(weights: Weights) -> int:
    return 34 if "conv2.2.conv1.weight" in weights else 18


def _renamed(weights: Weights, prefixes: Mapping[str, str]) -> Weights:
    def ours(name: str) -> str:
        prefix = next((prefix for prefix in prefixes if name.startswith(f"{prefix}.")), None)
        return prefixes[prefix] + name.removeprefix(prefix) if prefix else name

    return {ours(name): value for name, value in weights.items()}
