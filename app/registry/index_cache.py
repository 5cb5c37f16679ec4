"""Large indexes as files that every worker maps, so that each is built once and held in memory once.

A file is only a cache. One that is missing, corrupt or from other code is built again from the database.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from app.model.row_store import IndexedRows
from app.registry.index_files import get_layout_hash, map_index_file, write_index_file
from app.storage import ModelRecord

DIRECTORY_MODE = 0o700
_PARTIAL_SUFFIX = ".partial"


class IndexCache:
    """The files `UID.FIT_VERSION-LAYOUT_HASH.VERSION` in one directory."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory.absolute()
        self._layout_hash = get_layout_hash()

    @contextmanager
    def lock_for_build(self, record: ModelRecord) -> Iterator[None]:
        """Make other workers wait for the file instead of building their own index."""
        with ExitStack() as stack:
            with suppress(OSError):
                self._directory.mkdir(mode=DIRECTORY_MODE, parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(self._directory / _get_lock_name(record)))
            yield

    def load_latest(self, record: ModelRecord) -> tuple[IndexedRows, int] | None:
        """Return the newest index of this fit that is not ahead of `record`, and its version."""
        with suppress(OSError, ValueError):
            version = max(version for version in self._list_versions(record) if version <= record.version)
            return map_index_file(self._get_path(record, version), verify=True), version
        return None

    def write_and_map(self, record: ModelRecord, rows: IndexedRows) -> IndexedRows:
        """Write the index of this version and return it mapped, or return `rows` if that fails."""
        path = self._get_path(record, record.version)
        temporary_path = path.with_name(path.name + _PARTIAL_SUFFIX)
        with suppress(OSError, ValueError):
            try:
                write_index_file(temporary_path, rows)
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)
            for version in self._list_versions(record):
                if version < record.version:
                    self._get_path(record, version).unlink(missing_ok=True)
            return map_index_file(path, verify=False)
        return rows

    def remove_stale_files(self, list_records: Callable[[], Iterable[ModelRecord]]) -> None:
        """Remove each file that is of another fit, holds removed rows, or is ahead of a restored database.

        A worker that has mapped a removed file continues to use it.
        """
        with suppress(OSError):
            # Files are listed before models, so that a version created in between keeps its file.
            if paths := list(self._directory.iterdir()):
                record_by_uid = {record.uid: record for record in list_records()}
                for path in paths:
                    record = record_by_uid.get(path.name.partition(".")[0])
                    if record is None or not self._is_current(path.name, record):
                        path.unlink(missing_ok=True)

    def _is_current(self, file_name: str, record: ModelRecord) -> bool:
        stem, _, version = file_name.removesuffix(_PARTIAL_SUFFIX).rpartition(".")
        if stem == self._get_stem(record) and version.isdecimal():
            return record.removal_version <= int(version) <= record.version
        return file_name == _get_lock_name(record)

    def _get_stem(self, record: ModelRecord) -> str:
        return f"{record.uid}.{record.fit_version}-{self._layout_hash}"

    def _get_path(self, record: ModelRecord, version: int) -> Path:
        return self._directory / f"{self._get_stem(record)}.{version}"

    def _list_versions(self, record: ModelRecord) -> list[int]:
        suffixes = (path.suffix[1:] for path in self._directory.glob(f"{self._get_stem(record)}.*"))
        return [int(suffix) for suffix in suffixes if suffix.isdecimal()]


def _get_lock_name(record: ModelRecord) -> str:
    return f"{record.uid}.lock"
