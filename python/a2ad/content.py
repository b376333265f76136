"""Python values as the parts of messages and artifacts, and the reverse."""

import base64
import json
import mimetypes
from dataclasses import dataclass
from typing import Any

TEXT_TYPES = ("text/", "application/json", "application/xml", "application/yaml", "application/toml")


@dataclass
class File:
    """A file that came with a message, or one to return. It has either `data` or a `url`."""

    name: str = ""
    data: bytes = b""
    media_type: str = ""
    url: str = ""

    def __post_init__(self) -> None:
        if self.media_type in ("", "application/octet-stream"):
            self.media_type = mimetypes.guess_type(self.name or self.url)[0] or "application/octet-stream"

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()


def file_of(part: dict[str, Any]) -> File | None:
    if "raw" not in part and "url" not in part:
        return None
    data = base64.b64decode(part.get("raw", ""))
    return File(part.get("filename", ""), data, part.get("mediaType", ""), part.get("url", ""))


def fields_of(value: object) -> dict[str, object]:
    """The content fields of a line: a string is text, bytes are a file, and the rest is data."""
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, bytes | bytearray):
        value = File(data=bytes(value))
    if isinstance(value, File):
        content = {"url": value.url} if value.url else {"raw": value.base64}
        return {"parts": [{**content, "filename": value.name, "mediaType": value.media_type}]}
    return {"data": value}


def prompt_of(message: dict[str, Any]) -> list[str | File]:
    """A message as a model can take it. Only binary files and links to images remain files."""
    return [_for_model(part) for part in message["parts"]]


def _for_model(part: dict[str, Any]) -> str | File:
    file = file_of(part)
    if file is None:
        return str(part["text"]) if "text" in part else json.dumps(part.get("data"), ensure_ascii=False)
    if file.url:
        # With any other scheme, a caller could have a provider read a bucket with the server's own rights.
        return file if file.is_image and file.url.startswith(("http://", "https://")) else file.url
    if file.media_type.startswith((*TEXT_TYPES, "application/octet-stream")) and b"\0" not in file.data:
        try:
            return f"The file {file.name}:\n{file.data.decode()}"
        except UnicodeDecodeError:
            pass
    return file
