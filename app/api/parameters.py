"""Path parameters and headers that several routes share."""

import re
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Header, Path

from app.core.errors import InvalidInputError

# A proxy that compresses a response makes its entity tag weak, and a shell removes unescaped quotes.
_ENTITY_TAG_PATTERN = re.compile(r'(?:W/)?("?)([0-9]{1,18})\1')


async def _parse_if_match(
    entity_tag: Annotated[
        str,
        Header(
            alias="If-Match",
            description='The model\'s `ETag`, such as `"3"`. If the model has another version, nothing changes and '
            "the status is 412.",
            default_factory=str,
        ),
    ],
) -> int | None:
    if entity_tag in ("", "*"):
        return None
    if match := _ENTITY_TAG_PATTERN.fullmatch(entity_tag):
        return int(match[2])
    message = 'If-Match must be one ETag of this model, which is its version in quotes, such as "3".'
    raise InvalidInputError("invalid_field", message, field="If-Match")


ModelName = Annotated[str, Path(description="The model's name.", openapi_examples={"example": {"value": "penguins"}})]
RowId = Annotated[int, Path(alias="id", description="The row's id.")]
ExpectedVersion = Annotated[int | None, Depends(_parse_if_match)]


def build_version_headers(version: int) -> dict[str, str]:
    """Return the headers of a response that describes this version of a model."""
    return {"ETag": f'"{version}"'}


def build_creation_headers(name: str, version: int) -> dict[str, str]:
    """Return the headers of a 201 response for a new model."""
    return build_version_headers(version) | {"Location": f"/models/{quote(name, safe='')}"}


def build_download_headers(file_name: str) -> dict[str, str]:
    """Return the headers of a file download. `file_name` must not come from a user."""
    return {"Content-Disposition": f'attachment; filename="{file_name}"'}
