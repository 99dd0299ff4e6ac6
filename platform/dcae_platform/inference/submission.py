"""The zip that KITTI's depth completion benchmark takes."""

import threading
import zipfile
from pathlib import Path, PurePosixPath

import numpy as np

from dcae_core.errors import UsageError
from dcae_core.evaluator import Completed
from dcae_platform.console import PROGRESS
from dcae_platform.inference.inputs import Frame, Input, Needs, from_manifest
from dcae_platform.inference.model import Model
from dcae_platform.inference.predict import completed
from dcae_storage import codec, predictions
from dcae_storage.atomic import atomic_path
from dcae_storage.bucket import Location
from dcae_storage.errors import DataError, first_few
from dcae_storage.manifest import Manifest
from dcae_storage.work import threaded

FRAMES, SIZE = 1000, (352, 1216)
_MAX_PNG_BYTES = 4 << 20


def write_submission(model: Model, manifest: Manifest, out: Location) -> float:
    """The zip appears only if it passes `check_submission`, whose share this returns."""
    if (count := len(manifest.rows("test"))) != FRAMES:
        raise UsageError(
            f"{manifest.root} has {count:,} of the {FRAMES:,} frames of test_depth_completion_anonymous. "
            "Unpack data_depth_selection.zip there."
        )
    inputs, turn = (
        from_manifest(manifest, "test", Needs.of(model.config.method)),
        threading.Lock(),
    )
    with atomic_path(out) as scratch:
        with zipfile.ZipFile(scratch, "w") as archive:

            def store(given: Input, _: Frame, frame: Completed) -> list[str]:
                content = predictions.png_of(frame.depth_m, codec.KITTI_SCALE)
                with turn:
                    archive.writestr(f"{PurePosixPath(given.name).name}.png", content)
                return []

            if faults := completed(model, inputs, store, dense=True):
                raise DataError(f"The benchmark needs every frame. {first_few(faults)}")
        return check_submission(scratch)


def check_submission(path: Path) -> float:
    """Refuse what the benchmark would. Returns the share of pixels that have a depth."""
    expected = [f"{number:010d}.png" for number in range(FRAMES)]
    try:
        with zipfile.ZipFile(path) as archive:
            if sorted(names := archive.namelist()) != expected:
                extra, missing = sorted(set(names) - set(expected)), sorted(set(expected) - set(names))
                raise DataError(
                    f"The zip must hold {expected[0]} to {expected[-1]}, once each, at its root, and nothing "
                    f"else. Missing: {first_few(missing) or 'none'}. Extra: {first_few(extra) or 'none'}."
                )

            def covered(name: str) -> float:
                if archive.getinfo(name).file_size > _MAX_PNG_BYTES:
                    raise DataError(f"{name} in the zip is too large to be a frame's PNG. Write it again.")
                codes = codec.read_codes(Path(name), archive.read(name))
                if codes.shape != SIZE or not codes.any():
                    raise DataError(f"{name} in the zip must be {SIZE[1]}x{SIZE[0]}, and hold depth.")
                return np.count_nonzero(codes) / codes.size

            return float(np.mean(list(PROGRESS.track(threaded(covered, expected), FRAMES, "Checking"))))
    except zipfile.BadZipFile as error:
        raise DataError(f"{path} is not a whole zip file. Write it again.") from error
