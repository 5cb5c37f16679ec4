"""The JSON request and response of POST /predict."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from app.api.codecs.json_bodies import decode_json, decode_json_object
from app.core.errors import InvalidInputError
from app.registry.model_version import ModelVersion
from app.services.option_parsing import validate_options
from app.services.options import PredictRequestOptions
from app.services.prediction_objects import Prediction

# Decoding holds the GIL, so the points of a larger body are decoded lazily, in chunks of this size.
MAX_EAGER_BODY_BYTES = 64 * 1024
_MAX_CACHED_OPTIONS_BYTES = 512
_FIELDS_DECODER = msgspec.json.Decoder(dict[str, Any])
_LIST_DECODER = msgspec.json.Decoder(list[Any])
_LAZY_FIELDS_DECODER: msgspec.json.Decoder[dict[str, Any]] = msgspec.json.Decoder(
    dict[str, list[msgspec.Raw] | dict[str, Any] | str | int | float | bool | None]
)
_encode_json = msgspec.json.Encoder().encode


class JsonRequest[Options](NamedTuple):
    """The options of a request, and its points in chunks. For a large body the chunks can be iterated only once."""

    options: Options
    point_chunks: Iterable[list[Any]]
    point_count: int


def decode_request(body: bytes) -> JsonRequest[PredictRequestOptions]:
    """Decode the body of POST /predict."""
    return split_points(body, _parse_predict_options)


def split_points[Options](body: bytes, parse_options: Callable[[dict[str, Any]], Options]) -> JsonRequest[Options]:
    """Locate the `points` of a body, and pass its other fields to `parse_options`. The points are not validated."""
    decoder = _FIELDS_DECODER if len(body) <= MAX_EAGER_BODY_BYTES else _LAZY_FIELDS_DECODER
    fields = decode_json(body, decoder, 'The body must be an object: {"points": [...]}.')
    points = fields.pop("points", None)
    options = parse_options(fields)
    if not isinstance(points, list | dict) or points == []:
        message = '\'points\' must be a point or a list of points, such as [[1.2, 3.4]] or [{"x": 1.2, "y": 3.4}].'
        raise InvalidInputError("no_points", message, field="points")
    if isinstance(points, list) and isinstance(points[0], msgspec.Raw):
        if memoryview(points[0])[0] in b"[{":
            chunk_size = len(points) * MAX_EAGER_BODY_BYTES // len(body) + 1
            return JsonRequest(options, _iterate_decoded_chunks(points, chunk_size), len(points))
        points = _decode_raw_items(points)
    if isinstance(points, dict) or not isinstance(points[0], list | dict):
        points = [points]
    return JsonRequest(options, [points], len(points))


def encode_response(model: ModelVersion, k: int, prediction_chunks: Iterable[list[Prediction]]) -> Iterator[bytes]:
    """Yield the response body in chunks."""
    prefix = _encode_response_prefix(model, k)
    for predictions in prediction_chunks:
        yield prefix + _encode_json(predictions)[1:-1]
        prefix = b","
    yield b"]}"


def encode_separate_responses(
    model: ModelVersion, k: int, prediction_chunks: Iterable[list[Prediction]]
) -> list[bytes]:
    """Return a complete response body for each prediction."""
    prefix = _encode_response_prefix(model, k)
    return [b"%s%s]}" % (prefix, _encode_json(prediction)) for chunk in prediction_chunks for prediction in chunk]


def _encode_response_prefix(model: ModelVersion, k: int) -> bytes:
    return b'{"model":%s,"version":%d,"k":%d,"predictions":[' % (_encode_json(model.name), model.version, k)


def _iterate_decoded_chunks(raw_points: list[msgspec.Raw], chunk_size: int) -> Iterator[list[Any]]:
    for start in range(0, len(raw_points), chunk_size):
        yield _decode_raw_items(raw_points[start : start + chunk_size])


def _decode_raw_items(raw_items: list[msgspec.Raw]) -> list[Any]:
    return decode_json(_encode_json(raw_items), _LIST_DECODER, "")


def _parse_predict_options(fields: dict[str, Any]) -> PredictRequestOptions:
    options_json = _encode_json(fields)  # a cache key, in which lazily decoded lists are also complete again
    return (_parse_options_cached if len(options_json) <= _MAX_CACHED_OPTIONS_BYTES else _parse_options)(options_json)


def _parse_options(options_json: bytes) -> PredictRequestOptions:
    return validate_options(PredictRequestOptions, decode_json_object(options_json), other_fields=["points"])


_parse_options_cached = lru_cache(256)(_parse_options)
