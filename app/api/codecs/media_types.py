"""Content negotiation for tables."""

from collections.abc import Collection
from functools import lru_cache

from app.services.options import TableFormat

MEDIA_TYPE_BY_FORMAT = {
    TableFormat.CSV: "text/csv",
    TableFormat.ARROW: "application/vnd.apache.arrow.stream",
    TableFormat.PARQUET: "application/vnd.apache.parquet",
    TableFormat.JSON_LINES: "application/jsonl",
}
_FORMAT_BY_MEDIA_TYPE = {media_type: table_format for table_format, media_type in MEDIA_TYPE_BY_FORMAT.items()} | {
    "application/x-ndjson": TableFormat.JSON_LINES,
}


@lru_cache(maxsize=64)
def get_content_format(content_type: bytes) -> TableFormat | None:
    """Return the table format that a Content-Type header names, if it names one."""
    return _FORMAT_BY_MEDIA_TYPE.get(content_type.decode("latin-1").partition(";")[0].strip().lower())


@lru_cache(maxsize=64)
def negotiate_format(accept: bytes, offered_formats: Collection[TableFormat]) -> TableFormat | None:
    """Return the offered format with the highest quality in an Accept header. Wildcards select none."""
    best_format = None
    best_quality = 0.0
    for media_range in accept.split(b","):
        table_format = get_content_format(media_range)
        try:
            quality = float(media_range.partition(b"q=")[2].partition(b";")[0] or 1)
        except ValueError:
            continue
        if table_format in offered_formats and quality > best_quality:
            best_format = table_format
            best_quality = quality
    return best_format
