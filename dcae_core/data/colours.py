"""Changing an image's colours."""

import cv2
import numpy as np

LUMA = (0.299, 0.587, 0.114)


def jitter_matrix(image: np.ndarray, brightness: float, contrast: float, saturation: float) -> np.ndarray:
    """(C, C + 1) for an image (H, W, C). All three changes are linear, so one pass makes them.

    Contrast scales about the image's mean grey, and saturation about each pixel's grey.
    """
    channels = image.shape[2]
    luma = np.array(LUMA if channels == 3 else [1])
    mean = luma @ cv2.mean(np.ascontiguousarray(image))[:channels]
    mixing = saturation * np.eye(channels) + (1 - saturation) * luma
    return brightness * np.column_stack([contrast * mixing, np.full(channels, (1 - contrast) * mean)])


def recoloured(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return cv2.transform(np.ascontiguousarray(image), matrix).reshape(image.shape)
