"""Resolves the column references in options to column indices."""

from collections.abc import Sequence

from app.core.errors import InvalidInputError
from app.core.messages import format_suggestion, format_value, format_values
from app.core.scalars import normalize_name
from app.tables.options import ColumnList


class ColumnResolver:
    """Finds a column by exact name, else ignoring case and spacing, else by 1-based position.

    Args:
        names: The table's column names, in order.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._index_by_name = {name: index for index, name in enumerate(names)}
        self._index_by_alias = {str(index + 1): index for index in range(len(names))}
        self._index_by_alias |= {normalize_name(name): index for index, name in enumerate(names)}

    def find_column(self, reference: str) -> int | None:
        """Return the index of the column that `reference` names, or None."""
        return self._index_by_name.get(reference.strip(), self._index_by_alias.get(normalize_name(reference)))

    def resolve_column(self, reference: str, option: str) -> int:
        """Return the index of the column that `reference` names, or raise `unknown_column` for `option`."""
        index = self.find_column(reference)
        if index is None:
            hint = format_suggestion(reference.strip(), self.names) or f" The columns are {format_values(self.names)}."
            message = f"'{option}' names {format_value(reference.strip())}, but the table has no such column.{hint}"
            raise InvalidInputError("unknown_column", message, field=option)
        return index

    def resolve_columns(self, references: ColumnList | None, option: str) -> list[int]:
        """Return the indices of a list of columns, or of comma-separated columns, in the order given."""
        texts = [references] if isinstance(references, str) else references or []
        return [self.resolve_column(name, option) for text in texts for name in self._split_names(text) if name.strip()]

    def _split_names(self, text: str) -> list[str]:
        """Split at commas. A name may contain commas, so the longest sequence of tokens that is a name is used."""
        tokens = text.split(",")
        max_token_count = 1 + max(name.count(",") for name in self.names)
        names = []
        start = 0
        while start < len(tokens):
            token_count = min(max_token_count, len(tokens) - start)
            while token_count > 1 and self.find_column(",".join(tokens[start : start + token_count])) is None:
                token_count -= 1
            names.append(",".join(tokens[start : start + token_count]))
            start += token_count
        return names
