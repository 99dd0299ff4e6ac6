"""A rehearsal of full-size KITTI, from links to a few synthetic frames, on a head and two nodes.

    python tests/rehearsal.py FOLDER [STUDY...]

It prints the time and the disk that each study takes before its first step. FOLDER needs about 5 GB.
"""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from cluster import Cluster
from dcae_storage import codec
from dcae_storage.scenes.sensors import Camera, photograph, scan
from dcae_storage.scenes.street import build_street
from support import CHECKOUT, kill_tree, wait_for

# KITTI's five days of recording: the image size, and the share of the drives
DAYS = {
    "2011_09_26": ((375, 1242), 0.35),
    "2011_09_28": ((370, 1224), 0.5),
    "2011_09_29": ((374, 1238), 0.03),
    "2011_09_30": ((370, 1226), 0.08),
    "2011_10_03": ((376, 1241), 0.04),
}
TRAINING_FRAMES, DRIVES, SCORED_FRAMES, SOURCES = 85_898, 138, 1000, 12
FEW_STEPS = ["--budget", "paper", "--set", "budget.steps=4", "--set", "budget.batch_size=2"]
FEW_STEPS += ["--set", "budget.validations=4", "--set", "budget.curve_frames=1"]
FEW_STEPS += ["--set", "budget.validation_frames=2"]
TO_THE_END = {
    "guidance_position": ["sweep", "guidance_position", "--seeds", "1", *FEW_STEPS],
    "search": ["sweep", "search", "--trials", "2", "--seeds", "1", *FEW_STEPS],
    "dcae-plus": ["train", "--method", "dcae-plus", *FEW_STEPS],
}
TO_THE_FIRST_STEP = {
    "guidance_position, quick": ["sweep", "guidance_position", "--budget", "quick"],
    "dcae_plus_parts, quick": ["sweep", "dcae_plus_parts", "--budget", "quick"],
}


def render(folder, size, seed, count):
    """A short drive, as files of the input, the ground truth and the image."""
    folder.mkdir(parents=True)
    camera, street = Camera(*size, 720, 610, 172), build_street(np.random.default_rng(seed))
    for at in range(count):
        position = np.array([0, 0, 0.8 * at], np.float32)
        image, depth_m = photograph(street, camera, position)
        depth_m[:140], depth_m[depth_m > 80] = 0, 0
        depth_m *= np.random.default_rng(at).random(size) < 0.25
        codec.write_depth(
            folder / f"velodyne_raw{at}", scan(street, camera, position, np.random.default_rng(at))
        )
        codec.write_depth(folder / f"groundtruth{at}", depth_m)
        Image.fromarray(image).save(folder / f"image{at}", "PNG")


def drives():
    """Each one's day, its frames for each camera, and whether it is parked, as the short ones mostly are."""
    rng = np.random.default_rng(0)
    days = [day for day, (_, share) in DAYS.items() for _ in range(round(share * DRIVES))]
    usual = {"2011_09_26": 300, "2011_09_28": 80, "2011_09_29": 500, "2011_09_30": 1300, "2011_10_03": 1800}
    lengths = np.array([usual[day] * rng.lognormal(0, 0.5) for day in days])
    lengths = (lengths * TRAINING_FRAMES / 2 / lengths.sum()).astype(int)
    lengths[-1] += TRAINING_FRAMES // 2 - lengths.sum()
    return [(day, length, day == "2011_09_28") for day, length in zip(days, lengths.tolist(), strict=True)]


def build(root, sources):
    for seed, (day, (size, _)) in enumerate(DAYS.items()):
        for camera in ("02", "03"):
            render(sources / day / camera, size, [seed, int(camera)], SOURCES if day != "2011_09_28" else 1)
        (root / "raw" / day).mkdir(parents=True)
        lines = (f"P_rect_{camera}: 720 0 610 0 0 720 172 0 0 0 1 0\n" for camera in ("02", "03"))
        (root / "raw" / day / "calib_cam_to_cam.txt").write_text("".join(lines))
    for number, (day, length, parked) in enumerate(drives()):
        drive = f"{day}_drive_{number + 10:04d}_sync"
        for camera in ("02", "03"):
            maps = root / "train" / drive / "proj_depth"
            folders = {role: maps / role / f"image_{camera}" for role in ("velodyne_raw", "groundtruth")}
            for role, folder in (
                folders | {"image": root / "raw" / day / drive / f"image_{camera}/data"}
            ).items():
                folder.mkdir(parents=True)
                for frame in range(length):  # Back and forth along the sources
                    at = 0 if parked else abs((frame + number) % (2 * SOURCES - 2) - SOURCES + 1)
                    os.link(sources / day / camera / f"{role}{at}", folder / f"{frame + 5:010d}.png")
    render(sources / "scored", (352, 1216), 99, SOURCES)
    for role, kind in (("velodyne_raw",) * 2, ("groundtruth", "groundtruth_depth"), ("image",) * 2):
        (folder := root / "depth_selection/val_selection_cropped" / kind).mkdir(parents=True)
        for frame in range(SCORED_FRAMES):
            name = f"2011_09_26_drive_0002_sync_{kind}_{frame:010d}_image_02.png"
            os.link(sources / "scored" / f"{role}{frame % SOURCES}", folder / name)
    (root / "SYNTHETIC.txt").write_text("These frames are ray-cast, not recorded.\n")


def megabytes(*folders):
    total = 0
    for path in (path for folder in folders for path in folder.rglob("*")):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total / 1e6


def rehearse(cluster, data, out, name, arguments, *, to_the_end):
    caches, started = [node / "cache" for node in cluster.nodes], time.monotonic()
    for cache in (*caches, *(cluster.local / "cache" / part for part in ("poses", "merged"))):
        shutil.rmtree(cache, ignore_errors=True)
    with out.with_suffix(".log").open("w") as log:
        command = ["dcae", *arguments, "--data", data, "--out", out]
        driver = subprocess.Popen(command, env=cluster.environment, cwd=CHECKOUT, stdout=log, stderr=log)
        try:
            wait_for(lambda: any(out.glob("trials/*/progress.json")) or driver.poll() is not None, 1200)
            first_s, disk = time.monotonic() - started, megabytes(out, *caches)
            if driver.wait() if to_the_end else driver.poll() is not None:
                sys.exit(f"{name} failed. See {log.name}")
        finally:
            if driver.poll() is None:
                kill_tree(driver)
    whole = f"{time.monotonic() - started:.0f} s" if to_the_end else ""
    print(f"| {name} | {first_s:.0f} s | {disk:,.0f} MB | {whole} |", flush=True)


def main(folder):
    if not (data := folder / "kitti").exists():
        build(data, folder / "sources")
    shutil.rmtree(runs := folder / "runs", ignore_errors=True)
    with Cluster(runs) as cluster:
        started = time.monotonic()
        subprocess.run(["dcae", "data", "index", data], env=cluster.environment, check=True)
        print(f"Indexing took {time.monotonic() - started:.0f} s.\n")
        print("| Study | To the first step | Disk by then | In all |\n|---|---|---|---|")
        for number, (name, arguments) in enumerate((TO_THE_END | TO_THE_FIRST_STEP).items()):
            if not sys.argv[2:] or name in sys.argv[2:]:
                rehearse(cluster, data, runs / f"out{number}", name, arguments, to_the_end=name in TO_THE_END)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
