"""The screen that an agent drives."""

from collections.abc import Sequence
from typing import Literal, Protocol, TypeAlias

Button: TypeAlias = Literal["left", "right", "wheel", "back", "forward"]


class Computer(Protocol):
    """A screen with a mouse and a keyboard, which `builtin.computer` lets an agent use.

    Coordinates are pixels of the screenshot, from its top left corner. Keys come as models write
    them, in any case: `CTRL`, `Shift`, `ENTER`, `ArrowLeft`, `a`. The `keys` of a pointer action
    are held down during it. No key stays down after an action.

    A computer may also have a method `for_owner(owner)`, sync or async, which returns that owner's
    own `Computer`. It is called before each tool call of a run that has an owner. Without it, all
    owners share one screen.
    """

    async def screenshot(self) -> bytes:
        """Return a PNG that shows the effect of the actions so far."""

    async def click(
        self, x: int, y: int, button: Button = "left", keys: Sequence[str] = ()
    ) -> None:
        """Press and release a mouse button at a point."""

    async def double_click(self, x: int, y: int, keys: Sequence[str] = ()) -> None:
        """Click the left button twice at a point."""

    async def move(self, x: int, y: int, keys: Sequence[str] = ()) -> None:
        """Move the pointer to a point."""

    async def drag(self, path: Sequence[tuple[int, int]], keys: Sequence[str] = ()) -> None:
        """Press the left button at the first point, follow the path, and release it at the last."""

    async def scroll(
        self, x: int, y: int, scroll_x: int, scroll_y: int, keys: Sequence[str] = ()
    ) -> None:
        """Scroll what is under the point. Positive distances go right and down."""

    async def type(self, text: str) -> None:
        """Type text into whatever has the focus."""

    async def keypress(self, keys: Sequence[str]) -> None:
        """Press the keys together, as one combination."""

    async def wait(self) -> None:
        """Give the screen a moment to change."""
