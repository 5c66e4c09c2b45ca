"""The screen that an agent drives."""

from collections.abc import Sequence
from typing import Protocol


class Computer(Protocol):
    """Coordinates are pixels of the screenshot, from its top left corner."""

    async def screenshot(self) -> bytes:
        """A PNG."""

    async def click(self, x: int, y: int, button: str = "left") -> None: ...

    async def double_click(self, x: int, y: int) -> None: ...

    async def move(self, x: int, y: int) -> None: ...

    async def drag(self, path: Sequence[tuple[int, int]]) -> None: ...

    async def scroll(self, x: int, y: int, scroll_x: int, scroll_y: int) -> None: ...

    async def type(self, text: str) -> None: ...

    async def keypress(self, keys: Sequence[str]) -> None: ...

    async def wait(self) -> None: ...
