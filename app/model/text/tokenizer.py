"""Splits text into terms: words, or single characters and character pairs in scripts without spaces."""

import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.core.arrays import Int64Array
from app.core.jit import jit_helper, jit_kernel

type ByteArray = NDArray[np.uint8]
type HashArray = NDArray[np.uint64]

_SEPARATOR = 0
_WORD_CHARACTER = 1
_UNSPACED_CHARACTER = 2

_CODE_POINT_COUNT = 0x40000
_FIRST_IDEOGRAPHIC_PLANE = 0x20000
_UNSPACED_RANGES = (
    (0x0E00, 0x109F),  # Thai, Lao, Tibetan, Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3005, 0x9FFF),  # Kana, Han
    (0xAC00, 0xD7AF),  # Hangul, which attaches particles to words
    (0xF900, 0xFAFF),  # Han compatibility
)
_FNV_OFFSET = np.uint64(0xCBF29CE484222325)
_FNV_PRIME = np.uint64(0x100000001B3)


class Tokens(NamedTuple):
    """The terms of some texts, in order of occurrence.

    Attributes:
        offsets: Shape (text_count + 1,). The tokens of text i are offsets[i] to offsets[i + 1].
        hashes: Shape (token_count,): the 64-bit hash of each term, never 0.
        spans: Shape (token_count, 2): the start and end of each token in `data`.
        data: The normalized texts, as UTF-8.
    """

    offsets: Int64Array
    hashes: HashArray
    spans: Int64Array
    data: ByteArray

    def get_term(self, token_index: int) -> str:
        start, end = self.spans[token_index]
        return self.data[start:end].tobytes().decode()


def tokenize_texts(texts: pa.Array) -> Tokens:
    """Tokenize a string array, ignoring case and Unicode compatibility forms. A null has no tokens."""
    if texts.null_count:
        texts = texts.fill_null("")
    offsets, data = _get_buffers(texts)
    if data[offsets[0] : offsets[-1]].max(initial=0) >= 0x80:
        offsets, data = _get_buffers(pc.utf8_lower(pc.utf8_normalize(texts, "NFKC")))
    # The slice is copied, so ASCII letters can be converted to lower case in place.
    data = data[offsets[0] : offsets[-1]].copy()
    return Tokens(*_find_tokens(data, offsets - offsets[0], _get_character_classes()), data)


def _get_buffers(texts: pa.Array) -> tuple[Int64Array, ByteArray]:
    if not len(texts):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    if not pa.types.is_string(texts.type):
        texts = texts.cast(pa.large_string())
    _, offset_buffer, data_buffer = texts.buffers()
    offset_type = np.int32 if pa.types.is_string(texts.type) else np.int64
    offsets = np.frombuffer(offset_buffer, offset_type, count=texts.offset + len(texts) + 1)[texts.offset :]
    return offsets.astype(np.int64), np.frombuffer(data_buffer or b"", np.uint8)


@cache
def _get_character_classes() -> ByteArray:
    categories = np.array([unicodedata.category(chr(code)) for code in range(_FIRST_IDEOGRAPHIC_PLANE)])
    classes = np.full(_CODE_POINT_COUNT, _UNSPACED_CHARACTER, np.uint8)
    is_word_character = np.isin(categories.astype("U1"), ["L", "M", "N"])
    classes[:_FIRST_IDEOGRAPHIC_PLANE] = np.where(is_word_character, _WORD_CHARACTER, _SEPARATOR)
    for first, last in _UNSPACED_RANGES:
        block = classes[first : last + 1]
        block[block == _WORD_CHARACTER] = _UNSPACED_CHARACTER
    classes[np.flatnonzero(categories == "So")] = _UNSPACED_CHARACTER  # emoji and other symbols
    return classes


@jit_helper
def _classify_character(data: ByteArray, position: int, classes: ByteArray) -> tuple[int, int]:
    """Return the class and the length in bytes of the UTF-8 character at `position`."""
    code = np.int64(data[position])
    if code < 0x80:
        return classes[code], 1
    length = 2 if code < 0xE0 else 3 if code < 0xF0 else 4
    code &= 0xFF >> (length + 1)
    for index in range(position + 1, min(position + length, len(data))):
        code = (code << 6) | (data[index] & 0x3F)
    return (classes[code] if code < len(classes) else classes[0]), length


@jit_kernel
def _find_tokens(
    data: ByteArray, text_offsets: Int64Array, classes: ByteArray
) -> tuple[Int64Array, HashArray, Int64Array]:
    for position in range(len(data)):
        if 0x41 <= data[position] <= 0x5A:
            data[position] += 0x20
    offsets = np.zeros(len(text_offsets), np.int64)
    spans = np.empty((len(data), 2), np.int64)  # an upper bound; unused pages are never touched
    count = 0
    for text in range(len(text_offsets) - 1):
        position = text_offsets[text]
        previous_class = _SEPARATOR
        previous_position = position
        while position < text_offsets[text + 1]:
            character_class, length = _classify_character(data, position, classes)
            end = min(position + length, len(data))
            if character_class == _WORD_CHARACTER and previous_class == _WORD_CHARACTER:
                spans[count - 1, 1] = end
            elif character_class != _SEPARATOR:
                if character_class == _UNSPACED_CHARACTER and previous_class == _UNSPACED_CHARACTER:
                    spans[count, 0] = previous_position
                    spans[count, 1] = end
                    count += 1
                spans[count, 0] = position
                spans[count, 1] = end
                count += 1
            previous_class = character_class
            previous_position = position
            position = end
        offsets[text + 1] = count
    hashes = np.empty(count, np.uint64)
    for token in range(count):
        value = _FNV_OFFSET
        for position in range(spans[token, 0], spans[token, 1]):
            value = (value ^ np.uint64(data[position])) * _FNV_PRIME
        hashes[token] = max(value, np.uint64(1))
    return offsets, hashes, spans[:count]
