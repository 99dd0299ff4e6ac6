"""Which layout a folder has, and how its files are therefore read."""

import re
from dataclasses import dataclass

from dcae_storage import names, predictions
from dcae_storage.bucket import Location, children, location
from dcae_storage.errors import first_few
from dcae_storage.formats import depth_maps
from dcae_storage.frame import Frame
from dcae_storage.indexed import earlier_manifests, enclosing_manifest
from dcae_storage.layouts import BUILT_IN, LAYOUTS, Folder, Layout, layout_class
from dcae_storage.manifest import Manifest
from dcae_storage.reader import Reader, Stated
from dcae_storage.tree import relative, walk


@dataclass(frozen=True)
class Found:
    layout: Layout
    frames: list[Frame]


def stated_before(folder: Location, earlier: list[Manifest]) -> Stated:
    """When the folder was indexed, or else a data set that it is a part of."""
    if earlier and earlier[-1].stated:
        return earlier[-1].stated
    return above.stated if (above := enclosing_manifest(folder)) else Stated()


def open_files(path: Location, stated: Stated, skipped: Location | None = None) -> tuple[Reader, Found]:
    """A file or a folder, which may be any part of a data set, and is read as that would be.

    Files below `skipped` are passed over.
    """
    folder, only = (path, None) if path.is_dir() else (path.parent, path.name)
    earlier = earlier_manifests(real := location(folder))
    stated = stated.over(stated_before(real, earlier))
    if stated.layout not in (None, *BUILT_IN) and (above := enclosing_manifest(real)):
        # A layout of the user's may know its frames only from the top.
        found, start = (
            recognise(above.root, data_files(above.root), stated.layout),
            relative(above.root, real),
        )
        wanted = [
            each
            for each in found.frames
            if f"{each.sparse}/".startswith(f"{start}/{only}/" if only else f"{start}/")
        ]
        if wanted:
            return Reader(type(found.layout), stated), Found(found.layout, wanted)
    paths = _with_like_named(path) if only else data_files(folder) or list(walk(folder))
    paths = [each for each in paths if not f"{folder}/{each}".startswith(f"{skipped}/")]
    found = recognise(folder, paths, stated.layout)
    reader, frames = Reader(type(found.layout), stated), [f for f in found.frames if only in (None, f.sparse)]
    if frames:
        return reader, Found(found.layout, frames)
    plain = Folder(folder, paths)
    if only:
        return reader, Found(
            plain, [plain.frame_of(only)] if only.lower().endswith(depth_maps.SUFFIXES) else []
        )
    return reader, Found(plain, plain.find_frames() if stated.layout else [])


def _with_like_named(file: Location) -> list[str]:
    """Enough of its folder to tell its layout: its image, and the next files of its kind."""
    others = [child.name for child in children(file.parent) if child.name != file.name]
    digits, pattern = re.findall(r"\d+", file.name), re.sub(r"\d+", "", file.name)
    images = [
        name for name in others if re.findall(r"\d+", name) == digits and names.file_role(name) == "image"
    ]
    return [file.name, *images[:1], *[name for name in others if re.sub(r"\d+", "", name) == pattern][:2]]


def data_files(root: Location) -> list[str]:
    """All below a folder but predictions, which are no measurements."""
    paths = list(walk(root))
    written = predictions.written_among(root, paths)
    return [path for path in paths if path not in written]


def recognise(root: Location, paths: list[str], name: str | None = None) -> Found:
    """The layout of that name; or the user's own; or the first whose frames outnumber the other depth files.

    So a stray file with a data set's kind of name never hides the frames beside it.
    """
    if name:
        layout = layout_class(name)(root, paths)
        return Found(layout, layout.find_frames())
    own = [name for name in reversed(LAYOUTS) if name not in BUILT_IN]
    for each in own:
        if (found := recognise(root, paths, each)).frames:
            return found
    found = _built_in(root, paths)
    if own:
        found.layout.remarks.append(
            f"The layout {first_few(own)} finds no frames in {root}, which is read as {found.layout.name}."
        )
    return found


def _built_in(root: Location, paths: list[str]) -> Found:
    plain, remarks = Folder(root, paths), []
    for layout in (layout_class(name)(root, paths) for name in BUILT_IN if name != plain.name):
        if frames := layout.find_frames():
            used = {path for frame in frames for path in (frame.sparse, frame.truth, frame.image)}
            if len(frames) == 1:  # Even in a folder such as velodyne_raw, one file does not hide several.
                rest = Folder(root, [path for path in paths if path not in used and not layout.owns(path)])
                if plain.depth_files() == [frames[0].sparse] and len(rest.depth_files()) > 1:
                    rest.remarks.append(
                        f"{frames[0].sparse} lies apart from the other frames, and is left out."
                    )
                    return Found(rest, rest.find_frames())
            others = [path for path in plain.depth_files() if path not in used and not layout.owns(path)]
            if len(frames) > len(others):
                if others:
                    layout.remarks.append(
                        f"This is read as {layout.title}, which leaves out {first_few(others)}. To take "
                        f"all depth files as frames, run: dcae data index DIR --layout {plain.name}"
                    )
                return Found(layout, frames)
        else:
            remarks += layout.remarks
    frames = plain.find_frames()
    plain.remarks += [] if frames else remarks
    return Found(plain, frames)
