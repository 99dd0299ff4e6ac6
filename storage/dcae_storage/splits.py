"""Which frames are for training, and which are scored."""

import itertools
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dcae_storage import names
from dcae_storage.bucket import Location
from dcae_storage.errors import DataError, first_few
from dcae_storage.formats.depth_maps import read_content
from dcae_storage.formats.text import lines_of, read_text, words_of
from dcae_storage.frame import Frame
from dcae_storage.hashes import content_hash
from dcae_storage.tree import natural

UNLISTED = "unlisted"  # The split of the frames that the user's own split leaves out
_BLOCKS, _SCORED_SHARE = 10, 0.2
_LIST = re.compile(r"(?:(?:splits?|imagesets|lists)/)?([a-z]+)(?:_(?:list|files|split))?\.txt")
_MAX_LIST_BYTES = 100_000_000
_BLOCK_NAME = re.compile(r".* onward \(([0-9a-f]{6})\)", re.DOTALL)


def numbered(frames: list[Frame]) -> list[Frame]:
    """In the order of their names. A frame without a number gets its place among those of its camera."""
    counts: dict[tuple[str, int], Iterator[int]] = defaultdict(itertools.count)
    return [
        frame if frame.number is not None else replace(frame, number=next(counts[frame.drive, frame.camera]))
        for frame in sorted(frames, key=lambda frame: natural(frame.name))
    ]


def by_lists(root: Location, paths: list[str], frames: list[Frame], remarks: list[str]) -> list[Frame]:
    """With the splits that train.txt, val.txt and test.txt give. A line names a frame, a file or a folder."""
    lists = {
        path: split
        for path in paths
        if (match := _LIST.fullmatch(path.lower())) and (split := names.split_named(match[1]))
    }
    return listed(root, lists, frames, remarks)


def listed(root: Location, lists: dict[str, str], frames: list[Frame], remarks: list[str]) -> list[Frame]:
    """`lists` has the split of each list's path."""
    if not lists:
        return frames
    known: dict[str, list[int]] = defaultdict(list)
    for at, frame in enumerate(frames):
        for alias in _aliases(frame):
            known[alias].append(at)
    given: dict[int, str] = {}
    own = {f"{frame.name}.txt" for frame in frames}  # The calibration of a frame named test
    for path, split in ((path, split) for path, split in lists.items() if path not in own):
        lines = lines_of(read_text(root / path, _MAX_LIST_BYTES))
        found = [_named(line, known) for line in lines]
        if missing := [line for line, places in zip(lines, found, strict=True) if not places]:
            if len(missing) == len(lines):
                raise DataError(
                    f"{root / path} names no frame that is there: {first_few(missing)}. "
                    f"Write names such as {frames[0].name}, one a line, or move the list away."
                )
            remarks.append(f"{path} names frames that are not there: {first_few(missing)}.")
        for places in found:
            # Names may recur in the folders of several splits, as in KITTI's training and testing.
            fitting = [at for at in places if frames[at].split == split]
            for at in fitting or [at for at in places if frames[at].split != "test"] or places:
                if given.setdefault(at, split) != split:
                    raise DataError(
                        f"Training and evaluation overlap: {frames[at].name} is listed for {given[at]}, and "
                        f"in {root / path}. Keep it in one list."
                    )
    # A list is the whole of its split, whatever else lies in a folder of that name.
    whole = set(given.values())
    return [
        replace(frame, split=given.get(at, "" if frame.split in whole else frame.split))
        for at, frame in enumerate(frames)
    ]


def _aliases(frame: Frame) -> set[str]:
    """Every ending of the paths of its files, and every folder that it is in."""
    paths = [
        frame.name,
        *(posixpath.splitext(path)[0] for path in (frame.sparse, frame.image, frame.truth) if path),
    ]
    parted = [path.lower().split("/") for path in paths]
    files = {"/".join(parts[at:]) for parts in parted for at in range(len(parts))}
    folders = parted[0][:-1]
    spans = itertools.combinations(range(len(folders) + 1), 2)
    return files | {"/".join(folders[start:end]) + "/" for start, end in spans}


def _named(line: str, known: dict[str, list[int]]) -> list[int]:
    """By the line or its first word, and by the longest ending of that path which is known."""
    for text in (line.strip("\"',; \t"), words_of(line)[0]):
        parts = text.lower().replace("\\", "/").strip("/").split("/")
        for at in range(len(parts)):
            ending = "/".join(parts[at:])
            # A bare name below an unknown folder may be that of another drive's frame.
            if at and at == len(parts) - 1 and len(known.get(posixpath.splitext(ending)[0], [])) > 1:
                break
            for alias in (ending, posixpath.splitext(ending)[0], f"{ending}/"):
                if alias in known:
                    return known[alias]
    return []


def completed(root: Location, frames: list[Frame], *, whole_drives: bool) -> list[Frame]:
    """Every frame with a split. Unless the user has made one, a seeded fifth of the drives is scored.

    Without `whole_drives`, or with only one, blocks of consecutive frames stand in for them. Single frames
    would not do: each scored one would have a twin in training.
    """
    given = {frame.split for frame in frames}
    if given - {"", "train"} or given == {"", "train"}:
        rest = "train" if "train" not in given else UNLISTED if "val" in given else "val"
        frames = [replace(frame, split=frame.split or rest) for frame in frames]
        groups = _grouped(frames, by_split=True)
        shared = Counter(group[0].drive for group in groups)
        return [
            frame
            for group in groups
            for frame in (group if whole_drives and shared[group[0].drive] == 1 else _as_block(root, group))
        ]
    groups = _grouped(frames, by_split=False) if whole_drives else []
    if len(groups) < 2:
        groups = [_as_block(root, block) for block in _blocks(frames)]
    scored = _scored(groups)
    return [
        replace(frame, split="val" if at in scored else "train")
        for at, group in enumerate(groups)
        for frame in group
    ]


def first_hash_of(block: str) -> str | None:
    """How the hash of a block's first input starts. None for the name of a real drive."""
    return match[1] if (match := _BLOCK_NAME.fullmatch(block)) else None


def _grouped(frames: list[Frame], *, by_split: bool) -> list[list[Frame]]:
    groups: dict[tuple[str, str], list[Frame]] = defaultdict(list)
    for frame in frames:
        groups[frame.split if by_split else "", frame.drive].append(frame)
    return [_in_order(groups[key]) for key in sorted(groups)]


def _blocks(frames: list[Frame]) -> list[list[Frame]]:
    """What all cameras saw at one moment stays together."""
    moments: dict[int, list[Frame]] = defaultdict(list)
    for frame in frames:
        moments[frame.number or 0].append(frame)
    parts = np.array_split(sorted(moments), min(_BLOCKS, len(moments)))
    return [_in_order([frame for number in part.tolist() for frame in moments[number]]) for part in parts]


def _in_order(frames: list[Frame]) -> list[Frame]:
    return sorted(frames, key=lambda frame: (frame.camera, frame.number))


def _as_block(root: Location, frames: list[Frame]) -> list[Frame]:
    name = f"{frames[0].name} onward ({content_hash(read_content(root / frames[0].sparse))[:6]})"
    return [replace(frame, block=name) for frame in frames]


def _scored(groups: list[list[Frame]]) -> list[int]:
    """The seeded choice, or the groups with the most ground truth if that one misses its share of it."""
    order, count = (
        np.random.default_rng(0).permutation(len(groups)),
        max(round(_SCORED_SHARE * len(groups)), 1),
    )
    labelled = np.array([np.mean([frame.truth is not None for frame in group]) for group in groups])
    if labelled[order[:count]].mean() < 0.75 * labelled.mean() or not labelled[order[:count]].all():
        order = order[np.argsort(-labelled[order], kind="stable")]
    return order[:count].tolist()
