"""Decodes text files, whole or in chunks of complete lines."""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO, NamedTuple

import chardet
import numpy as np

from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.tables.limits import MIB, ReadLimits, make_limit_error

FIRST_CHUNK_BYTES = 128 * 1024
CHUNK_BYTES = 4 * MIB
SAMPLE_BYTES = MIB
MAX_INVALID_UTF8_FRACTION = 0.35  # some GBK characters are valid UTF-8 by chance
MAX_CELLS_PER_LINE_LIMIT = 16  # a line may be this many times as long as the limit on a cell
# Below this, the text has no words to judge by, such as a lone £, and chardet's choice among all codecs is arbitrary.
MIN_CONFIDENCE = 0.005
COMMON_ENCODINGS = ("cp1252", "gb18030")

_NON_ASCII_PATTERN = re.compile(rb"[\x80-\xff]+")


class Chunk(NamedTuple):
    """Complete lines, encoded as UTF-8."""

    first_line_number: int
    line_count: int
    data: bytes


def detect_encoding(file: BinaryIO) -> str | None:
    """Return the name of the codec for `file`, or None if it is binary."""
    file.seek(0)
    sample = b""
    while len(sample) < SAMPLE_BYTES and (data := file.read(FIRST_CHUNK_BYTES) + file.readline(MIB)):
        if not sample or not data.isascii():  # the only accent may be at the end of a large file
            sample += data
    if b"\0" not in sample and not sample.isascii():
        if _is_mostly_utf8(sample):
            return "utf-8-sig" if sample.startswith(codecs.BOM_UTF8) else "utf-8"
        sample = b"\n".join(line for line in dict.fromkeys(sample.splitlines()) if not line.isascii())
    detect = partial(chardet.detect, sample, max_bytes=len(sample) + 1, prefer_superset=not sample.isascii())
    result = detect()
    if result["confidence"] < MIN_CONFIDENCE:
        result = detect(include_encodings=COMMON_ENCODINGS)
    encoding = result["encoding"]
    # Windows writes Big5 with the extensions of code page 950.
    return encoding and codecs.lookup({"ascii": "utf-8", "Big5": "cp950"}.get(encoding, encoding)).name


def _is_mostly_utf8(sample: bytes) -> bool:
    """UTF-8 with a stray byte must fail at that byte's line. Any single-byte codec would garble all other lines."""
    sequences = _NON_ASCII_PATTERN.findall(sample)
    invalid_count = sum("\ufffd" in sequence.decode(errors="replace") for sequence in sequences)
    return invalid_count <= MAX_INVALID_UTF8_FRACTION * len(sequences)


def resolve_encoding(name: str) -> str:
    """Return the canonical name of the text codec that the `encoding` option names."""
    try:
        b"a".decode(name, "replace")
        return codecs.lookup(name).name
    except LookupError, ValueError:
        message = f"'encoding' is {format_value(name)}, which is not known. Try utf-8, utf-16, cp1252, gb18030 or big5."
        raise InvalidInputError("bad_option", message, field="encoding") from None


def _make_decode_error(error: UnicodeError, data: bytes, first_line_number: int, encoding: str) -> InvalidInputError:
    line_number = first_line_number + data[: getattr(error, "start", 0)].count(b"\n")
    message = (
        f"Line {line_number} is not {encoding} text. Correct that line, set 'encoding', or save the file as UTF-8."
    )
    return InvalidInputError("bad_encoding", message, line=line_number, field="encoding")


def decode_file(file: BinaryIO, encoding: str) -> str:
    """Return the whole text of `file`, without a byte order mark."""
    file.seek(0)
    data = file.read()
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise _make_decode_error(error, data, 1, encoding) from None


def read_chunks(file: BinaryIO, encoding: str, limits: ReadLimits) -> Iterator[Chunk]:
    """Yield the lines of `file` in chunks. Each call seeks to its own offset, so calls may be interleaved."""
    decoder = codecs.getincrementaldecoder(encoding)()
    offset = 0
    line_number = 1
    partial_line = b""
    is_last = False
    while not is_last:
        file.seek(offset)
        size = CHUNK_BYTES if offset else FIRST_CHUNK_BYTES
        data = file.read(size)
        is_first = offset == 0
        is_last = len(data) < size
        offset += len(data)
        if not (encoding.startswith("utf-8") and data.isascii() and not decoder.getstate()[0]):
            try:
                data = decoder.decode(data, final=is_last).encode()
            except UnicodeError as error:
                raise _make_decode_error(error, data, line_number, encoding) from None
        if is_first:
            data = data.removeprefix(codecs.BOM_UTF8)
        if is_last:
            data = (partial_line + data).rstrip(b"\x1a\x00")
            partial_line = b""
            if data and not data.endswith(b"\n"):
                data += b"\n"
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1  # a final \r may be the start of \r\n
        if end:
            lines = b"".join((partial_line, memoryview(data)[:end]))
            partial_line = b""
            line_count = _count_lines(lines)
            yield Chunk(line_number, line_count, lines)
            line_number += line_count
        partial_line += data[end:]
        if len(partial_line) > MAX_CELLS_PER_LINE_LIMIT * max(limits.max_cell_bytes, MIB):
            raise make_limit_error(
                limits, "max_cell_bytes", f"A cell in line {line_number} is too long", line=line_number
            )


def _count_lines(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)
    is_newline = codes == ord("\n")
    line_count = int(np.count_nonzero(is_newline))
    if b"\r" in data:
        is_return = codes == ord("\r")
        line_count += int(np.count_nonzero(is_return[:-1] & ~is_newline[1:]) + is_return[-1])
    return line_count
