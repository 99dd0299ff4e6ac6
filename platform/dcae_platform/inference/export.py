"""A model as ONNX, with standard operators and a free height and width."""

import io
import json
import warnings
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dcae_core.checkpoint import Checkpoint
from dcae_core.errors import UsageError
from dcae_core.evidence import only_known
from dcae_core.methods.base import Method, predict

_OPSET = 19
TRACED_SIZE, CHECKED_SIZES = (70, 102), ((96, 320), (75, 131))
_WRONG_M, _WRONG_SHARE = 0.01, 0.001
_average = F.avg_pool2d


class _Graph(nn.Module):
    def __init__(self, method: Method, dense: bool) -> None:
        super().__init__()
        self._masks = method.config.reads_points and not dense
        self.method, self._names = method, list(_example(method, TRACED_SIZE))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self._names, inputs, strict=True))
        sparse_m = given["sparse_m"]
        sparse_m = torch.where((sparse_m > 0) & (sparse_m < torch.inf), sparse_m, 0.0)  # NaN fails both.
        prediction = predict(self.method, sparse_m, given.get("image"), given.get("intrinsics"))
        prediction = only_known(prediction, sparse_m) if self._masks else prediction
        return (
            (prediction.depth_m,)
            if prediction.confidence is None
            else (prediction.depth_m, prediction.confidence)
        )


def to_onnx(checkpoint: Checkpoint, *, dense: bool = False) -> tuple[bytes, float]:
    """The file, and its largest difference from PyTorch, in metres, at two other sizes than was traced."""
    try:
        import onnx
        import onnxruntime
    except ImportError as error:
        raise UsageError(
            "Export needs onnx and onnxruntime. In dcae's folder: pip install '.[onnx]'"
        ) from error
    graph, content = _Graph(checkpoint.method(), dense).eval(), io.BytesIO()
    example = _example(graph.method, TRACED_SIZE)
    outputs = ["depth_m", "confidence"][: len(graph(*example.values()))]
    # Tracing leaves every size symbolic. torch.export would fix those that reach 1 in a pyramid.
    with warnings.catch_warnings(action="ignore"), mock.patch.object(F, "avg_pool2d", _pooled):
        try:
            torch.onnx.export(
                graph,
                tuple(example.values()),
                content,  # type: ignore[arg-type]
                input_names=list(example),
                output_names=outputs,
                dynamic_axes={
                    name: {2: "height", 3: "width"} for name in (*example, *outputs) if name != "intrinsics"
                },
                opset_version=_OPSET,
                dynamo=False,
            )
        except RuntimeError as error:  # The exporter's own errors, and the tracer's
            reason = str(error).partition("\n")[0]
            raise UsageError(f"This method cannot be written as ONNX: {reason}") from error
    model = onnx.load_from_string(content.getvalue())
    onnx.helper.set_model_props(model, {"dcae": json.dumps(checkpoint.config.method.model_dump(mode="json"))})
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    read = {each.name for each in session.get_inputs()}
    largest_m = 0.0
    for size in CHECKED_SIZES:
        inputs = _example(graph.method, size)
        with torch.no_grad():
            expected = torch.stack(graph(*inputs.values())).numpy()
        try:
            found = session.run(None, {name: inputs[name].numpy() for name in read})
            errors = np.abs(np.reshape(found, expected.shape) - expected)
        except Exception as error:  # ONNX Runtime's have no common base.
            raise UsageError(_SIZE_BOUND) from error
        if not np.mean(errors <= _WRONG_M) >= 1 - _WRONG_SHARE:
            raise UsageError(_SIZE_BOUND)
        largest_m = max(largest_m, float(errors[0].max()))
    return model.SerializeToString(), largest_m


_SIZE_BOUND = (
    "The ONNX graph differs from PyTorch on other inputs, so it is not written. A forward pass must not "
    "branch or loop on its input's size or values."
)


def _pooled(
    maps: Tensor, size: Any, stride: Any = None, padding: Any = 0, *, ceil_mode: bool = False, **options: Any
) -> Tensor:
    """ONNX has no pooling that sums."""
    if not options.get("divisor_override"):
        return _average(maps, size, stride, padding, ceil_mode, **options)
    height, width = (size, size) if isinstance(size, int) else size
    maps = F.pad(maps, (0, width - 1, 0, height - 1)) if ceil_mode else maps
    return _average(maps, size, stride, padding) * (height * width / options["divisor_override"])


def _example(method: Method, size: tuple[int, int]) -> dict[str, Tensor]:
    """A road with an obstacle on it, under an empty sky."""
    generator, (height, width) = torch.Generator().manual_seed(0), size
    depth_m = torch.linspace(50, 5, height)[:, None].repeat(1, 1, 1, width)
    depth_m[..., height // 3 :, width // 3 : width // 2].clamp_max_(12)
    inputs = {"sparse_m": depth_m * (torch.rand(depth_m.shape, generator=generator) < 0.06)}
    inputs["sparse_m"][..., : height // 4, :] = 0
    if kind := method.config.inference_image:
        shape = (1, 1 if kind == "grey" else 3, *size)
        inputs["image"] = (4 * depth_m + 40 * torch.rand(shape, generator=generator)).byte()
    if method.config.needs_intrinsics:
        inputs["intrinsics"] = torch.tensor([[0.6 * width, 0.6 * width, width / 2, height / 4]])
    return inputs
