"""Images as PNG files, and the marks that show where a computer action was aimed."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

from capability_runtime.specs.values import JsonValue

if TYPE_CHECKING:
    from PIL.Image import Image

Point: TypeAlias = tuple[int, int]
Mark: TypeAlias = list[Point]
"""One point, or the path of a drag."""

COMPUTER = "builtin.computer"
RED = (255, 0, 0)
ARM, WIDTH, DOT = 20, 2, 3
MAX_PIXELS = 64_000_000
_FAR = 100_000  # off any screen, and within what pillow can draw


class InvalidImageError(ValueError):
    """An image is damaged, too large, or in a format that is not supported."""


def marks_of(input: JsonValue) -> list[Mark]:
    """Return the points of a computer call's actions. The input may be malformed."""
    marks = []
    actions = input.get("actions") if isinstance(input, dict) else None
    for action in actions if isinstance(actions, list) else ():
        match action:
            case {"type": "drag", "path": list(path)}:
                marks.append(list(_points(path)))
            case {"type": "click" | "double_click" | "move" | "scroll"}:
                marks.append(list(_points([action])))
    return [mark for mark in marks if mark]


def _points(places: list[JsonValue]) -> Iterator[Point]:
    for place in places:
        match place:
            case {"x": int(x) | float(x), "y": int(y) | float(y)}:
                yield round(max(-_FAR, min(x, _FAR))), round(max(-_FAR, min(y, _FAR)))


def decoded(url: str) -> bytes:
    """Return the bytes of a data URL. Raises `InvalidImageError`."""
    try:
        return base64.b64decode(url.partition(",")[2])
    except ValueError as error:
        raise InvalidImageError(f"the data is not base64 ({error})") from None


def png(url: str) -> bytes:
    """Convert a data URL to PNG. A PNG is kept byte for byte. Raises `InvalidImageError`."""
    with _opened(data := decoded(url)) as image:
        image.load()
        return data if image.format == "PNG" else _saved(image.convert("RGBA"))


def marked(url: str, marks: Sequence[Mark]) -> bytes:
    """Return an image as PNG, with a crosshair at each mark. Raises `InvalidImageError`."""
    from PIL import ImageDraw

    with _opened(decoded(url)) as original:
        image = original.convert("RGB")
    pen = ImageDraw.Draw(image)
    for mark in marks:
        if len(mark) > 1:
            pen.line(mark, RED, WIDTH)
        for x, y in {mark[0], mark[-1]}:
            pen.line([(x - ARM, y), (x + ARM, y)], RED, WIDTH)
            pen.line([(x, y - ARM), (x, y + ARM)], RED, WIDTH)
            pen.ellipse([(x - DOT, y - DOT), (x + DOT, y + DOT)], RED)
    return _saved(image)


@contextmanager
def _opened(data: bytes) -> Iterator["Image"]:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP")) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"the image has more than {MAX_PIXELS:,} pixels")
            yield image
    except Exception as error:  # pillow's decoders raise all kinds
        raise InvalidImageError(f"{type(error).__name__}: {error}") from None


def _saved(image: "Image") -> bytes:
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def image_urls_in(value: JsonValue) -> Iterator[str]:
    """Yield the data URLs of the images in a value, which `redacted` leaves out."""
    if isinstance(value, list):
        for item in value:
            yield from image_urls_in(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            url = item.get("url") if isinstance(item, dict) else item
            if key != "image_url":
                yield from image_urls_in(item)
            elif isinstance(url, str) and url.startswith("data:"):
                yield url
