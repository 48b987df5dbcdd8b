"""A checksum of a whole Parquet file, inside the file.

Parquet's own checksums cover the pages, and leave out their headers and the footer. The seal lies
between the last page and the footer, where no reader looks, since the footer gives every offset.
"""

import zlib

_MAGIC = b"pcbias\x00\x01"
_LENGTH = len(_MAGIC) + 4


def sealed(parquet: memoryview) -> bytes:
    footer = _footer(parquet)
    pages, rest = parquet[:footer], parquet[footer:]
    return b"".join([pages, _MAGIC, _checksum(pages, rest), rest])


def intact(content: bytes) -> bool | None:
    """Whether every byte is as it was written. None if the file has no seal to tell by."""
    view = memoryview(content)
    if (start := _footer(view) - _LENGTH) < 0:
        return None
    marked = view[start : start + len(_MAGIC)] == _MAGIC
    stated = view[start + len(_MAGIC) : start + _LENGTH]
    matches = stated == _checksum(view[:start], view[start + _LENGTH :])
    return (marked and matches) if marked or matches else None


def _footer(parquet: memoryview) -> int:
    """Where it starts. A file ends with the footer, its length and four magic bytes."""
    return len(parquet) - 8 - int.from_bytes(parquet[-8:-4], "little")


def _checksum(pages: memoryview, rest: memoryview) -> bytes:
    return zlib.crc32(rest, zlib.crc32(pages)).to_bytes(4, "little")
