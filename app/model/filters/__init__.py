"""Filters: `parsing` resolves a request's conditions against a schema, and `evaluation` applies them to rows."""

from app.model.filters.conditions import ColumnReference, ResolvedFilter
from app.model.filters.evaluation import FilterEvaluator
from app.model.filters.parsing import FilterParser, list_query_columns

__all__ = ["ColumnReference", "FilterEvaluator", "FilterParser", "ResolvedFilter", "list_query_columns"]
