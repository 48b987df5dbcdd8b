"""Decodes images of any mode into grey or RGB arrays from 0 to 255, and resizes them."""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np

from pcbias._base.errors import InputError, first_line
from pcbias._data.readers.files import IMAGES
from pcbias._data.readers.part import PictureHeader, Pictures, channels_first

if TYPE_CHECKING:
    from PIL.Image import Image

Picture: TypeAlias = "Path | IO[bytes] | Image | np.ndarray"

# Tags of TIFF and EXIF. An extra sample of 1 is an opacity that the colours are multiplied by.
_BITS, _ORIENTATION, _PLANAR, _EXTRA = 258, 274, 284, 338


def pictures(
    fetch: Callable[[np.ndarray], Iterable[Picture]], where: Callable[[int], str]
) -> Pictures:
    """`fetch(rows)` yields those rows' pictures, which need not be open yet."""

    def headers(rows: np.ndarray) -> Iterator[PictureHeader]:
        for row, picture in zip(rows, fetch(rows), strict=True):
            if isinstance(picture, np.ndarray):
                yield PictureHeader(channels_first(picture[None]).shape[1:], maybe_grey=False)
                continue
            with _opened(picture, where(row)) as image:
                shape = (1 if _is_grey(image) else 3, image.height, image.width)
                header = PictureHeader(shape, maybe_grey=image.mode != "RGB")
            yield header

    def decode(rows: np.ndarray, size: int | None) -> Iterator[np.ndarray]:
        for row, picture in zip(rows, fetch(rows), strict=True):
            if not isinstance(picture, np.ndarray):
                with _opened(picture, where(row)) as image:
                    if size and image is not picture:
                        # A JPEG decodes many times faster at a half to an eighth of its size.
                        image.draft(None, (4 * size, 4 * size))
                    deep = _deep_colour(image) if image is not picture else None
                    picture = _pixels(image) if deep is None else deep
                yield picture
            else:
                yield channels_first(picture[None])[0]

    return Pictures(headers, decode)


def square(image: np.ndarray, size: int) -> np.ndarray:
    """The central square of [channels, height, width], resized with an antialiased linear filter.

    Every format is resized here. Nothing is rounded, so bytes and floats give the same values.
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


@contextlib.contextmanager
def _opened(picture: "Path | IO[bytes] | Image", where: str) -> Iterator["Image"]:
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore"):  # About odd metadata, which isn't used.
            if isinstance(picture, Image.Image):
                yield picture
                return
            # Given a path, Pillow maps a plain TIFF into memory and scrambles a turned one.
            file = picture.open("rb") if isinstance(picture, Path) else picture
            # Without `formats`, it would try some that run other programs, such as PostScript.
            with file, Image.open(file, formats=list(IMAGES)) as image:
                _refuse_stack(image)
                yield image
    except Exception as error:  # Pillow's decoders raise many kinds for a damaged file.
        cause = getattr(error, "strerror", None) or first_line(error)
        if isinstance(error, UnidentifiedImageError):
            cause = f"it is damaged, or none of {', '.join(IMAGES)}"
        raise InputError(
            f"{where} can't be read as an image ({cause}). Replace it, or remove it."
        ) from error


def _refuse_stack(image: "Image") -> None:
    """A TIFF's pages of one size are channels or slices. Smaller ones are previews."""
    if image.format == "TIFF" and getattr(image, "is_animated", False):
        size = image.size
        image.seek(1)
        if image.size == size:
            raise ValueError("it is a stack of pages, which an .npz file can hold as channels")
        image.seek(0)


def _is_grey(image: "Image") -> bool:
    return image.mode in ("1", "L", "LA", "La", "F") or image.mode.startswith("I")


def _deep_colour(image: Any) -> np.ndarray | None:
    """As `_pixels`, for a file whose channels Pillow would cut to 8 bits. Else None."""
    if _is_grey(image) or image.format not in ("PNG", "TIFF", "PPM"):
        return None
    decoder, _, offset, how = image.tile[0]
    if image.format == "PPM":
        deep = decoder != "raw" and how[-1] > 255
    else:
        deep = 16 in image.tag_v2.get(_BITS, ()) if image.format == "TIFF" else ";16" in how
    if not deep:
        return None
    if image.mode == "CMYK":
        raise ValueError("16-bit colour must be saved as RGB, and not CMYK")
    import imagecodecs
    from PIL import Image

    image.fp.seek(0)
    content, (width, height) = image.fp.read(), image.size
    tags = image.getexif()
    if image.format == "PPM":  # Its samples are those of a grey picture three times as wide.
        header = f"P{5 if decoder == 'ppm' else 2} {3 * width} {height} {how[-1]}\n".encode()
        x = np.asarray(Image.open(io.BytesIO(header + content[offset:]))).reshape(height, width, 3)
    elif image.format == "PNG":
        x = imagecodecs.png_decode(content)
    else:
        x = imagecodecs.tiff_decode(content)
    x = (x if tags.get(_PLANAR) == 2 and image.format == "TIFF" else np.moveaxis(x, 2, 0)) / 257
    if image.has_transparency_data:
        opaque = x[-1] / 255
        x = x[:-1] * (1 if tags.get(_EXTRA) in (1, (1,)) else opaque) + 255 * (1 - opaque)
    turn = tags.get(_ORIENTATION)
    x = x[:3].swapaxes(1, 2) if turn in (5, 6, 7, 8) else x[:3]
    return x[:, :: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]


def _pixels(image: "Image") -> np.ndarray:
    """Upright, as [channels, height, width], with anything transparent laid over white."""
    from PIL import Image, ImageOps

    sixteen_bit = image.mode.startswith("I;16") or (image.mode == "I" and image.format != "TIFF")
    mode = "L" if _is_grey(image) else "RGB"
    image = ImageOps.exif_transpose(image)
    if sixteen_bit:
        return np.asarray(image)[None] / 257
    if image.mode in ("I", "F"):
        return np.asarray(image)[None]
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image.convert(mode))).transpose(2, 0, 1)
