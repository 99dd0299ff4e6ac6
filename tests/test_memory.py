"""Taking less memory for the same step."""

import pytest
import torch

from dcae_core.trainer import Trainer, step_bytes
from dcae_core.workers import Workers
from dcae_platform.data.dataset import Data
from support import CPU, batch_of, small


@pytest.mark.parametrize("name", ["s2d", "nlspn"])
@pytest.mark.parametrize("saving", ["recompute", "offload"])
def test_a_leaner_step_gives_the_same_weights_and_statistics(name, saving):
    config = small(name).changed({"precision": "fp32"})
    batch, states = batch_of(colours=3 if config.training_image == "rgb" else 1), []
    for how in ("keep", saving):
        trainer = Trainer(config, None, None, Workers(CPU))
        trainer.saving = how
        trainer.take_step(batch)
        states.append(
            {key: value for key, value in trainer.method.state_dict().items() if "tracked" not in key}
        )
    torch.testing.assert_close(*states)


def test_recomputing_and_more_workers_take_less(streets):
    config = small("s2d").changed({"budget.batch_size": 64})
    frames = Data.open(streets).training(config, build_cache=False)
    kept, recomputed, halved = (
        step_bytes(config, frames, Workers(CPU, 0, count), how)
        for count, how in ((1, "keep"), (1, "recompute"), (2, "keep"))
    )
    assert recomputed < 0.7 * kept and halved < 0.55 * kept
