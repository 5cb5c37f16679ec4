"""The checksum of stored blobs, archive frames and index files."""

import zlib
from collections.abc import Buffer

CHECKSUM_BYTES = 4
# Not 0, so that a blob of zeros does not pass for empty content.
INITIAL_CHECKSUM = 1


def update_checksum(content: Buffer, checksum: int = INITIAL_CHECKSUM) -> int:
    """Return the CRC-32 of `content`, continuing from `checksum`."""
    return zlib.crc32(content, checksum)


def encode_checksum(checksum: int) -> bytes:
    return checksum.to_bytes(CHECKSUM_BYTES, "little")


def append_checksum(content: bytes | memoryview) -> bytes:
    return b"".join([content, encode_checksum(update_checksum(content))])


def verify_checksum(blob: object) -> memoryview | None:
    """Return the content of a blob from `append_checksum`, or None if it is corrupt."""
    if not isinstance(blob, bytes | memoryview):
        return None
    content = memoryview(blob)[:-CHECKSUM_BYTES]
    return content if encode_checksum(update_checksum(content)) == blob[-CHECKSUM_BYTES:] else None
