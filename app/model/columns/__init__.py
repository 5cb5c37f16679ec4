"""One codec per column type. To add a type, subclass `ColumnCodec` and list it in `CODEC_BY_TYPE`."""

from app.model.columns.base import ColumnCodec
from app.model.columns.category import CategoryCodec
from app.model.columns.numeric import DateCodec, NumberCodec
from app.model.columns.text import TextCodec
from app.model.columns.vector import VectorCodec

CODEC_BY_TYPE: dict[str, type[ColumnCodec]] = {
    "number": NumberCodec,
    "date": DateCodec,
    "category": CategoryCodec,
    "vector": VectorCodec,
    "text": TextCodec,
}

__all__ = ["CODEC_BY_TYPE", "CategoryCodec", "ColumnCodec", "NumberCodec"]
