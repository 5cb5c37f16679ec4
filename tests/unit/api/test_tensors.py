"""The parser of inference requests."""

import gzip
import json
import random
import struct
from collections import Counter

import numpy as np
import pytest

from app.api.codecs.tensors import decode_request, decompress_body
from app.core.errors import InvalidInputError, LimitExceededError, ServiceError

NUMBERS = np.arange(6, dtype="<f4").reshape(3, 2)
STRINGS = b"".join(struct.pack("<I", len(text)) + text for text in (b"a", b"", "é".encode()))
ODD_VALUES = [None, True, -1, 0, 1, 7, 2**31, 2**64, 1.5, "", "BYTES", "BOOL", "FP16", [], [[]], [3], [1, 1, 1], {}]


def make_inputs():
    return [
        {"name": "numbers", "shape": [3, 2], "datatype": "FP32", "parameters": {"binary_data_size": NUMBERS.nbytes}},
        {"name": "strings", "shape": [3], "datatype": "BYTES", "parameters": {"binary_data_size": len(STRINGS)}},
        {"name": "nested", "shape": [3, 1], "datatype": "INT8", "data": [[1], [2], [3]]},
    ]


def encode_request(inputs):
    header = json.dumps({"inputs": inputs}).encode()
    return header + NUMBERS.tobytes() + STRINGS, str(len(header))


def test_decode_request_reads_binary_and_json_inputs():
    tensors = decode_request(*encode_request(make_inputs())).tensors
    assert {name: array.tolist() for name, array in tensors.items()} == {
        "numbers": NUMBERS.tolist(),
        "strings": ["a", "", "é"],
        "nested": [[1], [2], [3]],
    }


@pytest.mark.parametrize(
    ("index", "changes", "expected"),
    [
        (0, {"shape": [3, 3]}, "has 24 bytes, but its shape and datatype need 36"),
        (0, {"datatype": "FP128"}, "datatypes"),
        (0, {"parameters": {"binary_data_size": 999}}, "bytes remain"),
        (0, {"data": [1] * 6}, "either 'data' or"),
        (1, {"shape": [3, 2]}, "binary strings"),
        (1, {"name": "numbers"}, "more than once"),
        (2, {"shape": [2, 1]}, "another row count"),
        (2, {"data": [1, 2]}, "does not match its shape"),
        (2, {"data": [[1, 2], [], [3]]}, "not of datatype INT8"),
        (2, {"data": [1, 2, 300]}, "not of datatype INT8"),
        (2, {"data": [1, 2, 2.5]}, "not of datatype INT8"),
        (2, {"shape": [3, 1, 1]}, r"inputs\[2\].shape"),
    ],
)
def test_decode_request_names_inconsistent_input(index, changes, expected):
    inputs = make_inputs()
    inputs[index] |= changes
    with pytest.raises(InvalidInputError, match=expected):
        decode_request(*encode_request(inputs))


def test_decode_request_rejects_every_truncation_and_trailing_byte():
    body, header_length = encode_request(make_inputs())
    for invalid_body in [body + b"\0", *(body[:length] for length in range(len(body)))]:
        with pytest.raises(InvalidInputError):
            decode_request(invalid_body, header_length)


def test_decode_request_raises_only_service_errors_when_fuzzed():
    generator = random.Random(0)
    outcomes = Counter()
    for _ in range(4000):
        inputs = make_inputs()
        if generator.random() < 0.5:
            tensor = generator.choice(inputs)
            container = generator.choice([tensor, tensor["shape"], tensor.get("parameters") or tensor["data"]])
            key = generator.choice(list(container) if isinstance(container, dict) else range(len(container)))
            container[key] = generator.choice(ODD_VALUES)
        body, header_length = encode_request(inputs)
        body = bytearray(body)
        for _ in range(generator.choice([0, 0, 1, 3])):
            body[-1 - int(generator.random() ** 3 * len(body))] = generator.randrange(256)
        if generator.random() < 0.1:
            header_length = generator.choice([None, "", "0", "-1", "1e2", "²", "9" * 5000, str(len(body))])
        try:
            message, tensors = decode_request(bytes(body), header_length)
        except ServiceError as error:
            outcomes[error.code] += 1
        else:
            outcomes["accepted"] += 1
            assert [list(array.shape) for array in tensors.values()] == [tensor.shape for tensor in message.inputs]
    assert min(outcomes[outcome] for outcome in ("accepted", "invalid_json", "invalid_body", "invalid_tensor")) > 100


def test_decompress_body_enforces_limit():
    compressed = gzip.compress(bytes(1000))
    assert decompress_body(compressed, "gzip", 1000) == bytes(1000)
    with pytest.raises(LimitExceededError):
        decompress_body(compressed, "gzip", 999)


def test_decompress_body_rejects_truncated_data():
    with pytest.raises(InvalidInputError, match="truncated"):
        decompress_body(gzip.compress(bytes(1000))[:-4], "gzip", 1000)
