"""Multipart forms with one file and the fields of an option model."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from fastapi import Depends, Request
from pydantic import BaseModel
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException

from app.core.errors import InvalidInputError, StorageFullError
from app.services.option_parsing import collect_unique_fields, parse_text_options

MAX_FORM_FIELDS = 60  # each may use 1 MiB of memory
_USAGE_HINT = "Send a multipart form, as in: curl -F file=@table.csv"


@dataclass(frozen=True)
class FileForm[Options: BaseModel]:
    """An uploaded file, which stays open until the response has been sent, and the validated options."""

    file: BinaryIO
    file_name: str
    options: Options


def depend_on_form[Options: BaseModel](options_class: type[Options]) -> Any:
    """Return a FastAPI dependency that reads a `FileForm` with options of this class."""

    async def read_form(request: Request) -> AsyncIterator[FileForm[Options]]:
        form = await _parse_multipart(request)
        try:
            fields = collect_unique_fields(form.multi_items())
            upload = fields.pop("file", None)
            if not isinstance(upload, UploadFile):
                raise InvalidInputError("invalid_field", f"Field 'file' must be a file. {_USAGE_HINT}", field="file")
            options = parse_text_options(options_class, fields, other_fields=["file"])
            yield FileForm(upload.file, upload.filename or "", options)
        finally:
            await form.close()

    return Depends(read_form)


async def _parse_multipart(request: Request) -> FormData:
    try:
        return await request.form(max_files=1, max_fields=MAX_FORM_FIELDS)
    except HTTPException as error:
        raise InvalidInputError("unreadable_body", f"{error.detail.rstrip('.')}. {_USAGE_HINT}") from None
    except ValueError, LookupError:  # a malformed part, or an unknown charset
        raise InvalidInputError("unreadable_body", f"The body is not a valid form. {_USAGE_HINT}") from None
    except OSError:
        message = "The server's temporary directory has no space for this upload. Free some space, or set TMPDIR."
        raise StorageFullError("temporary_space_full", message) from None
