"""ONNX, in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from dcae_core import methods, presets
from dcae_core.batch import Prediction
from dcae_core.checkpoint import Checkpoint
from dcae_core.errors import UsageError
from dcae_core.methods.base import predict
from dcae_core.trainer import Trainer
from dcae_core.workers import Workers
from dcae_platform.inference.export import to_onnx
from support import CPU, NETWORKS, batch_for, small

# grid-blend is the network of dcae-plus, with other first weights.
LEARNED = [(name, {}) for name in NETWORKS if presets.named(name).method.learned and name != "grid-blend"]
LEARNED += [
    ("dcae-paper", {"method.latent.stride": 16, "method.latent.content": "image"}),
    ("s2d", {"method.input": "rgb", "method.down_sample": True}),
    ("nlspn", {"method.affinity": "colour", "method.confidence": "blend"}),
]


@pytest.mark.parametrize(("name", "changes"), LEARNED)
def test_the_graph_matches_pytorch_at_other_sizes(name, changes):
    config = small(name).changed(changes | {"loss.photometric_weight": 0})
    trainer = Trainer(config, None, None, Workers(CPU))
    trainer.take_step(batch_for(config, 32, 32))  # Some layers start at 0, and would hide what follows them.
    checkpoint = Checkpoint(config, trainer.method.state_dict(), {}, {})
    # The mask of unknown pixels is the same for every network, and a fifth of a graph.
    content, largest_m = to_onnx(checkpoint, dense=not changes)
    assert largest_m < 1e-3 and {node.domain for node in onnx.load_from_string(content).graph.node} == {""}
    session = onnxruntime.InferenceSession(content)
    names = [each.name for each in session.get_inputs()]
    assert ("image" in names) == bool(config.method.inference_image)
    batch = batch_for(config, 37, 53)  # Smaller than the sizes that the export checks
    inputs = {name: getattr(batch, name)[:1] for name in ("sparse_m", "image", "intrinsics")}
    with torch.no_grad():
        expected_m = predict(checkpoint.method(), *inputs.values())
    [depth_m] = session.run(["depth_m"], {name: inputs[name].numpy() for name in names})
    assert np.abs(depth_m - expected_m.depth_m.numpy()).max() < 1e-3


def test_a_graph_that_holds_for_one_size_only_is_refused(monkeypatch):
    config = presets.nconv()
    method = methods.build(config.method)
    monkeypatch.setattr(type(method), "forward", lambda _, x, image: Prediction(x + int(x.shape[2])))
    with pytest.raises(UsageError, match="differs from PyTorch"):
        to_onnx(Checkpoint(config, method.state_dict(), {}, {}))
