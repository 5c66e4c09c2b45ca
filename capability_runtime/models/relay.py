"""Passing a reply's deltas on, as well-formed text that holds no secret."""

import sys
from collections.abc import Callable

from capability_runtime.errors import ModelError
from capability_runtime.models.draft import overlap
from capability_runtime.models.lenient import text_of
from capability_runtime.models.notes import REASONING_TEXT
from capability_runtime.protocol.chat import ChatListener
from capability_runtime.specs.values import JsonObject, scrub, well_formed

_FRAME = 32  # less than a delta takes on the wire, so that empty ones add up too


def too_long(max_bytes: int) -> ModelError:
    return ModelError(
        f"the reply is longer than {max_bytes:,} bytes (the profile's max_reply_bytes)"
    )


class Unheard:
    """A listener for a reply that nobody watches."""

    def text(self, delta: str) -> None: ...

    def reasoning(self, delta: str) -> None: ...

    def restart(self) -> None: ...


class Relay:
    """Holds back the end of a delta while it could be half of a secret or of a surrogate pair.

    It also stops a host's backend that streams without end, by raising `ModelError` into it.
    """

    __slots__ = (
        "_find",
        "_heard",
        "_listener",
        "_most",
        "_reasoning",
        "_secrets",
        "_size",
        "_text",
    )

    def __init__(
        self,
        listener: ChatListener,
        secrets: Callable[[], tuple[str, ...]],
        max_bytes: int = sys.maxsize,
    ) -> None:
        self._most, self._size = max_bytes, 0
        self._listener = listener
        self._find = secrets
        self._secrets: tuple[str, ...] | None = None
        self._text = self._reasoning = ""
        self._heard = False

    @property
    def secrets(self) -> tuple[str, ...]:
        """Looked up late, because a client with a key provider gets its key only as it sends."""
        if self._secrets is None:
            self._secrets = self._find()
        return self._secrets

    def text(self, delta: str) -> None:
        self._count(delta)
        if self._reasoning and not self._text:  # what came first is heard first
            self._flush()
        self._text = self._pass(self._text + delta, self._listener.text)

    def reasoning(self, delta: str) -> None:
        self._count(delta)
        self._reasoning = self._pass(self._reasoning + delta, self._listener.reasoning)

    def restart(self) -> None:
        if self._heard:
            self._listener.restart()
        self._text = self._reasoning = ""
        self._heard = False

    def finish(self, message: JsonObject) -> None:
        """Lets go of what is held back. A reply that was not streamed is heard now, whole."""
        if not self._heard:
            self._text = message["content"] or ""
            for field in REASONING_TEXT:
                self._reasoning = self._reasoning or text_of(message.get(field))
        self._flush()

    def _count(self, delta: str) -> None:
        self._size += len(delta) + _FRAME
        if self._size > self._most:
            raise too_long(self._most)

    def _flush(self) -> None:
        if self._reasoning:
            self._listener.reasoning(well_formed(self._reasoning))
        if self._text:
            self._listener.text(well_formed(self._text))
        self._text = self._reasoning = ""

    def _pass(self, text: str, to: Callable[[str], None]) -> str:
        """Passes on what is safe, and returns the rest."""
        if not text:
            return ""
        self._heard = True
        text = str(scrub(text, self.secrets))
        held = max((overlap(text, secret) for secret in self.secrets), default=0)
        cut = len(text) - (held or "\ud800" <= text[-1] <= "\udbff")
        if cut:
            to(well_formed(text[:cut]))
        return text[cut:]
