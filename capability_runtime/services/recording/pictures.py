"""Pictures as PNG files, and the marks that show where an action was aimed."""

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

RED = (255, 0, 0)
ARM, WIDTH, DOT = 20, 2, 3
MAX_PIXELS = 64_000_000
_FAR = 100_000  # off any screen, and within what pillow can draw


class DamagedPicture(ValueError):
    pass


def marks_of(input: JsonValue) -> list[Mark]:
    """Where a computer call's actions point. The call may have been refused as malformed."""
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
    """The bytes of a data URL."""
    try:
        return base64.b64decode(url.partition(",")[2])
    except ValueError as error:
        raise DamagedPicture(f"it is not base64 ({error})") from None


def png(url: str) -> bytes:
    """A PNG stays as it is, byte for byte."""
    with _opened(data := decoded(url)) as picture:
        picture.load()
        return data if picture.format == "PNG" else _saved(picture.convert("RGBA"))


def marked(url: str, marks: Sequence[Mark]) -> bytes:
    from PIL import ImageDraw

    with _opened(decoded(url)) as original:
        picture = original.convert("RGB")
    pen = ImageDraw.Draw(picture)
    for mark in marks:
        if len(mark) > 1:
            pen.line(mark, RED, WIDTH)
        for x, y in {mark[0], mark[-1]}:
            pen.line([(x - ARM, y), (x + ARM, y)], RED, WIDTH)
            pen.line([(x, y - ARM), (x, y + ARM)], RED, WIDTH)
            pen.ellipse([(x - DOT, y - DOT), (x + DOT, y + DOT)], RED)
    return _saved(picture)


@contextmanager
def _opened(data: bytes) -> Iterator["Image"]:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP")) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
            yield picture
    except Exception as error:  # pillow's decoders raise all kinds
        raise DamagedPicture(f"{type(error).__name__}: {error}") from None


def _saved(picture: "Image") -> bytes:
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue()
