"""The option models of whole requests, composed from those of the tables and model packages."""

import re
import unicodedata
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.core.model_options import FitOptions, PredictOptions
from app.tables import ColumnOptions, ReadOptions

MAX_NAME_LENGTH = 120
_INVALID_NAME_CHARACTERS = re.compile(r"[/\\\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class StrictModel(BaseModel):
    """Rejects unknown fields, so that a misspelled option is not silently ignored."""

    model_config = ConfigDict(extra="forbid")


class TableFormat(StrEnum):
    """A file format. Its value is its usual file name extension."""

    CSV = "csv"
    JSON_LINES = "jsonl"
    PARQUET = "parquet"
    ARROW = "arrows"  # the IPC stream format


class NamingOptions(StrictModel):
    """The name under which a model is stored."""

    name: str | None = Field(None, description="The model's name. By default, that of the file or the archived model.")
    replace: bool = Field(False, description="Replace a model of the same name.")


class UploadOptions(ReadOptions, FitOptions, ColumnOptions, NamingOptions):
    """All options of an upload. The order of the fields is part of the stored source digest."""

    def resolve_model_name(self, file_name: str) -> str:
        """Return the validated `name`, or else a valid name derived from `file_name`."""
        if self.name is not None:
            return validate_model_name(self.name)
        base_name = re.split(r"[/\\]", file_name)[-1].removesuffix(".gz")
        stem = _INVALID_NAME_CHARACTERS.sub("_", base_name.rpartition(".")[0] or base_name)
        return unicodedata.normalize("NFC", stem)[:MAX_NAME_LENGTH].strip(". ") or "table"


class RefitOptions(FitOptions, ColumnOptions):
    """The settings and columns to change. An omitted option keeps its value."""


class ModelSelection(StrictModel):
    model: str | None = Field(None, description="The model's name. It may be omitted while there is only one.")


class PredictRequestOptions(PredictOptions, ModelSelection):
    """The options of POST /predict. JSON values must have the exact type: true is not a number."""

    model_config = ConfigDict(strict=True, frozen=True)


class FilePredictOptions(ReadOptions, PredictOptions, ModelSelection):
    """The options of scoring a file."""

    detail: Literal["label", "neighbors", "rows", "columns"] = Field(
        "neighbors", description="`label` omits the neighbours. CSV cannot hold their rows or contributions."
    )


class RowFileOptions(ReadOptions):
    """The options of writing a file's rows to a model."""

    mode: Literal["append", "upsert", "sync"] = Field(
        "append", description="`upsert` updates the rows whose key exists. `sync` also deletes the absent keys."
    )


def validate_model_name(name: str) -> str:
    """Return `name` if it can be one segment of a URL path, or raise InvalidInputError."""
    is_padded = name != name.strip() or not name.strip(". ")
    if len(name) > MAX_NAME_LENGTH or _INVALID_NAME_CHARACTERS.search(name) or is_padded:
        rule = f"Use up to {MAX_NAME_LENGTH} characters, with no slash, control character or space at either end."
        raise InvalidInputError("bad_name", f"{format_value(name)} cannot be a model's name. {rule}", field="name")
    return name
