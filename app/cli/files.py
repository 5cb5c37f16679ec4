"""The input and output files of the commands. `-` is standard input or standard output."""

import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from app.core.errors import InvalidInputError

STANDARD_STREAM = Path("-")


@contextmanager
def open_input(path: Path) -> Iterator[BinaryIO]:
    """Open a file that supports seeking. A pipe is first copied to a temporary file, which has no name."""
    with open(sys.stdin.fileno(), "rb", closefd=False) if path == STANDARD_STREAM else path.open("rb") as file:
        if file.seekable() and file.tell() == 0:
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            yield copy


def write_output(path: Path, chunks: Iterable[bytes]) -> None:
    """Write `chunks`. A regular file is replaced atomically, so a failure leaves its previous content."""
    if path == STANDARD_STREAM:
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
        return
    if path.exists() and not path.is_file():  # a device or a named pipe
        with path.open("wb") as file:
            file.writelines(chunks)
        return
    path = path.resolve()
    temporary_path = path.with_name(f".knn-{secrets.token_hex(8)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary_path)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def check_output_path(path: Path, *input_paths: Path) -> None:
    """Raise InvalidInputError, before any long work, if `path` has no directory or is one of the inputs."""
    if path == STANDARD_STREAM:
        return
    if not path.parent.is_dir():
        raise InvalidInputError("bad_options", f"--output: the directory '{path.parent}' does not exist.")
    if path.is_file() and any(other.is_file() and path.samefile(other) for other in input_paths):
        raise InvalidInputError("bad_options", f"--output: '{path}' is also an input. Choose another file.")
