"""A user's own frames, which come with no splits: a plain folder, or a KITTI raw drive with only scans."""

import numpy as np

from dcae_storage import depths, samples
from dcae_storage.bucket import Location
from dcae_storage.layouts import FoundFrame
from dcae_storage.manifest import content_hash

_RUNS, _SCORED_SHARE = 10, 0.2


def find_frames(root: Location) -> tuple[list[FoundFrame], list[str]]:
    """The frames are cut into runs, which stand in for drives, and a seeded fifth of those is scored.

    Single frames would not do: if they are consecutive, each scored one would have a twin in training.
    """
    found, companions, frames = samples.find(root), samples.Companions(), []
    runs = np.array_split(np.arange(len(found)), min(_RUNS, len(found))) if found else []
    scored = np.random.default_rng(0).permutation(len(runs))[: max(round(_SCORED_SHARE * len(runs)), 1)]

    def relative(path: Location | None) -> str | None:
        """None also for a file outside the folder, which the manifest could not move with."""
        inside = path and str(path).startswith(f"{root}/")
        return str(path).removeprefix(f"{root}/") if inside else None

    for at, run in enumerate(runs):
        first = found[run[0]]
        drive = f"{first.name} onward ({content_hash(depths.read_content(first.sparse))[:6]})"
        for number in run.tolist():
            sample = found[number]
            image = companions.image(sample)
            view = companions.view(sample, image)
            files = (relative(sample.sparse) or "", relative(companions.truth(sample)), relative(image))
            split = "val" if at in scored else "train"
            frames.append(FoundFrame(split, drive, 0, number, *files, companions.intrinsics(sample), view))
    return frames, []
