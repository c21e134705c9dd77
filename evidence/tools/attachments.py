"""A file that goes with a mail. It is part of the payload, and so within the payload's limit."""

import mimetypes
from base64 import b64decode
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from evidence.tools.addresses import header_text

MAX_ATTACHMENTS = 20
ANY_TYPE = "application/octet-stream"

MediaType = Annotated[str, Field(pattern=r"^[a-z]{1,20}/[A-Za-z0-9.+_-]{1,127}$")]


def _bare_name(filename: str) -> str:
    if "/" in filename or "\\" in filename:
        raise ValueError("must be a name without a folder; no file is read from disk")
    return header_text(filename)


class Attachment(BaseModel):
    """A file. Give its content as either text or base64."""

    model_config = ConfigDict(extra="forbid", strict=True)

    filename: Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_bare_name)]
    text: str | None = None
    base64: str | None = None
    content_type: MediaType | None = None

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if (self.text is None) == (self.base64 is None):
            raise ValueError("give either text or base64")
        try:
            _ = self.content
        except ValueError:
            raise ValueError("base64: is not Base64") from None
        return self

    @property
    def content(self) -> bytes:
        """The file's bytes. Text is in UTF-8."""
        if self.base64 is not None:
            return b64decode("".join(self.base64.split()), validate=True)
        return (self.text or "").encode()

    @property
    def media_type(self) -> str:
        """As given, or else as the name suggests."""
        guessed, compression = mimetypes.guess_type(self.filename)
        media_type = self.content_type or (None if compression else guessed) or ANY_TYPE
        if media_type.startswith(("message/", "multipart/")):  # these may not be sent in Base64
            return ANY_TYPE
        return media_type

    @property
    def type_parameters(self) -> dict[str, str]:
        """The character set, where it is known."""
        if self.text is None:
            return {}
        return {"charset": "utf-8"}
