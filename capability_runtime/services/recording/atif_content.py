"""Content as ATIF has it, with pictures and sound as files beside the document."""

import mimetypes
from hashlib import blake2b
from urllib.parse import urlsplit

from capability_runtime.log import log
from capability_runtime.services.recording.pictures import DamagedPicture, decoded, png
from capability_runtime.services.recording.redaction import redacted
from capability_runtime.specs.content import images_in, text_part
from capability_runtime.specs.values import JsonObject, JsonValue, as_text

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_SOUNDS = {"wav": "audio/wav", "mp3": "audio/mpeg"}


class Media:
    """`files` holds each picture or sound once, by its path from the document."""

    def __init__(self, folder: str) -> None:
        self.files: dict[str, bytes] = {}
        self._folder = folder

    def output(self, value: JsonValue) -> str | list[JsonObject]:
        """What a call gave."""
        return self.content(value) if images_in(value) else as_text(redacted(value))

    def content(self, content: JsonValue) -> str | list[JsonObject]:
        """That of a message."""
        if isinstance(content, list):
            return list(map(self._part, content))
        return "" if content is None else as_text(redacted(content))

    def _part(self, part: JsonValue) -> JsonObject:
        try:
            match part:
                case {"type": "text", "text": str(text)}:
                    return text_part(redacted(text))
                case {"image_url": {"url": str(url)} | str(url)}:
                    return self._image(url)
                case {"input_audio": {"data": str(data), "format": str(kind)}} if kind in _SOUNDS:
                    return self._file("audio", _SOUNDS[kind], kind, decoded(f",{data}"))
                case {"type": "file", "file": dict(file)}:
                    return text_part(f"[file: {file.get('filename') or file.get('file_id')}]")
        except DamagedPicture as error:
            log("warning", "trajectory.bad_image", error=str(error))
            return text_part("[damaged media]")
        return text_part(as_text(redacted(part)))

    def _image(self, url: str) -> JsonObject:
        if url.startswith("data:"):
            return self._file("image", "image/png", "png", png(url))
        try:
            parts = urlsplit(url)
        except ValueError:
            return text_part("[image]")
        # A reader would open any other address as a local file, and a query may hold a token.
        kind = mimetypes.guess_type(parts.path)[0]
        is_plain = parts.scheme in ("http", "https") and not parts.query and "@" not in parts.netloc
        if is_plain and kind in _IMAGES:
            return {"type": "image", "source": {"media_type": kind, "path": url}}
        return text_part(f"[image: {parts.netloc.rpartition('@')[2]}{parts.path}]")

    def _file(self, type: str, media_type: str, extension: str, data: bytes) -> JsonObject:
        path = f"{self._folder}/{blake2b(data, digest_size=8).hexdigest()}.{extension}"
        self.files[path] = data
        return {"type": type, "source": {"media_type": media_type, "path": path}}
