"""How a study's overhead grows with its number of trials.

    python benchmarks/scale.py 100 1000

Each trial is one step of the smallest learned method on one small synthetic frame, in variants of 5 seeds.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dcae_storage.scenes import Streets, write_streets

SEEDS = 5
# The driver reports its own peak, since a parent sees only the largest among all its descendants.
SWEEP = """
import atexit, resource
from dcae_core import presets
from dcae_platform.study import Ablation

atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
variants = {f"v{n}": {"optimizer.learning_rate": (n + 1) / 10_000} for n in range(%d)}
Ablation("scale", presets.nconv(), variants).main()
"""


def timed(*command: object) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True)
    return time.perf_counter() - started, done.stdout


def measure(trials: int, data: Path, out: Path) -> str:
    (sweep := out.with_suffix(".py")).write_text(SWEEP % (trials // SEEDS))
    flags = ["--data", data, "--out", out, "--budget", "smoke", "--seeds", SEEDS, "--set", "budget.steps=1"]
    whole_s, printed = timed(sys.executable, sweep, *flags)
    ends_s = sorted(path.stat().st_mtime for path in out.glob("trials/*/model.safetensors"))
    dcae = Path(sys.executable).with_name("dcae")
    return (
        f"| {len(ends_s):,} | {whole_s:.0f} s | {whole_s / trials:.2f} s "
        f"| {(ends_s[-1] - ends_s[0]) / (trials - 1):.2f} s | {int(printed.split()[-1]) / 1024:,.0f} MB "
        f"| {timed(dcae, 'report', '--out', out)[0]:.1f} s | {timed(dcae, 'status', '--out', out)[0]:.1f} s |"
    )


def main(sizes: list[int]) -> None:
    print("| Trials | In all | For each | Between trials' ends | Driver's memory | Report | Status |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data")
        write_streets(data, Streets(train_drives=1, train_frames=2, val_drives=1, val_frames=1, shrink=4))
        for trials in sizes:
            print(measure(trials, data, Path(folder, f"out{trials}")), flush=True)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [100, 1000])
