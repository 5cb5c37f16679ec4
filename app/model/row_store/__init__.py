"""The searchable rows of one model version."""

from app.model.row_store.indexed_rows import INDEXED_ROWS_TYPES, IndexedRows
from app.model.row_store.interface import RowStore, SearchOptions
from app.model.row_store.local_rows import LocalRowStore

__all__ = ["INDEXED_ROWS_TYPES", "IndexedRows", "LocalRowStore", "RowStore", "SearchOptions"]
