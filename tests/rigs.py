"""A small camera and scanner, frames of theirs, and the command line in this process."""

import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from dcae_platform.cli import app
from dcae_storage import codec

CAMERA = np.array([[50, 0, 32, 4], [0, 50, 24, 0], [0, 0, 1, 0]], float)
TURN, SHIFT = np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]], float), np.array([0, -0.1, -0.3])
RECTIFY = np.array([[0.8, 0.6, 0], [-0.6, 0.8, 0], [0, 0, 1]])
POSE = np.column_stack([TURN, SHIFT])
PROJECTION = CAMERA @ np.vstack([RECTIFY @ POSE, (0, 0, 0, 1)])
CALIBRATIONS = {
    "object": {"calib.txt": {"P2": CAMERA, "R0_rect": RECTIFY, "Tr_velo_to_cam": POSE}},
    "odometry": {"calib.txt": {"P0": 0 * CAMERA, "P2": CAMERA, "Tr": RECTIFY @ POSE}},
    "raw": {
        "calib_cam_to_cam.txt": {
            "R_rect_00": RECTIFY,
            "R_rect_02": TURN,
            "P_rect_02": CAMERA,
            "S_rect_02": (64, 48),
        },
        "calib_velo_to_cam.txt": {"R": TURN, "T": SHIFT},
    },
}


def calibrate(folder, kind):
    for name, entries in CALIBRATIONS[kind].items():
        lines = [f"{key}: {' '.join(map(str, np.ravel(values)))}" for key, values in entries.items()]
        (folder / name).write_text("\n".join(["calib_time: 15-Mar-2012 11:37:16", *lines]))
    return [folder / name for name in CALIBRATIONS[kind]]


def scan_of(pixels):
    """The scanner's points for rows of (column, row, depth)."""
    seen = np.array([(u * z, v * z, z) for u, v, z in pixels]) - PROJECTION[:, 3]
    return np.pad(np.linalg.solve(PROJECTION[:, :3], seen.T).T, ((0, 0), (0, 1))).astype("<f4").tobytes()


def dcae(*arguments):
    """In this process, which saves importing PyTorch. A refusal is raised."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def faults(*arguments):
    """What `dcae predict` ends with, when it could not use some files."""
    return str(dcae("predict", *arguments).exception)


def scores(*arguments):
    return json.loads(dcae("evaluate", "--json", *arguments).stdout)


def dense(seed=0, size=(48, 64)):
    """A slope from 40 m to 5 m, in quarters of a metre, which 256 and 1000 to the metre both hold."""
    slope_m = np.linspace(38, 5, size[0])[:, None] + np.random.default_rng(seed).integers(8, size=size) / 4
    return (np.round(4 * slope_m) / 4).astype(np.float32)


def thinned(seed=0, size=(48, 64)):
    return dense(seed, size) * (np.random.default_rng([seed, 1]).random(size) < 0.1)


def put(path, content, scale=256):
    """Text, bytes, an image, or metres as the suffix says."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str | bytes):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    elif path.suffix == ".npy":
        np.save(path, content)
    elif content.dtype in (np.uint8, np.uint16):
        Image.fromarray(content).save(path)
    else:
        codec.write_depth(path, content, scale)
    return path


def photo(seed=0, size=(48, 64)):
    return np.random.default_rng(seed).integers(256, size=(*size, 3), dtype=np.uint8)


def line(values):
    return " ".join(map(repr, np.ravel(values).tolist()))


@pytest.fixture
def own_folders(own_cache, tmp_path, monkeypatch):
    """A cache, and a place for the manifests of read-only data, that no other test shares."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "kept"))
