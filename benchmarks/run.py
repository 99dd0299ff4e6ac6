"""Our speed against the plain recipe's, side by side in one run.

python benchmarks/run.py --data KITTI [--only ROW] [--json] [--device cuda --budget paper]
"""

import argparse
import json
import os
import sys
from pathlib import Path

import steps
import studies
from dcae_core import hardware
from dcae_storage.scenes import built_in

TARGETS = {"study": 5, "trial_overhead": 25, "train_dcae": 3, "train_s2d": 3, "train_nlspn": 3}
TARGETS |= {"infer_dcae": 4, "load": 20, "score": 3}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", default=os.environ.get("DCAE_DATA"), help="Default: synthetic streets.")
    parser.add_argument("--only", action="append", choices=TARGETS, metavar="ROW", help=", ".join(TARGETS))
    parser.add_argument("--json", action="store_true", help="Print an object of row name to ratio.")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="For train_* and infer_*.")
    parser.add_argument(
        "--budget", choices=["quick", "paper"], default="quick", help="Sizes train_* and load."
    )
    parser.add_argument("--share", type=int, metavar="SEEDS", help="Only time a study's share in training.")
    given = parser.parse_args()
    data, ratios = Path(given.data or built_in()).resolve(), {}
    if given.share:
        print(
            f"{studies.training_share(data, given.share):.0%} of the study's time goes into training steps."
        )
        return
    table = sys.stderr if given.json else sys.stdout
    hardware.tune_process(1)
    print(f"On {hardware.describe(hardware.device(gpu=given.device == 'cuda'))}, with {data}\n", file=table)
    print("| Row | Plain | Ours | Ratio | Target | |\n|---|---|---|---|---|---|", file=table)
    for row in given.only or TARGETS:
        if row in ("study", "trial_overhead"):
            plain_s, ours_s, remark = getattr(studies, row)(data)
        else:
            plain_s, ours_s, remark = steps.compare(row, data, given.device, given.budget)
        ratios[row] = plain_s / ours_s
        times = " | ".join(f"{s:.3g} s" if s >= 1 else f"{1000 * s:.3g} ms" for s in (plain_s, ours_s))
        print(
            f"| `{row}` | {times} | {ratios[row]:.1f}x | {TARGETS[row]}x | {remark} |", file=table, flush=True
        )
    if given.json:
        print(json.dumps(ratios))


if __name__ == "__main__":
    main()
