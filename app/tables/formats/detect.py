"""Detects the format of a file from its content."""

import errno
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

import pyarrow as pa

from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.tables.formats.arff_records import ARFF_PATTERN, open_arff
from app.tables.formats.arrow_ipc import ARROW_FILE_MAGIC, ARROW_STREAM_MAGIC, open_arrow
from app.tables.formats.delimited import open_delimited
from app.tables.formats.encoding import decode_file, detect_encoding, resolve_encoding
from app.tables.formats.json_records import JSON_PATTERN, open_json
from app.tables.formats.parquet import open_parquet
from app.tables.formats.workbook import OLE_MAGIC, ZIP_MAGIC, open_workbook
from app.tables.limits import MIB, check_limit
from app.tables.raw_table import RawTable, ReadRequest

SIGNATURE_BYTES = 64 * 1024  # an ARFF file may start with a long comment
PARSED_BYTES_PER_TEXT_BYTE = 8  # for the formats that are parsed into Python objects

_FORMATS_HINT = "Use delimited text (CSV), xlsx, xls, ods, JSON, JSON Lines, Parquet, Arrow or ARFF."
_GZIP_MAGIC = b"\x1f\x8b"
_ARCHIVE_MAGIC = b"knn-service archive\n"
_PARQUET_PATTERN = re.compile(rb"PAR1[\x00-\x1f]")
_MARKUP_PATTERN = re.compile(r"\s*(?:<\?xml|<!doctype|<html|<table|%PDF)", re.I)


@contextmanager
def translate_read_errors() -> Iterator[None]:
    """Convert the exceptions that libraries raise for a corrupt file to `InvalidInputError`."""
    try:
        yield
    except UnicodeError:
        message = "The file contains text that is not valid Unicode. Save it as UTF-8."
        raise InvalidInputError("bad_encoding", message, field="encoding") from None
    except RecursionError:
        raise InvalidInputError(
            "bad_json", "The file is nested too deeply to be a table. Use a list of rows."
        ) from None
    except (pa.ArrowException, zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise  # a failure of this machine, not of the file
        message = f"The file is damaged or truncated ({format_value(str(error))}). Save it again."
        raise InvalidInputError("unreadable_file", message) from None


def open_raw_table(file: BinaryIO, request: ReadRequest) -> RawTable:
    """Open the seekable `file`, which may be gzipped. It must stay open while the result is read."""
    if not _read_signature(file).startswith(_GZIP_MAGIC):
        return _open_uncompressed(file, file.seek(0, io.SEEK_END), request)
    file = cast(BinaryIO, gzip.GzipFile(fileobj=file, mode="rb"))
    size = 0
    while data := file.read(MIB):
        size += len(data)
        check_limit(size, request.limits, "max_unpacked_bytes", "The file is too large when unpacked")
    table = _open_uncompressed(file, size, request)
    table.source["compression"] = "gzip"
    return table


def _read_signature(file: BinaryIO) -> bytes:
    file.seek(0)
    signature = file.read(SIGNATURE_BYTES)
    file.seek(0)
    return signature


def _open_uncompressed(file: BinaryIO, size: int, request: ReadRequest) -> RawTable:
    signature = _read_signature(file)
    if signature.startswith((ZIP_MAGIC, OLE_MAGIC)):
        return open_workbook(file, request)
    if _PARQUET_PATTERN.match(signature):
        return open_parquet(file, request)
    if signature.startswith((ARROW_FILE_MAGIC, ARROW_STREAM_MAGIC)):
        return open_arrow(file, request)
    if signature.startswith(_ARCHIVE_MAGIC):
        message = "The file is a model archive (.knn), not a table. Import it as an archive."
        raise InvalidInputError("unknown_format", message)

    options = request.options
    encoding = resolve_encoding(options.encoding) if options.encoding else detect_encoding(file)
    if encoding is None:
        message = f"The file is not text, or needs 'encoding' to be set. {_FORMATS_HINT}"
        raise InvalidInputError("unknown_format", message, field="encoding")
    start = signature.decode(encoding, "replace").removeprefix("\ufeff")
    if _MARKUP_PATTERN.match(start):
        raise InvalidInputError("unknown_format", f"The file is a web page, XML or PDF. {_FORMATS_HINT}")
    for pattern, open_text in ((JSON_PATTERN, open_json), (ARFF_PATTERN, open_arff)):
        if not options.separator and pattern.match(start):
            parsed_size = PARSED_BYTES_PER_TEXT_BYTE * size
            check_limit(parsed_size, request.limits, "max_unpacked_bytes", "The file is too large once parsed")
            return open_text(decode_file(file, encoding), encoding, request)
    return open_delimited(file, encoding, request)
