"""The upgrade of a format 1 database, on SQLite and PostgreSQL."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from sqlalchemy import LargeBinary, MetaData, create_engine, inspect, select

from app.core.errors import UnavailableError
from app.storage import migrations, schema
from tests.unit.storage.tables import parametrize_backends

pytestmark = parametrize_backends("sqlite", "postgres")
FORMAT1_DATABASE = Path(__file__).parents[2] / "fixtures" / "format1" / "knn.db"


@contextmanager
def connect(url):
    engine = create_engine(url)
    try:
        with engine.begin() as connection:
            yield connection
    finally:
        engine.dispose()


@pytest.fixture
def database_url(settings):
    """The URL of a database that holds the format 1 fixture."""
    settings.data_dir.mkdir()
    sqlite_url = f"sqlite:///{shutil.copy(FORMAT1_DATABASE, settings.data_dir)}"
    if settings.database_url is None:
        return sqlite_url
    postgres_url = settings.database_url.get_secret_value().replace("postgresql:", "postgresql+psycopg:")
    tables = MetaData()
    with connect(sqlite_url) as source, connect(postgres_url) as target:
        tables.reflect(source)
        for table in tables.sorted_tables:
            for column in table.columns:
                if isinstance(column.type, LargeBinary):
                    column.type = LargeBinary()
            table.create(target)
            for row in source.execute(select(table)):
                target.execute(table.insert(), row._asdict())
    return postgres_url


def test_migration_gives_tables_of_new_database(database_url, open_store):
    open_store()
    with connect(database_url) as connection:
        inspector = inspect(connection)
        actual = {
            name: [column["name"] for column in inspector.get_columns(name)] for name in inspector.get_table_names()
        }
    assert actual == {
        table.name: [column.name for column in table.columns] for table in schema.sql_metadata.sorted_tables
    }


def test_migration_keeps_rows_and_schedules_purge(database_url, open_store):
    store = open_store()
    assert [record.name for record in store.list_models()] == ["customers", "houses", "nested"]
    for record in store.list_models():
        with store.begin_read(record.name) as snapshot:
            assert len(snapshot.read_changes().ids) == record.row_count == record.fitted_row_count
        assert record.needs_purge == (record.version > 1)


def test_interrupted_migration_changes_nothing(database_url, open_store, monkeypatch):
    def fail(connection):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(migrations, "MIGRATIONS", (*migrations.MIGRATIONS, fail))
        with pytest.raises(KeyboardInterrupt):
            open_store()
    with connect(database_url) as connection:
        assert migrations.read_format(connection) == 1
    assert len(open_store().list_models()) == 3


def test_newer_format_is_rejected(database_url, open_store):
    with connect(database_url) as connection:
        connection.execute(schema.formats.update().values(version=99))
    with pytest.raises(UnavailableError, match="format 99"):
        open_store()
