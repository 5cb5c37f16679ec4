"""The SQL tables, which are the same on every database.

The first argument of each column is its stored name, which only a migration may change. `key` is its name in code.
"""

import hashlib
from typing import Any

from sqlalchemy import BigInteger, Column, Index, LargeBinary, MetaData, String, Table, text

# Position of a model's metadata among its blobs. The segments follow it.
METADATA_POSITION = 0

sql_metadata = MetaData()


def encode_text(value: str) -> bytes:
    return value.encode("utf-8", "surrogatepass")


def decode_text(content: bytes) -> str:
    return content.decode("utf-8", "surrogatepass")


def hash_text(value: str) -> bytes:
    """Hash a name or key, since no database can index arbitrary text of any length."""
    return hashlib.sha256(encode_text(value)).digest()


def _define_model_table(name: str, *columns: Column[Any], **options: Any) -> Table:
    return Table(name, sql_metadata, Column("model", LargeBinary, primary_key=True), *columns, **options)


def _define_integer(name: str, *, key: str, default: int | None = None) -> Column[int]:
    server_default = None if default is None else text(str(default))
    return Column(name, BigInteger, key=key, nullable=False, server_default=server_default)


def _define_binary(name: str, *, key: str) -> Column[bytes]:
    return Column(name, LargeBinary, key=key, nullable=False)


formats = Table("knn_format", sql_metadata, _define_integer("version", key="version"))

models = _define_model_table(
    "knn_models",
    Column("uid", String, key="uid", nullable=False),
    _define_integer("version", key="version"),
    _define_integer("fitted", key="fit_version"),
    _define_integer("described", key="metadata_revision"),
    _define_integer("rows", key="row_count"),
    _define_integer("next_id", key="next_id"),
    _define_binary("name", key="name"),
    _define_binary("summary", key="summary"),
    _define_integer("unlabeled_rows", key="unlabeled_row_count", default=0),
    _define_integer("fitted_rows", key="fitted_row_count", default=0),
    _define_integer("changed_rows", key="changed_row_count", default=0),
    _define_integer("removal_version", key="removal_version", default=0),
    _define_integer("purged_version", key="purged_version", default=0),
)

# The last version of each deleted model, so that its name never repeats a version.
deleted_models = _define_model_table("knn_retired", _define_integer("version", key="version"))

segments = _define_model_table(
    "knn_segments",
    Column("position", BigInteger, key="position", primary_key=True),
    _define_integer("version", key="version"),
    _define_integer("first_id", key="first_id"),
    _define_integer("last_id", key="last_id"),
    _define_integer("rows", key="row_count"),
    _define_integer("size", key="byte_count"),
    _define_integer("stale", key="dead_row_count"),
)

blobs = _define_model_table(
    "knn_blobs", Column("position", BigInteger, primary_key=True), _define_binary("content", key="content")
)

# The categories that each version added since the metadata blob was written.
category_additions = _define_model_table(
    "knn_categories", Column("version", BigInteger, primary_key=True), _define_binary("content", key="content")
)

row_keys = _define_model_table(
    "knn_keys",
    Column("key_hash", String, primary_key=True),
    _define_integer("row_id", key="row_id"),
    sqlite_with_rowid=False,
)

unlabeled_rows = _define_model_table(
    "knn_unlabeled", Column("row_id", BigInteger, primary_key=True), sqlite_with_rowid=False
)

evaluations = _define_model_table(
    "knn_reports", _define_integer("version", key="version"), _define_binary("content", key="content")
)

idempotency_records = _define_model_table(
    "knn_receipts",
    Column("key", LargeBinary, key="key_hash", primary_key=True),
    _define_integer("created", key="created_at"),
    _define_binary("digest", key="digest"),
    _define_binary("reply", key="response"),
    _define_integer("quotes_values", key="quotes_values", default=1),
)
Index("knn_receipts_by_age", idempotency_records.c.model, idempotency_records.c.created_at)

leases = _define_model_table(
    "knn_leases",
    Column("task", String, primary_key=True),
    Column("owner", String, primary_key=True),
    _define_integer("started_ms", key="started_at_ms"),
    _define_integer("expires_ms", key="expires_at_ms"),
    _define_binary("step", key="step"),
)

# The tables that are cleared when a model is replaced or deleted. Leases expire by themselves.
MODEL_TABLES = (
    models,
    deleted_models,
    segments,
    blobs,
    category_additions,
    row_keys,
    unlabeled_rows,
    evaluations,
    idempotency_records,
)
