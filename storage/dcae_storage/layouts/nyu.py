"""NYU Depth v2: the h5 files of Sparse-to-Dense, or pairs of an image and a 16-bit depth PNG."""

import re

from dcae_storage.bucket import Location
from dcae_storage.errors import DataError, first_few
from dcae_storage.layouts import FoundFrame, walk
from dcae_storage.nyu_protocol import INTRINSICS

_NAMES = [
    ("both", r"(\d{1,12})\.h5"),
    ("depth", r"(\d{1,12})_depth\.png"),
    ("depth", r"(?:sync_)?depth_(\d{1,12})\.png"),
    ("image", r"(\d{1,12})_(?:colors|rgb)\.(?:png|jpe?g)"),
    ("image", r"rgb_(\d{1,12})\.(?:png|jpe?g)"),
]
# The h5 download calls the official test set `val`.
_SPLITS = dict.fromkeys(["train", "nyu2_train", "sync"], "train") | dict.fromkeys(
    ["val", "test", "nyu2_test"], "test"
)


def find_frames(root: Location) -> tuple[list[FoundFrame], list[str]]:
    """The frames under `root`, in order, and remarks on files that belong to none."""
    files: dict[str, dict[tuple[str, str, int, int], str]] = {"depth": {}, "image": {}}
    for path in walk(root):
        *folders, name = f"{root.name}/{path}".split("/")
        for kind, pattern in _NAMES:
            if match := re.fullmatch(pattern, name, re.IGNORECASE):
                key = (*_place(folders), 0, int(match[1]))
                for role in files if kind == "both" else [kind]:
                    if (other := files[role].setdefault(key, path)) != path:
                        raise DataError(f"{root / other} and {root / path} are the same frame. Remove one.")
    frames = [
        FoundFrame(*key, depth, depth, files["image"].get(key), INTRINSICS)
        for key, depth in sorted(files["depth"].items())
    ]
    orphans = [path for key, path in files["image"].items() if key not in files["depth"]]
    return frames, [f"Images without a depth map are left out: {first_few(orphans)}."] if orphans else []


def _place(folders: list[str]) -> tuple[str, str]:
    """The split, from the innermost folder that names one, or else `test`; and the scene."""
    at = max((at for at, folder in enumerate(folders) if folder.lower() in _SPLITS), default=0)
    split = _SPLITS.get(folders[at].lower(), "test")
    # Some downloads name scenes by their kind, such as `bathroom`, and have that name in both splits.
    return split, "/".join([split, *folders[at + 1 :]])
