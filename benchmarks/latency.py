"""A model's time for one frame on one core, against IP-Basic's, and its memory for a 4K frame.

python benchmarks/latency.py FRAME.png [--model dcae-plus]
"""

import argparse
import resource
import statistics
import time
from collections.abc import Callable

import numpy as np
import onnxruntime

from dcae_core import hardware
from dcae_platform.inference.export import to_onnx
from dcae_platform.model import load, read_checkpoint, read_frame

_ROUNDS, _4K = 30, (2160, 3840)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("frame")
    parser.add_argument("--model", default="dcae-plus")
    given = parser.parse_args()
    hardware.tune_process(1)
    model, classical, sparse_m = load(given.model), load("ip-basic"), read_frame(given.frame).sparse_m

    # As dense as the frame, which takes more than a real sensor's few points would.
    model(
        np.tile(sparse_m[len(sparse_m) // 2 :], (_4K[0] // (len(sparse_m) // 2) + 1, 1))[: _4K[0]].take(
            range(_4K[1]), 1, mode="wrap"
        )
    )
    print(f"A 4K frame: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB for the process")

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(to_onnx(read_checkpoint(given.model, None))[0], options)
    ways: dict[str, Callable[[], object]] = {
        "IP-Basic, dense": lambda: classical(sparse_m, dense=True),
        "Python": lambda: model(sparse_m),
        "ONNX Runtime": lambda: session.run(None, {"sparse_m": sparse_m[None, None]}),
    }
    rounds = [[_seconds(work) for work in ways.values()] for _ in range(_ROUNDS)]
    times_s = [statistics.median(each) for each in zip(*rounds, strict=True)]
    for name, seconds in zip(ways, times_s, strict=True):
        print(f"{name}: {1000 * seconds:.1f} ms, {seconds / times_s[0]:.1f} times IP-Basic's")


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
