"""Which frames a model was trained on. They are known by their content, whatever their names."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from dcae_core.data.source import ALL
from dcae_core.errors import UsageError
from dcae_storage import splits
from dcae_storage.frames import Frames
from dcae_storage.manifest import Manifest
from dcae_storage.work import threaded

# Among KITTI's 85,898 training and 6,852 validation frames, two match by chance once in 500,000 models.
_BYTES = 6
# So many are also known by their depths, which survive being saved again. That takes decoding them.
_DECODED = 500


def record_of(manifest: Manifest, trained_on: np.ndarray) -> dict[str, Any]:
    """For a checkpoint. `trained_on` is a mask of the training frames."""
    frames = Frames(manifest, "train", ["sparse"], among=trained_on, limit=_DECODED)
    return {
        "layout": manifest.layout,
        "depth_scale": manifest.depth_scale,
        "files": _packed(manifest.rows("train").filter(trained_on)["sparse_hash"].to_pylist()),
        "depths": _packed(_depth_hashes(frames)),
    }


def lineage(notes: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """A model's notes, and those of each model that it started from."""
    return [notes, *lineage(notes["init"])] if "init" in notes else [notes]


def training_key(notes: Mapping[str, Any]) -> str:
    """Equal for models that have seen the same frames."""
    return repr([(each.get("trained"), each.get("drives")) for each in lineage(notes)])


def seen_among(
    manifest: Manifest, split: str, notes: Mapping[str, Any], among: np.ndarray | None = None
) -> np.ndarray:
    """Mask of a split's frames that the model of these notes has seen, or whose drive it has."""
    rows, named = manifest.rows(split), set[str]()
    records = [each["trained"] for each in lineage(notes) if "trained" in each]
    for each in lineage(notes):
        # Another layout's drive of the same name is another drive, and blocks are cut anew for each folder.
        if (record := each.get("trained", {})).get("layout", manifest.layout) == manifest.layout:
            named |= {
                drive for drive in each.get("drives", []) if not (record and splits.first_hash_of(drive))
            }
    seen = np.array([drive in named for drive in rows["drive"].to_pylist()], bool)
    among = np.ones(len(rows), bool) if among is None else among
    if records:
        seen |= _among(rows["sparse_hash"].to_pylist(), [record["files"] for record in records])
        unseen = Frames(manifest, split, ["sparse"], among=among & ~seen)
        seen[among & ~seen] = _among(_depth_hashes(unseen), [record["depths"] for record in records])
    return seen & among


def require_comparable(manifest: Manifest, notes: Mapping[str, Any]) -> None:
    """Refuse the model's own data, where it is now read otherwise, or its trained frames cannot be told."""
    hashes = manifest.table["sparse_hash"].to_pylist()
    if record := notes.get("trained"):
        coded = manifest.table["sparse"][0].as_py().lower().endswith(".png")
        if (
            coded
            and record["depth_scale"] != manifest.depth_scale
            and _among(hashes, [record["files"]]).any()
        ):
            raise UsageError(
                f"The model was trained on frames of {manifest.root} at {record['depth_scale']:g} to the "
                f"metre, and they are now read at {manifest.depth_scale:g}. Train again, or run: "
                f"dcae data index {manifest.root} --depth-scale {record['depth_scale']:g}"
            )
    elif "drives" in notes and manifest.digest != notes["data"]["digest"]:
        # A checkpoint of the first release knows only the first frame of each block that it trained on.
        firsts = tuple(filter(None, map(splits.first_hash_of, notes["drives"])))
        if any(digest.startswith(firsts) for digest in hashes):
            raise UsageError(
                f"{manifest.root} or its split has changed since the model was trained on it. Give that "
                f"run's manifests/{notes['data']['digest']}.parquet as --data, train again, or score "
                "new frames."
            )


def _depth_hashes(frames: Frames) -> Iterable[str]:
    def hashed(index: int) -> str:
        return xxh3_128_hexdigest(np.ascontiguousarray(frames.sparse_m(index, ALL, ALL)).data)

    return threaded(hashed, range(len(frames)))


def _packed(hashes: Iterable[str]) -> str:
    return base64.b64encode(b"".join(sorted({bytes.fromhex(each)[:_BYTES] for each in hashes}))).decode()


def _among(hashes: Iterable[str], packed: Iterable[str]) -> np.ndarray:
    content = b"".join(map(base64.b64decode, packed))
    known = {content[at : at + _BYTES] for at in range(0, len(content), _BYTES)}
    return np.array([bytes.fromhex(each)[:_BYTES] in known for each in hashes], bool)
