"""Creates the tables, or upgrades those of an earlier release."""

from collections.abc import Callable

from sqlalchemy import Connection, inspect, select

from app.core.errors import UnavailableError
from app.storage import schema


def _migrate_to_format_2(connection: Connection) -> None:
    for column in ("unlabeled_rows", "fitted_rows", "changed_rows", "removal_version", "purged_version"):
        connection.exec_driver_sql(f"ALTER TABLE knn_models ADD COLUMN {column} BIGINT DEFAULT 0 NOT NULL")
    connection.exec_driver_sql("ALTER TABLE knn_receipts ADD COLUMN quotes_values BIGINT DEFAULT 1 NOT NULL")
    connection.exec_driver_sql('UPDATE knn_models SET fitted_rows = "rows"')
    # Format 1 did not record removals, so every model that was ever changed is purged once.
    connection.exec_driver_sql("UPDATE knn_models SET removal_version = version WHERE version > 1")
    connection.exec_driver_sql("DELETE FROM knn_reports")
    for table in (schema.category_additions, schema.row_keys, schema.unlabeled_rows, schema.leases):
        table.create(connection)


# MIGRATIONS[i] upgrades format i + 1 to format i + 2. A released migration never changes.
MIGRATIONS: tuple[Callable[[Connection], None], ...] = (_migrate_to_format_2,)
DATABASE_FORMAT = len(MIGRATIONS) + 1


def read_format(connection: Connection) -> int | None:
    """Return the format of the database, or None if it has no tables. Raise UnavailableError for a newer format."""
    if not inspect(connection).has_table(schema.formats.name):
        return None
    stored_format: int = connection.scalar(select(schema.formats.c.version)) or 1
    if stored_format > DATABASE_FORMAT:
        raise UnavailableError(
            "newer_format",
            f"The database is in storage format {stored_format}, and this release reads up to format "
            f"{DATABASE_FORMAT}. Upgrade knn-service.",
        )
    return stored_format


def upgrade_database(connection: Connection) -> None:
    """Bring the database to DATABASE_FORMAT. The caller holds the write lock, and commits all steps at once."""
    stored_format = read_format(connection)
    if stored_format == DATABASE_FORMAT:
        return
    if stored_format is None:
        _create_tables(connection)
    else:
        for migrate in MIGRATIONS[stored_format - 1 :]:
            migrate(connection)
    connection.execute(schema.formats.delete())
    connection.execute(schema.formats.insert().values(version=DATABASE_FORMAT))


def _create_tables(connection: Connection) -> None:
    schema.sql_metadata.create_all(connection)
    if connection.dialect.name == "postgresql":
        # The default compression is several times slower than writing the bytes.
        connection.exec_driver_sql(f"ALTER TABLE {schema.blobs.name} ALTER content SET STORAGE EXTERNAL")
