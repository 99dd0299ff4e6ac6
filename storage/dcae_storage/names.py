"""What the names of a user's files and folders say: a file's role, its frame, its split and its camera."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

Role = Literal["sparse", "truth", "image", "other"]

# A frame's name leaves out a first folder with one of these names.
INPUT_FOLDERS = ("sparse", "velodyne_raw", "velodyne", "velodyne_points", "lidar")
# In the order of preference
IMAGE_FOLDERS = ("image", "images", "rgb", "image_2", "image_02", "img", "imgs", "color", "colour")
TRUTH_FOLDERS = (
    *("truth", "groundtruth", "groundtruth_depth", "ground_truth", "ground_truth_depth"),
    *("gt", "gt_depth", "depth_gt"),
)
_INPUT_FOLDER = re.compile("|".join(INPUT_FOLDERS) + r"|(sparse|lidar)[_-]?depths?|depth[_-]?sparse")
_OTHER_FOLDER = re.compile(
    r"image_0?[013]|(validity|valid|confidence)([_-]?(map|mask)s?)?|masks?|pred(iction)?s?|semantics?"
)
# The first role whose word is in a file's name is its own.
_WORDS: dict[Role, set[str]] = {
    "other": {"mask", "validity", "confidence", "pred", "prediction"},
    "truth": {"gt", "truth", "groundtruth"},
    "sparse": {"sparse", "lidar", "velodyne"},
    "image": {"rgb", "image", "img", "color", "colors", "colour"},
}
_ROLE_WORDS = set().union(*_WORDS.values(), {"depth", "dense", "ground", "raw", "map", "pcd"})
_SPLIT = re.compile(r"(?:(train)(?:ing)?|(val)(?:id(?:ation)?)?|(test)(?:ing)?)(?:[_-]?(?:set|data|split))?")
_CAMERA = re.compile(
    r"(?<![a-z0-9])(?:(?:cam(?:era)?[_-]?)?(?:left|right|front|back|rear|l|r)|cam(?:era)?[_-]?\d)(?![a-z0-9])",
    re.IGNORECASE,
)
_SEQUENCE = re.compile(r"seq|scene|drive|run|clip|log|take|day|^[\d_-]+$", re.IGNORECASE)
_SHARED_BY_CAMERAS = 0.8


def folder_role(name: str) -> Role | None:
    name = name.lower()
    if _INPUT_FOLDER.fullmatch(name):
        return "sparse"
    if name in IMAGE_FOLDERS or name in TRUTH_FOLDERS:
        return "truth" if name in TRUTH_FOLDERS else "image"
    return "other" if _OTHER_FOLDER.fullmatch(name) and not split_named(name) else None


def file_role(stem: str) -> Role | None:
    words = _words(stem)
    return next((role for role, known in _WORDS.items() if not known.isdisjoint(words)), None)


def frame_key(stem: str) -> str:
    """The same for 07_sparse, gt_depth_07 and rgb07."""
    return " ".join(word for word in _words(stem) if word not in _ROLE_WORDS)


def _words(stem: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", stem.lower())


def split_named(name: str) -> str:
    """train, val or test; or empty."""
    match = _SPLIT.fullmatch(name.lower())
    return "".join(filter(None, match.groups())) if match else ""


def names_a_sequence(folder: str) -> bool:
    return bool(_SEQUENCE.search(folder))


def moments(names: Sequence[str]) -> list[tuple[str, str]]:
    """Each frame's name, parted into the moment that it shows and the camera that took it."""
    parted = {}
    for name, moment, camera in _by_folder([(name, name) for name in names]):
        camera += "".join(_CAMERA.findall(moment))
        parted[name] = _CAMERA.sub("", moment), camera
    if len({camera for _, camera in parted.values()}) == 1:
        return [(name, "") for name in names]
    return [parted[name] for name in names]


def _by_folder(rests: list[tuple[str, str]]) -> Iterator[tuple[str, str, str]]:
    """A few folders side by side that hold the same names are cameras, unless they are named as sequences."""
    folders: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for name, rest in rests:
        folder, slash, inner = rest.partition("/")
        if slash:
            folders[folder].append((name, inner))
        else:
            yield name, rest, ""
    held = [{inner for _, inner in inside} for inside in folders.values()]
    most = max(held, key=len, default=set())
    alike = {
        folder
        for folder, own in zip(folders, held, strict=True)
        if len(own & most) >= _SHARED_BY_CAMERAS * len(own) and not names_a_sequence(folder)
    }
    cameras = alike if 1 < len(alike) <= len(most) else set()
    for folder, inside in folders.items():
        for name, moment, camera in _by_folder(inside):
            if folder in cameras:
                yield name, f"/{moment}", f"{folder}/{camera}"
            else:
                yield name, f"{folder}/{moment}", camera
