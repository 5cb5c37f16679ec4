"""The container of an archive: a signature, a format number, and frames.

A frame is its length, its content, and the checksum of all contents so far. Numbers are little-endian.
"""

import os
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from app.core.errors import InvalidInputError
from app.storage.checksums import CHECKSUM_BYTES, INITIAL_CHECKSUM, encode_checksum, update_checksum

ARCHIVE_FORMAT = 2
SIGNATURE = b"knn-service archive\n"
_FORMAT_NUMBER = struct.Struct("<I")
_FRAME_LENGTH = struct.Struct("<Q")


def make_archive_error(reason: str) -> InvalidInputError:
    return InvalidInputError("bad_archive", f"The archive is damaged or was edited: {reason}. Download it again.")


def require(condition: object, reason: str) -> None:
    if not condition:
        raise make_archive_error(reason)


def write_frames(contents: Iterable[bytes], archive_format: int = ARCHIVE_FORMAT) -> Iterator[bytes]:
    """Yield the header, and then one frame for each of `contents`."""
    yield SIGNATURE + _FORMAT_NUMBER.pack(archive_format)
    checksum = INITIAL_CHECKSUM
    for content in contents:
        checksum = update_checksum(content, checksum)
        yield _FRAME_LENGTH.pack(len(content)) + content + encode_checksum(checksum)


def read_frames(file: BinaryIO) -> tuple[int, Iterator[bytes]]:
    """Return the format of a seekable archive, and a lazy iterator over the verified contents of its frames."""
    file_size = file.seek(0, os.SEEK_END)
    file.seek(0)

    def read_exactly(byte_count: int) -> bytes:
        require(byte_count <= file_size - file.tell(), "it is cut short")
        return file.read(byte_count)

    def iterate_contents() -> Iterator[bytes]:
        checksum = INITIAL_CHECKSUM
        while (offset := file.tell()) < file_size:
            content = read_exactly(*_FRAME_LENGTH.unpack(read_exactly(_FRAME_LENGTH.size)))
            checksum = update_checksum(content, checksum)
            require(
                read_exactly(CHECKSUM_BYTES) == encode_checksum(checksum),
                f"the frame at byte {offset:,} fails its checksum",
            )
            yield content

    if file.read(len(SIGNATURE)) != SIGNATURE:
        message = "This is not a model's archive. Get one from GET /models/{name}/archive or `knn fit`."
        raise InvalidInputError("not_an_archive", message)
    (archive_format,) = _FORMAT_NUMBER.unpack(read_exactly(_FORMAT_NUMBER.size))
    if archive_format > ARCHIVE_FORMAT:
        message = f"The archive has format {archive_format}, and this release reads up to format {ARCHIVE_FORMAT}."
        raise InvalidInputError("newer_archive", f"{message} Upgrade knn-service here.")
    require(archive_format >= 1, f"there is no format {archive_format}")
    return archive_format, iterate_contents()
