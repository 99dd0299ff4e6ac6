"""Our speed against the plain recipe's, side by side in one run. It needs the project's git history.

python benchmarks/run.py --data KITTI [--only ROW] [--json] [--device cuda]
"""

import argparse
import json
import os
import sys
from pathlib import Path

import studies

TARGETS = {"study": 5, "study_tune": 1.5, "first_model": 3, "trial_overhead": 25, "to_accuracy": 4}
TARGETS |= {"propagation": 3, "train_dcae": 1, "train_s2d": 1, "train_nlspn": 1}
TARGETS |= {"infer_dcae": 1, "infer_s2d": 2, "infer_nlspn": 2, "load": 20, "score": 3}
_GPU_STEP_TARGET = 3


def main() -> None:
    # Not at the top, since the plain side's process imports this file before it turns to the release.
    import accuracy
    import steps
    from dcae_core import hardware
    from dcae_storage.scenes import built_in

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", default=os.environ.get("DCAE_DATA"), help="Default: synthetic streets.")
    parser.add_argument("--only", action="append", choices=TARGETS, metavar="ROW", help=", ".join(TARGETS))
    parser.add_argument("--json", action="store_true", help="Print an object of row name to ratio.")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="For the rows without Ray.")
    parser.add_argument(
        "--budget", choices=["quick", "paper"], default="quick", help="Sizes train_* and load."
    )
    given = parser.parse_args()
    data, ratios = Path(given.data or built_in()).resolve(), {}
    table = sys.stderr if given.json else sys.stdout
    hardware.tune_process(1)
    print(f"On {hardware.describe(hardware.device(gpu=given.device == 'cuda'))}, with {data}\n", file=table)
    print("| Row | Plain | Ours | Ratio | Target | |\n|---|---|---|---|---|---|", file=table)
    for row in given.only or TARGETS:
        if hasattr(studies, row):
            plain_s, ours_s, remark = getattr(studies, row)(data)
        elif row == "to_accuracy":
            plain_s, ours_s, remark = accuracy.compare(data, given.device)
        else:
            plain_s, ours_s, remark = steps.compare(steps.Case(row, data, given.device, given.budget))
        ratios[row] = plain_s / ours_s
        target = _GPU_STEP_TARGET if given.device == "cuda" and row.startswith("train") else TARGETS[row]
        times = " | ".join(f"{s:.3g} s" if s >= 1 else f"{1000 * s:.3g} ms" for s in (plain_s, ours_s))
        print(f"| `{row}` | {times} | {ratios[row]:.1f}x | {target}x | {remark} |", file=table, flush=True)
    if given.json:
        print(json.dumps(ratios))


if __name__ == "__main__":
    main()
