"""The images or texts that an encoder is given. Each is read once first, to check and hash it."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.data import Data
from pcbias._data.encoders.files import IMAGES, TEXT, EncoderFiles, find
from pcbias._data.gather import Chosen, as_pictures, gather
from pcbias._data.readers.images import square
from pcbias._data.readers.part import Numbers, Texts

_THUMBNAIL = 64
_DECODED = 128  # A large JPEG is decoded at no less than four times this.


@dataclass(frozen=True, eq=False)
class Originals:
    """A dataset's images or texts, with the training split first."""

    encoder: EncoderFiles
    kind: str
    keys: list[bytes]  # A hash of each.
    fetch: Callable[[np.ndarray], Iterator[Any]]  # Yields those at some ascending positions.
    texts: Sequence[str] | None = None
    thumbnails: np.ndarray | None = None


def read_originals(train: Chosen, test: Chosen, data: Data, notes: list[str]) -> Originals:
    if not data.encoder:
        raise InputError(
            "--text-column needs a model to embed the texts. Add one, such as "
            "--encoder sentence-transformers/all-MiniLM-L6-v2."
        )
    encoder, origin = find(str(data.encoder)), train[0][0].origin
    kind = TEXT if data.text_column else IMAGES
    if kind not in encoder.takes:
        remedy = (
            "Name a table's column of texts with --text-column, or choose"
            if kind == IMAGES
            else "Choose"
        )
        raise InputError(
            f"The encoder {encoder.name} takes {encoder.takes[0]}. {remedy} a model for {kind}."
        )
    if kind == IMAGES:
        return _images(encoder, _decoder(train, test, data.image_size, notes), train + test)
    texts = []
    for part, rows in train + test:
        if not isinstance(part.inputs, Texts):
            raise InputError(f"{origin} holds images, so leave --text-column out.")
        texts += [part.inputs.cells[row] for row in rows]
    keys = [hashlib.sha256(text.encode(errors="replace")).digest() for text in texts]
    return Originals(encoder, kind, keys, lambda places: (texts[i] for i in places), texts)


def _decoder(
    train: Chosen, test: Chosen, size: int | None, notes: list[str]
) -> Callable[[np.ndarray], Iterator[np.ndarray]]:
    """Files are decoded again when they are wanted, since photos at full size may not fit."""
    if all(isinstance(part.inputs, Numbers) for part, _ in train + test):
        x = np.concatenate(gather(train, test, size, notes))
        if x.shape[2:] == (1, 1):
            raise InputError(
                f"{train[0][0].origin} has rows of features, and an encoder takes images or texts. "
                "Leave --encoder out, or name a column of texts with --text-column."
            )
        return lambda places: (x[i] for i in places)

    def decode(places: np.ndarray) -> Iterator[np.ndarray]:
        start = 0
        for part, rows in train + test:
            own = places[(start <= places) & (places < start + len(rows))] - start
            for image in as_pictures(part).decode(rows[own], size or _DECODED) if len(own) else ():
                yield square(image, size) if size else image
            start += len(rows)

    return decode


def _images(
    encoder: EncoderFiles, decode: Callable[[np.ndarray], Iterator[np.ndarray]], chosen: Chosen
) -> Originals:
    hashes, small, low, high = [], list[np.ndarray](), np.inf, -np.inf
    places = ((part, row) for part, rows in chosen for row in rows)
    total = sum(len(rows) for _, rows in chosen)
    for (part, row), image in zip(places, decode(np.arange(total)), strict=True):
        if len(image) not in (1, 3) or not np.isfinite(image).all():
            raise InputError(f"{part.where(row)} must have 1 or 3 channels of finite values.")
        content = repr(image.shape).encode() + np.ascontiguousarray(image, "<f4").tobytes()
        hashes.append(hashlib.sha256(content).digest())
        low, high = min(low, float(image.min())), max(high, float(image.max()))
        side = small[0].shape[1] if small else min(_THUMBNAIL, *image.shape[1:])
        shown = (
            image if image.shape[1:] == (side, side) else square(image, side).astype(image.dtype)
        )
        small.append(np.broadcast_to(shown, (3, side, side)))
    # Values that aren't on the scale of bytes are stretched to it.
    low, high = (0, 255) if low >= 0 and 64 <= high <= 255 else (low, high)

    def as_bytes(image: np.ndarray) -> np.ndarray:
        scaled = ((image.astype(np.float32) - low) * (255 / (high - low or 1))).round()
        return np.broadcast_to(scaled.clip(0, 255).astype(np.uint8), (3, *image.shape[1:]))

    keys = [
        hashlib.sha256(each + repr((float(low), float(high))).encode()).digest() for each in hashes
    ]
    return Originals(
        encoder, IMAGES, keys, lambda at: map(as_bytes, decode(at)), None, np.stack(small)
    )
