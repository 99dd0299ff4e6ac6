"""The stock study as a careful user would write it: plain Tune functions in reused actors, without Ray Train.

It runs on the release's code, and takes the arguments of its benchmarks/stock_study.py.
"""

import importlib
import json
import sys
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from ray import tune


def trial(given: dict[str, Any], data: object, out: Path) -> None:
    stock = importlib.import_module("stock_study")
    with mock.patch.object(stock, "train", mock.Mock(report=_report, Checkpoint=tune.Checkpoint)):
        stock.train_loop(given | {"data": data})


def _report(values: dict[str, float], checkpoint: Any = None) -> None:
    tune.report(values, checkpoint=checkpoint)


def main() -> None:
    stock, with_resources = importlib.import_module("stock_study"), tune.with_resources
    with (
        mock.patch.object(stock, "trial", trial),
        mock.patch.object(tune, "with_resources", lambda work, _: with_resources(work, {"cpu": 1})),
        mock.patch.object(tune, "TuneConfig", partial(tune.TuneConfig, reuse_actors=True)),
    ):
        stock.main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), json.loads(sys.argv[4]))


if __name__ == "__main__":
    main()
