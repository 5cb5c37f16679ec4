"""JSON requests and responses. A request body is read as JSON whatever its content type, so `curl -d` works."""

import codecs
from collections.abc import Mapping
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from app.core.errors import InvalidInputError

JSON_MEDIA_TYPE = "application/json"
_OBJECT_DECODER = msgspec.json.Decoder(dict[str, Any])


async def read_body(request: Request) -> bytes:
    """Return the request body, as `request.body()` does, but without the cost of its generator."""
    chunks = []
    while (message := await request.receive())["type"] == "http.request":
        chunks.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(chunks)
    raise ClientDisconnect


def decode_json[Result](text: bytes | msgspec.Raw, decoder: msgspec.json.Decoder[Result], type_message: str) -> Result:
    """Decode JSON, or raise InvalidInputError. `type_message` is its message if the JSON has the wrong structure."""
    try:
        return decoder.decode(text.removeprefix(codecs.BOM_UTF8) if isinstance(text, bytes) else text)
    except msgspec.ValidationError as error:
        if "out of range" in str(error):
            raise InvalidInputError("invalid_json", f"The body has a number that is too large: {error}.") from None
        raise InvalidInputError("invalid_body", type_message.replace("{error}", str(error))) from None
    except UnicodeDecodeError:
        raise InvalidInputError("invalid_json", "The body is not valid JSON: it is not UTF-8.") from None
    except msgspec.DecodeError as error:
        reason = str(error).removeprefix("JSON is malformed: ")
        hint = "Put names in double quotes, and write null for a missing value: JSON has no NaN or Infinity."
        raise InvalidInputError("invalid_json", f"The body is not valid JSON: {reason}. {hint}") from None
    except RecursionError:
        raise InvalidInputError("invalid_json", "The body's lists or objects are nested too deeply.") from None


def decode_json_object(body: bytes) -> dict[str, Any]:
    """Decode a body that must be a JSON object."""
    return decode_json(body, _OBJECT_DECODER, "The body must be a JSON object.")


def build_json_response(content: object, *, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Encode `content`, which may contain dataclasses and structs."""
    return Response(msgspec.json.encode(content), status, headers, JSON_MEDIA_TYPE)
