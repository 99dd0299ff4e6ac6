"""A camera's poses, as KITTI's and TUM's text files have them."""

import numpy as np

from dcae_storage.bucket import Location
from dcae_storage.errors import DataError
from dcae_storage.formats.text import lines_of, numbers_in, read_text

_MAX_BYTES = 200_000_000


def read_trajectory(path: Location) -> np.ndarray:
    """(N, 4, 4). A line has a 3x4 or 4x4 matrix, or `time x y z qx qy qz qw`. One matrix may span lines."""
    rows = [numbers_in(line, str(path)) for line in lines_of(read_text(path, _MAX_BYTES))]
    if [len(row) for row in rows] in ([4] * 3, [4] * 4):
        rows = [np.concatenate(rows)]
    widths, poses = {len(row) for row in rows}, np.tile(np.eye(4), (len(rows), 1, 1))
    if widths in ({12}, {16}):
        poses.reshape(-1, 16)[:, : len(rows[0])] = rows
    elif widths == {8} and np.allclose(np.linalg.norm(np.array(rows)[:, 4:], axis=1), 1, atol=0.01):
        from scipy.spatial.transform import Rotation

        poses[:, :3, 3] = np.array(rows)[:, 1:4]
        poses[:, :3, :3] = Rotation.from_quat(np.array(rows)[:, 4:]).as_matrix()
    else:
        poses = np.zeros((1, 4, 4))
    if not is_rigid(poses):
        raise DataError(
            f"{path} holds no poses. Each line needs a rotation and shift from the camera to the world, as "
            "12 or 16 numbers row by row, or as 'time x y z qx qy qz qw'. Mend it, or move it away."
        )
    return poses


def is_rigid(poses: np.ndarray) -> bool:
    """Whether each of (..., 3 or 4, 4) is a rotation and a shift, with no mirroring."""
    turns = poses[..., :3, :3]
    return bool(
        np.isfinite(poses).all()
        and np.allclose(turns @ turns.swapaxes(-1, -2), np.eye(3), atol=0.01)
        and (np.linalg.det(turns) > 0).all()
        and np.allclose(poses[..., 3:, :], (0, 0, 0, 1), atol=1e-6)
    )
