"""Steps shared by the use cases that read a file of rows."""

import hashlib
from io import BufferedReader
from typing import BinaryIO, cast

from app.core.arrays import Int64Array
from app.model import ErrorLocator


def make_line_locator(line_numbers: Int64Array) -> ErrorLocator:
    """Return a locator that names the row at index i by `line_numbers[i]`."""
    return lambda index, error: error.with_location(f"Line {line_numbers[index]}", line=int(line_numbers[index]))


def compute_file_digest(file: BinaryIO, options: str) -> bytes:
    """Return a digest of the whole file and `options`, and rewind the file."""
    file.seek(0)
    digest = hashlib.file_digest(cast(BufferedReader, file), "sha256")
    digest.update(options.encode())
    file.seek(0)
    return digest.digest()
