"""Where a person's messages come from: a line editor, or else the lines of stdin."""

import asyncio
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol


class Source(Protocol):
    async def read(self, draft: str) -> str | None:
        """`None` once there are no more."""

    def remember(self, text: str) -> None: ...


class Piped:
    async def read(self, draft: str) -> str | None:
        loop = asyncio.get_running_loop()
        lines = asyncio.Queue[bytes]()

        def fetch() -> None:  # in a thread of its own, since nothing can call a read off
            data = b""
            # Unbuffered, or Python could not exit while this waits inside the buffer's lock.
            with suppress(OSError), open(0, "rb", buffering=0, closefd=False) as stdin:
                data = stdin.readline()
            with suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(lines.put_nowait, data)

        threading.Thread(target=fetch, daemon=True).start()
        return (await lines.get()).decode("utf-8-sig", "replace") or None

    def remember(self, text: str) -> None:
        pass


class _Dropped(Exception):
    """Ctrl-C. A `KeyboardInterrupt` would stop the event loop."""


class Editor:
    def __init__(self, commands: Mapping[str, str]) -> None:
        # Slow to import, and no other command needs it.
        from prompt_toolkit import PromptSession
        from prompt_toolkit.completion import WordCompleter
        from prompt_toolkit.key_binding import KeyBindings
        from prompt_toolkit.output import create_output
        from prompt_toolkit.shortcuts import CompleteStyle

        keys = KeyBindings()
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        keys.add("enter")(lambda event: event.current_buffer.validate_and_handle())
        self._session = PromptSession[str](
            [("bold ansicyan", "> ")],
            multiline=True,
            prompt_continuation="  ",
            key_bindings=keys,
            completer=WordCompleter(list(commands), sentence=True),
            complete_style=CompleteStyle.READLINE_LIKE,
            output=create_output(sys.__stderr__),
            interrupt_exception=_Dropped,
        )

    async def read(self, draft: str) -> str | None:
        hint = ""
        while True:
            try:
                return await self._session.prompt_async(
                    default=draft, placeholder=[("ansibrightblack", hint)], handle_sigint=False
                )
            except EOFError:
                return None
            except _Dropped:
                was_empty = not self._session.default_buffer.text
                if hint and was_empty:
                    return None
                draft, hint = "", "Ctrl-C again, or Ctrl-D, leaves" if was_empty else ""

    def remember(self, text: str) -> None:
        self._session.history.append_string(text)
