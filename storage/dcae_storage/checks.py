"""What is wrong with a data set, and what is in it."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dcae_storage import plausibility, predictions
from dcae_storage.errors import DataError, first_few
from dcae_storage.formats.depth_maps import read_content
from dcae_storage.layouts.base import Role
from dcae_storage.manifest import Manifest, Row, view_of
from dcae_storage.planes import decode
from dcae_storage.plausibility import Depths
from dcae_storage.splits import UNLISTED
from dcae_storage.work import SILENT, Progress, threaded

SAMPLED_FRAMES = 16
# KITTI's LiDAR covers about 5% of the pixels, and its ground truth about 16%.
_DENSE_INPUT = 0.12
_LISTED_FAULTS = 5
_ONCE = "Say it once, to dcae data index DIR."


@dataclass(frozen=True)
class SplitSummary:
    split: str
    frames: int
    drives: int
    with_truth: int
    with_image: int
    with_intrinsics: int
    with_pose: int
    input_density: float | None
    truth_density: float | None
    input: Depths | None  # Over the frames that were read; `far_m` is a typical frame's.
    truth: Depths | None


@dataclass
class Findings:
    """Faults make scores wrong, so the data is refused. Remarks are for the user to judge."""

    splits: list[SplitSummary] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def raise_faults(self) -> None:
        if self.faults:
            raise DataError("\n".join(self.faults))


@dataclass
class _FrameFacts:
    pixels: int
    depths: dict[Role, Depths] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    predicted: str | None = None  # Its ground truth, if that is a prediction
    empty: str | None = None  # Its input, if that has no points


def examine(manifest: Manifest, *, every_frame: bool = False, progress: Progress = SILENT) -> Findings:
    """Check all rows of the manifest, and the pixels of a few frames of each split or of every frame."""
    findings, official = Findings(faults=_leaks(manifest)), manifest.reader.layout.official_frames
    for split in manifest.splits:
        rows = manifest.rows(split)
        findings.remarks += gaps(rows, split, labelled=split in official)
        listed = (rows if every_frame else _sampled(rows)).to_pylist()
        reading = threaded(lambda row: _read_frame(manifest, row, every_frame), listed)
        facts = list(progress.track(reading, len(listed), f"Checking {split}"))
        findings.splits.append(summary := _summary(rows, split, facts))
        _judge(manifest, summary, facts, findings)
    if misfits := pc.unique(manifest.table["misfit"].drop_null()).to_pylist():
        more = f" So it is with {len(misfits) - 1:,} more." if misfits[1:] else ""
        findings.remarks.append(f"{misfits[0]}{more} Runs that need intrinsics are refused.")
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
    table, train = manifest.table, manifest.rows("train")
    held_out = table.filter(~pc.field("split").isin(["train", UNLISTED]))
    # Consecutive frames show the same scene, so sharing a drive is enough to leak.
    if drives := sorted(set(train["drive"].to_pylist()) & set(held_out["drive"].to_pylist())):
        return [
            f"Training and evaluation overlap in {first_few(drives)}, which would flatter every score. "
            "Take these drives out of the train folder."
        ]
    if len(copies := train.filter(pc.is_in(train["sparse_hash"], pc.unique(held_out["sparse_hash"])))):
        return [
            f"Training and evaluation overlap: {first_few(copies['sparse'].to_pylist())} also occur among "
            "the evaluation frames. Take them out of the train folder."
        ]
    return []


def _sampled(rows: pa.Table) -> pa.Table:
    """Evenly spaced frames with and without ground truth, and those that their files make suspect."""
    labelled = rows["truth"].is_valid().to_numpy()
    places = [part[spread(len(part), SAMPLED_FRAMES)] for part in map(np.flatnonzero, (labelled, ~labelled))]
    for role in ("sparse", "truth"):  # A PNG without points is the smallest.
        sizes = pc.list_element(pc.split_pattern(rows[f"{role}_stamp"], ":"), 0).cast(pa.int64())
        places.append(pc.sort_indices(sizes)[:1].to_numpy().astype(int))
    same = (pc.field("sparse_hash") == pc.field("truth_hash")) & (pc.field("sparse") != pc.field("truth"))
    chosen = rows.take(np.unique(np.concatenate(places))).filter(~same | pc.field("truth").is_null())
    return pa.concat_tables([chosen, rows.filter(same)[:SAMPLED_FRAMES]])


def spread(count: int, limit: int | None) -> np.ndarray:
    """At most `limit` of `count` positions, evenly spaced."""
    taken = min(count, limit or count)
    return np.arange(taken) * count // max(taken, 1)


def _read_frame(manifest: Manifest, row: Row, with_image: bool) -> _FrameFacts:
    reader, facts, maps_m = manifest.reader, _FrameFacts(row["height"] * row["width"]), {}
    roles: list[Role] = ["sparse", "truth"] if row["truth"] else ["sparse"]
    paths = {role: manifest.root / row[role] for role in roles}
    try:
        for role, path in paths.items():
            values = reader.values(path)
            maps_m[role] = reader.prepared(role, reader.metres(role, path, values, view_of(row)))
            facts.depths[role] = Depths.of(reader, role, values, maps_m[role])
        if with_image and row["image"]:
            decode(reader, "rgb", image := manifest.root / row["image"], read_content(image), row)
    except DataError as error:
        return replace(facts, faults=[str(error)])
    for role, depths in facts.depths.items():
        if pile := plausibility.pile_fault(reader, depths):
            facts.faults.append(f"In {paths[role]}, {pile} {_ONCE}")
    facts.empty = None if facts.depths["sparse"].count else str(paths["sparse"])
    if "truth" not in maps_m:
        return facts
    facts.predicted = row["truth"] if predictions.is_prediction(paths["truth"]) else None
    if not facts.depths["truth"].count:
        facts.faults.append(f"{paths['truth']} holds no depth, so it cannot be scored. Remove it.")
    elif facts.depths["sparse"].count == facts.depths["truth"].count and np.array_equal(
        maps_m["sparse"], maps_m["truth"]
    ):
        facts.faults.append(
            f"The input equals its ground truth in {row['sparse']}. Give the sparse map as input."
        )
    elif ratio := plausibility.scale_ratio(reader, maps_m["sparse"], maps_m["truth"]):
        cure = f"give --truth-scale; about {ratio * reader.scale('truth'):.0f} would fit"
        facts.faults.append(
            f"{paths['truth']} is {ratio:.3g} times as far as its input, so the two have different scales. "
            f"If the input's is right, {cure if facts.depths['truth'].scaled else 'save this in metres'}. "
            f"If not, give --depth-scale too. {_ONCE}"
        )
    return facts


def _summary(rows: pa.Table, split: str, facts: list[_FrameFacts]) -> SplitSummary:
    def density(role: Role) -> float | None:
        shares = [fact.depths[role].count / fact.pixels for fact in facts if role in fact.depths]
        return float(np.median(shares)) if shares else None

    def overall(role: Role) -> Depths | None:
        found = [fact.depths[role] for fact in facts if role in fact.depths and fact.depths[role].count]
        if not found:
            return None
        return replace(
            sorted(found, key=lambda depths: depths.far_m)[len(found) // 2],
            nearest_m=min(depths.nearest_m for depths in found),
            farthest_m=max(depths.farthest_m for depths in found),
            dropped=next(filter(None, (depths.dropped for depths in found)), None),
        )

    counts = (len(rows) - rows[column].null_count for column in ("truth", "image", "fx", "pose"))
    truths, images, cameras, poses = counts
    drives = len(pc.unique(rows["drive"]))
    densities, depths = (density("sparse"), density("truth")), (overall("sparse"), overall("truth"))
    return SplitSummary(split, len(rows), drives, truths, images, cameras, poses, *densities, *depths)


def _judge(manifest: Manifest, summary: SplitSummary, facts: list[_FrameFacts], findings: Findings) -> None:
    reader, split = manifest.reader, summary.split
    faults = [fault for fact in facts for fault in fact.faults]
    findings.faults += faults[:_LISTED_FAULTS]
    if len(faults) > _LISTED_FAULTS:
        findings.faults.append(f"{split} has {len(faults) - _LISTED_FAULTS:,} more such faults.")
    if predicted := [fact.predicted for fact in facts if fact.predicted]:
        findings.remarks.append(
            f"{split}: the ground truth is dcae's own prediction in {first_few(predicted)}."
        )
    if empty := [fact.empty for fact in facts if fact.empty]:
        # An empty frame teaches nothing, which does no harm. Its score would swamp those of all others.
        harmless = split in ("train", UNLISTED) and len(empty) < len(facts)
        (findings.remarks if harmless else findings.faults).append(
            f"{split}: no points in {first_few(empty)}. Remove such frames, or check a scan's calibration."
        )
    if summary.input and (fault := plausibility.range_fault(reader, summary.input)):
        findings.faults.append(f"{split}: {fault} {_ONCE}" if summary.input.scaled else f"{split}: {fault}")
    elif summary.input and (remark := plausibility.range_remark(reader, summary.input)):
        findings.remarks.append(f"{split}: {remark}")
    for part, depths in (("input", summary.input), ("ground truth", summary.truth)):
        if depths and (remark := plausibility.dropped_remark(depths)):
            findings.remarks.append(f"{split}: in the {part}, {remark}")
    if summary.input_density is not None and summary.input_density > _DENSE_INPUT:
        findings.remarks.append(
            f"{split}: the input covers {summary.input_density:.0%} of the pixels, where KITTI's "
            "LiDAR covers 5%. Is it ground truth?"
        )
