"""Messages of the Open Inference Protocol (v2), with Triton's extension for binary tensor data."""

import math
import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from app.api.codecs.json_bodies import decode_json
from app.core.errors import InvalidInputError, LimitExceededError
from app.core.messages import format_value, format_values

HEADER_LENGTH_HEADER = "Inference-Header-Content-Length"
# Decoding creates a Python object for each value, except for numbers in binary form.
MAX_OBJECT_VALUES = 5_000_000

_NUMPY_TYPE_BY_DATATYPE = {
    "BOOL": np.dtype("?"),
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    "BYTES": np.dtype(object),
}
_DATATYPE_BY_NUMPY_TYPE = {numpy_type: name for name, numpy_type in _NUMPY_TYPE_BY_DATATYPE.items()}
_JSON_TYPES_BY_KIND: dict[str, set[type]] = {
    "b": {bool},
    "i": {int},
    "u": {int},
    "f": {int, float, type(None)},
    "O": {str, type(None)},
}
_STRING_LENGTH = struct.Struct("<I")
_DETECT_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


# Client generators require `items` in the schema of an array.
type TensorData = Annotated[list[Any], msgspec.Meta(extra_json_schema={"items": {}})]


class RequestInput(msgspec.Struct):
    """An input tensor. It has either `data`, flat or nested, or the parameter `binary_data_size`."""

    name: str
    shape: Annotated[list[Annotated[int, msgspec.Meta(ge=1, lt=2**31)]], msgspec.Meta(min_length=1, max_length=2)]
    datatype: str
    parameters: dict[str, Any] | None = None
    data: TensorData | None = None


class RequestOutput(msgspec.Struct):
    """An output to return. The parameter `binary_data` asks for it in binary form."""

    name: str
    parameters: dict[str, Any] | None = None


class InferenceRequest(msgspec.Struct):
    """`parameters` takes the options of POST /predict, and `binary_data_output`."""

    inputs: Annotated[list[RequestInput], msgspec.Meta(min_length=1)]
    id: str | None = None
    parameters: dict[str, Any] | None = None
    outputs: list[RequestOutput] | None = None


class ResponseOutput(msgspec.Struct, omit_defaults=True):
    name: str
    shape: list[int]
    datatype: str
    parameters: dict[str, Any] | None = None
    data: TensorData | None = None


class InferenceResponse(msgspec.Struct, omit_defaults=True):
    model_name: str
    model_version: str
    outputs: list[ResponseOutput]
    id: str | None = None


class DecodedRequest(NamedTuple):
    """`tensors` maps each input's name to an array of one or two dimensions. All have the same row count."""

    message: InferenceRequest
    tensors: dict[str, np.ndarray]


_REQUEST_DECODER = msgspec.json.Decoder(InferenceRequest)


def decompress_body(body: bytes, content_encoding: str, max_bytes: int) -> bytes:
    """Undo a Content-Encoding of gzip or deflate. The result may have at most `max_bytes`."""
    if content_encoding not in ("gzip", "deflate"):
        raise _make_error(f"Content-Encoding {format_value(content_encoding)} is not supported. Use gzip or deflate.")
    decompressor = zlib.decompressobj(_DETECT_GZIP_OR_ZLIB)
    try:
        decompressed = decompressor.decompress(body, max_bytes + 1)
    except zlib.error:
        raise _make_error(f"The body is not valid {content_encoding} data.") from None
    if len(decompressed) > max_bytes:
        message = f"The decompressed body exceeds the limit of {max_bytes:,} bytes."
        raise LimitExceededError("body_too_large", f"{message} Split the request, or raise KNN_MAX_JSON_BYTES.")
    if not decompressor.eof or decompressor.unused_data:
        raise _make_error(f"The {content_encoding} data is truncated, or has trailing bytes.")
    return decompressed


def decode_request(body: bytes, header_length_text: str | None) -> DecodedRequest:
    """Decode and validate an inference request.

    Args:
        body: The JSON message, followed by the binary tensors if there are any.
        header_length_text: The value of `HEADER_LENGTH_HEADER`, or None if the whole body is JSON.
    """
    header_length = len(body)
    if header_length_text is not None:
        if not header_length_text.isdecimal() or not 0 < float(header_length_text) <= len(body):
            raise _make_error(f"{HEADER_LENGTH_HEADER} must be from 1 to the body's length, {len(body):,} bytes.")
        header_length = int(float(header_length_text))
    header = body[:header_length]
    _check_object_count(header.count(b",") + header.count(b"["))
    message = decode_json(header, _REQUEST_DECODER, "The body is not an inference request: {error}.")

    remaining_data = memoryview(body)[header_length:]
    tensors: dict[str, np.ndarray] = {}
    string_count = 0
    for tensor in message.inputs:
        if tensor.name in tensors:
            raise _make_tensor_error(tensor, "is given more than once")
        if tensor.datatype not in _NUMPY_TYPE_BY_DATATYPE:
            raise _make_tensor_error(tensor, f"needs one of the datatypes {', '.join(_NUMPY_TYPE_BY_DATATYPE)}")
        if tensor.shape[0] != message.inputs[0].shape[0]:
            raise _make_tensor_error(tensor, f"has another row count than {format_value(message.inputs[0].name)}")
        byte_count = (tensor.parameters or {}).get("binary_data_size")
        if (byte_count is None) == (tensor.data is None):
            raise _make_tensor_error(tensor, "needs either 'data' or the parameter 'binary_data_size'")
        if tensor.data is not None:
            values = _decode_json_values(tensor, tensor.data)
            tensor.data = None
        elif type(byte_count) is not int or not 0 <= byte_count <= len(remaining_data):
            reason = f"has binary_data_size {format_value(byte_count)}, but {len(remaining_data):,} bytes remain"
            raise _make_tensor_error(tensor, reason)
        else:
            if tensor.datatype == "BYTES":
                string_count += min(math.prod(tensor.shape), byte_count // _STRING_LENGTH.size)
                _check_object_count(string_count)
            values = _decode_binary_values(tensor, remaining_data[:byte_count])
            remaining_data = remaining_data[byte_count:]
        tensors[tensor.name] = values.reshape(tensor.shape)
    if remaining_data:
        raise _make_error(f"The body has {len(remaining_data):,} bytes that belong to no input.")
    return DecodedRequest(message, tensors)


def select_outputs(message: InferenceRequest, available_names: Sequence[str]) -> dict[str, bool]:
    """Map the name of each requested output to whether it is returned in binary form. The default is all outputs."""
    is_binary = (message.parameters or {}).get("binary_data_output") is True
    if not message.outputs:
        return dict.fromkeys(available_names, is_binary)
    for output in message.outputs:
        if output.name not in available_names:
            names = format_values(list(available_names))
            raise _make_error(f"There is no output {format_value(output.name)}. The outputs are {names}.")
    return {output.name: (output.parameters or {}).get("binary_data", is_binary) is True for output in message.outputs}


def encode_output(
    name: str, values: np.ndarray, parameters: Mapping[str, Any], *, is_binary: bool
) -> tuple[ResponseOutput, bytes]:
    """Return an output's entry in the response message, and its binary data, which is empty for JSON."""
    output = ResponseOutput(name, list(values.shape), _DATATYPE_BY_NUMPY_TYPE[values.dtype], dict(parameters) or None)
    if not is_binary:
        output.data = values.ravel().tolist()
        return output, b""
    if output.datatype == "BYTES":
        strings = (text.encode() for text in values.ravel().tolist())
        data = b"".join(_STRING_LENGTH.pack(len(string)) + string for string in strings)
    else:
        data = values.tobytes()
    output.parameters = {**parameters, "binary_data_size": len(data)}
    return output, data


def _decode_json_values(tensor: RequestInput, values: list[Any]) -> np.ndarray:
    is_nested = len(tensor.shape) == 2 and all(type(row) is list and len(row) == tensor.shape[1] for row in values)
    if is_nested:
        values = [value for row in values for value in row]
    if len(values) != math.prod(tensor.shape):
        raise _make_tensor_error(tensor, f"has data that does not match its shape {tensor.shape}")
    numpy_type = _NUMPY_TYPE_BY_DATATYPE[tensor.datatype]
    if _JSON_TYPES_BY_KIND[numpy_type.kind].issuperset(map(type, values)):
        try:
            # JSON numbers keep their precision whatever float type is declared, as they do in POST /predict.
            return np.array(values, np.float64 if numpy_type.kind == "f" else numpy_type)
        except OverflowError:
            pass
    raise _make_tensor_error(tensor, f"has a value that is not of datatype {tensor.datatype}")


def _decode_binary_values(tensor: RequestInput, data: memoryview) -> np.ndarray:
    value_count = math.prod(tensor.shape)
    if tensor.datatype == "BYTES":
        return np.array(_decode_strings(tensor, data, value_count), object)
    numpy_type = _NUMPY_TYPE_BY_DATATYPE[tensor.datatype]
    if len(data) != value_count * numpy_type.itemsize:
        reason = f"has {len(data):,} bytes, but its shape and datatype need {value_count * numpy_type.itemsize:,}"
        raise _make_tensor_error(tensor, reason)
    return np.frombuffer(data, numpy_type)


def _decode_strings(tensor: RequestInput, data: memoryview, string_count: int) -> list[str]:
    """Each string is its length as four bytes, followed by its UTF-8."""
    strings: list[str] = []
    offset = 0
    while len(strings) < string_count and offset + _STRING_LENGTH.size <= len(data):
        start = offset + _STRING_LENGTH.size
        offset = start + _STRING_LENGTH.unpack_from(data, offset)[0]
        try:
            strings.append(str(data[start:offset], "utf-8"))
        except UnicodeDecodeError:
            raise _make_tensor_error(tensor, f"has an element that is not UTF-8, at index {len(strings)}") from None
    if len(strings) != string_count or offset != len(data):
        raise _make_tensor_error(tensor, f"has binary strings that do not match its shape {tensor.shape} and size")
    return strings


def _check_object_count(value_count: int) -> None:
    if value_count > MAX_OBJECT_VALUES:
        message = f"The request exceeds the limit of {MAX_OBJECT_VALUES:,} JSON values or strings."
        raise LimitExceededError("too_many_values", f"{message} Split it, or send numbers as binary tensors.")


def _make_tensor_error(tensor: RequestInput, reason: str) -> InvalidInputError:
    return _make_error(f"Input {format_value(tensor.name)} {reason}.")


def _make_error(message: str) -> InvalidInputError:
    return InvalidInputError("invalid_tensor", message)
