"""What is wrong with a data set, and what is in it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dcae_storage.errors import DataError, first_few
from dcae_storage.manifest import Manifest, view_of
from dcae_storage.planes import ROLE_OF, PlaneName, decode
from dcae_storage.work import SILENT, Progress, threaded

SAMPLED_FRAMES = 16
# The limits of the depth that a tenth of a frame's points exceed, and its usual value. KITTI's LiDAR
# reaches 120 m, and NYU's Kinect 10 m.
_FAR_M = {
    "kitti": (4.0, 90.0, "in a street that is about 25 m"),
    "folder": (0.3, 90.0, "in a street that is about 25 m"),
    "nyu": (1.5, 10.5, "in a room that is about 4 m"),
}
# KITTI's LiDAR covers about 5% of the pixels, and its ground truth about 16%.
_DENSE_INPUT = 0.12


@dataclass(frozen=True)
class SplitSummary:
    split: str
    frames: int
    drives: int
    with_truth: int
    with_image: int
    with_intrinsics: int
    input_density: float | None
    truth_density: float | None
    far_m: float | None  # The depth that a tenth of a typical frame's points exceed.


@dataclass
class Findings:
    """Faults make scores wrong, so the data is refused. Remarks are for the user to judge."""

    splits: list[SplitSummary] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def raise_faults(self) -> None:
        if self.faults:
            raise DataError("\n".join(self.faults))


@dataclass(frozen=True)
class _FrameFacts:
    input_density: float | None = None
    truth_density: float | None = None
    far_m: float | None = None
    fault: str | None = None


def examine(manifest: Manifest, *, every_frame: bool = False, progress: Progress = SILENT) -> Findings:
    """Check all rows of the manifest, and the pixels of a few frames of each split or of every frame."""
    findings = Findings(faults=_leaks(manifest))
    for split in manifest.splits:
        rows = manifest.rows(split)
        findings.remarks += gaps(rows, split, labelled=split != "test" and manifest.layout != "folder")
        summary, faults = _read_split(manifest, split, every_frame, progress)
        findings.splits.append(summary)
        findings.faults += faults[:5]
        if len(faults) > 5:
            findings.faults.append(f"{len(faults) - 5:,} more frames of {split} have such faults.")
        _judge_pixels(summary, manifest, findings)
    return findings


def missing_by_drive(rows: pa.Table, column: str) -> str:
    """Name the drives in which `column` has gaps; empty if there are none."""
    lacking = rows.filter(pc.field(column).is_null())
    totals = Counter(rows["drive"].to_pylist())
    frames: dict[str, list[int]] = {}
    for drive, frame in zip(lacking["drive"].to_pylist(), lacking["frame"].to_pylist(), strict=True):
        frames.setdefault(drive, []).append(frame)
    named = [
        f"{drive} (all {len(numbers):,})"
        if len(numbers) == totals[drive]
        else f"{drive} (frame {first_few([f'{number:010d}' for number in numbers])})"
        for drive, numbers in frames.items()
    ]
    return first_few(named, 10)


def gaps(rows: pa.Table, split: str, *, labelled: bool) -> list[str]:
    wanted = {"image": "image", "fx": "intrinsics"} | ({"truth": "ground truth"} if labelled else {})
    return [
        f"{split}: no {name} for {drives}."
        for column, name in wanted.items()
        if (drives := missing_by_drive(rows, column))
    ]


def _leaks(manifest: Manifest) -> list[str]:
    faults = []
    table, train = manifest.table, manifest.rows("train")
    held_out = table.filter(pc.field("split") != "train")
    # Consecutive frames show the same scene, so sharing a drive is enough to leak.
    if drives := sorted(set(train["drive"].to_pylist()) & set(held_out["drive"].to_pylist())):
        faults.append(
            f"Training and evaluation overlap in {first_few(drives)}, which would flatter every score. "
            "Take these drives out of the train folder."
        )
    elif len(copies := train.filter(pc.is_in(train["sparse_hash"], pc.unique(held_out["sparse_hash"])))):
        faults.append(
            f"Training and evaluation overlap: {first_few(copies['sparse'].to_pylist())} also occur among "
            "the evaluation frames. Take them out of the train folder."
        )
    same = table.filter(pc.field("sparse_hash") == pc.field("truth_hash"))
    if len(same) and manifest.layout != "nyu":  # There, the input is drawn from the ground truth's file.
        faults.append(_input_is_truth(first_few(same["sparse"].to_pylist())))
    return faults


def _input_is_truth(paths: str) -> str:
    return f"The input equals its ground truth in {paths}. Use the maps of data_depth_velodyne.zip as input."


def _read_split(
    manifest: Manifest, split: str, every_frame: bool, progress: Progress
) -> tuple[SplitSummary, list[str]]:
    rows, labelled = manifest.rows(split), manifest.rows(split, "truth")
    chosen = rows
    if not every_frame:
        unlabelled = rows.filter(pc.field("truth").is_null())
        chosen = pa.concat_tables(
            part.take(spread(len(part), SAMPLED_FRAMES)) for part in (labelled, unlabelled)
        )
    listed = chosen.select(
        ["sparse", "truth", "image", "sparse_hash", "truth_hash", "projection", "height", "width"]
    ).to_pylist()
    reading = threaded(lambda row: _read_frame(manifest, row, every_frame), listed)
    facts = list(progress.track(reading, len(listed), f"Checking {split}"))

    def median(name: str) -> float | None:
        values = [value for fact in facts if (value := getattr(fact, name)) is not None]
        return float(np.median(values)) if values else None

    summary = SplitSummary(
        split=split,
        frames=len(rows),
        drives=len(pc.unique(rows["drive"])),
        with_truth=len(labelled),
        with_image=len(rows) - rows["image"].null_count,
        with_intrinsics=len(rows) - rows["fx"].null_count,
        input_density=median("input_density"),
        truth_density=median("truth_density"),
        far_m=median("far_m"),
    )
    return summary, [fact.fault for fact in facts if fact.fault]


def spread(count: int, limit: int | None) -> np.ndarray:
    """At most `limit` of `count` positions, evenly spaced."""
    taken = min(count, limit or count)
    return np.arange(taken) * count // max(taken, 1)


def _read_frame(manifest: Manifest, row: dict[str, Any], with_image: bool) -> _FrameFacts:
    def read(name: PlaneName) -> np.ndarray:
        return decode(
            manifest.layout, manifest.depth_scale, name, manifest.root / row[ROLE_OF[name]], view=view_of(row)
        )

    try:
        sparse, truth = read("sparse"), read("truth") if row["truth"] else None
        if with_image and row["image"]:
            read("rgb")
    except DataError as error:
        return _FrameFacts(fault=str(error))
    points = sparse[sparse > 0]
    fault = None
    if truth is not None and not truth.any():
        fault = f"{manifest.root / row['truth']} holds no depth, so it cannot be scored. Remove it."
    elif truth is not None and row["sparse_hash"] != row["truth_hash"] and np.array_equal(sparse, truth):
        fault = _input_is_truth(row["sparse"])
    return _FrameFacts(
        input_density=points.size / sparse.size,
        truth_density=None if truth is None else np.count_nonzero(truth) / truth.size,
        far_m=float(np.quantile(points, 0.9)) / manifest.depth_scale if points.size else None,
        fault=fault,
    )


def _judge_pixels(summary: SplitSummary, manifest: Manifest, findings: Findings) -> None:
    scale, (low_m, high_m, usual) = manifest.depth_scale, _FAR_M[manifest.layout]
    if summary.far_m is not None and not low_m <= summary.far_m <= high_m:
        # A scene can be that near, but no sensor that fits this layout sees that far.
        (findings.faults if summary.far_m > high_m else findings.remarks).append(
            f"{summary.split}: implausible range. At {scale:g} to the metre, a tenth of the points lie "
            f"beyond {summary.far_m:.1f} m; {usual}. If the files use another "
            "scale (1000 for millimetres), say so: dcae data index DIR --depth-scale N"
        )
    if summary.input_density is not None and summary.input_density > _DENSE_INPUT:
        findings.remarks.append(
            f"{summary.split}: the input covers {summary.input_density:.0%} of the pixels, where KITTI's "
            "LiDAR covers 5%. Is it ground truth?"
        )
