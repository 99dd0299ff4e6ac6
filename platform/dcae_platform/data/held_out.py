"""Which training frames a search selects on."""

from collections import Counter

import numpy as np

from dcae_core.data.source import ALL
from dcae_storage.frames import Frames
from dcae_storage.work import threaded

_SHARE, _SCENES = 0.05, 4
_CELL, _CHANGED = 16, 1.1  # Pixels, and the ratio between two depths


def held_out(frames: Frames, eligible: np.ndarray) -> np.ndarray:
    """Mask of the frames to hold out, of those that are `eligible`.

    Whole drives, since neighbouring frames show one scene. The shortest give the most scenes for the fewest
    frames, but many of those are clips from a parked car, so drives whose view changes come first. A lone
    drive gives up its last tenth.
    """
    drives, numbers = frames.rows["drive"].to_numpy(), frames.rows["frame"].to_numpy()
    lengths = Counter(drives)
    if len(lengths) == 1:
        return eligible & (numbers >= np.quantile(numbers[eligible], 0.9))
    candidates = sorted(set(drives[eligible]))
    changes = list(
        threaded(lambda drive: _change(frames, np.flatnonzero(drives == drive), numbers), candidates)
    )
    still = {drive: change < max(changes) / 2 for drive, change in zip(candidates, changes, strict=True)}
    chosen: list[str] = []
    for drive in sorted(candidates, key=lambda drive: (still[drive], lengths[drive]))[: len(lengths) - 1]:
        count = sum(lengths[each] for each in chosen)
        enough = count >= _SHARE * len(drives) and len(chosen) >= min(_SCENES, len(lengths) // _SCENES)
        # Holding out most of the frames would leave another problem to search on.
        if not enough and count + lengths[drive] <= len(drives) / 2:
            chosen.append(drive)
    return np.isin(drives, chosen or [min(candidates, key=lengths.__getitem__)])


def _change(frames: Frames, drive: np.ndarray, numbers: np.ndarray) -> float:
    """The share of the view whose depth differs between a drive's first, middle and last frames."""
    cameras = frames.rows["camera"].to_numpy()
    clip = drive[cameras[drive] == cameras[drive[0]]]
    maps_m = [
        frames.sparse_m(int(at), ALL, ALL) for at in clip[np.argsort(numbers[clip])][[0, len(clip) // 2, -1]]
    ]
    rows, columns = np.min([each.shape for each in maps_m], axis=0) // _CELL
    cells_m = np.stack(
        [
            each[: rows * _CELL, : columns * _CELL].reshape(rows, _CELL, columns, _CELL).max((1, 3))
            for each in maps_m
        ]
    )
    seen = cells_m.all(0)
    return float((cells_m.max(0) > _CHANGED * cells_m.min(0))[seen].sum() / max(seen.sum(), 1))
