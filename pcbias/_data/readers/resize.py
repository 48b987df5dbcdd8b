"""The one way in which images are resized, so that every format gives the same pixels."""

import numpy as np


def square(image: np.ndarray, size: int) -> np.ndarray:
    """The central square of [channels, height, width], resized with an antialiased linear filter.

    Nothing is rounded, so bytes and floats give the same values.
    """
    from PIL import Image

    side = min(image.shape[1:])
    top, left = ((length - side) // 2 for length in image.shape[1:])
    image = image[:, top : top + side, left : left + side]
    if side == size:
        return image.copy()
    image = image.astype(np.result_type(image, np.float32))
    # Pillow works in float32, which would lose the detail of values far from zero.
    offset = np.trunc(image.mean() / 1024) * 1024
    planes = [
        np.asarray(Image.fromarray(plane).resize((size, size), Image.Resampling.BILINEAR))
        for plane in (image - offset).astype(np.float32)
    ]
    return np.stack(planes).astype(image.dtype) + offset
