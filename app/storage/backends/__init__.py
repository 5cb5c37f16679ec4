"""The three databases: SQLite in a file, SQLite in memory, and PostgreSQL."""

from app.core.errors import InvalidInputError
from app.settings import Settings
from app.storage.backends.base import Database
from app.storage.backends.memory import MemoryDatabase
from app.storage.backends.sqlite import SqliteDatabase
from app.storage.limits import StorageLimits

__all__ = ["Database", "open_database"]


def open_database(settings: Settings, limits: StorageLimits) -> Database:
    """Open the database that `settings` selects, and create or migrate its tables."""
    if settings.memory:
        return MemoryDatabase(limits)
    if settings.database_url is None:
        return SqliteDatabase(settings.data_dir, limits)
    try:
        from app.storage.backends.postgres import PostgresDatabase  # the driver is an optional dependency
    except ImportError:
        raise InvalidInputError(
            "driver_missing", "KNN_DATABASE_URL needs the PostgreSQL driver: pip install 'knn-service[postgres]'."
        ) from None
    return PostgresDatabase(settings.database_url.get_secret_value(), limits)
