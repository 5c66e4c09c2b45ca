"""Splits a response's bytes into JSON events.

The SDK's own parser is not used: it hides whether `[DONE]` came, and accepts neither a plain JSON
body nor the events of servers that leave out the blank line.
"""

from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Final

from capability_runtime.errors import ModelError
from capability_runtime.models.errors import ProviderError
from capability_runtime.models.parsing import parse
from capability_runtime.specs.values import JsonValue

DONE: Final = object()
_LEADING_BYTES = BOM_UTF8 + b" \t\r\n"


class EventDecoder:
    """Reads server-sent events, or one JSON body, whatever the content type claims."""

    def __init__(self) -> None:
        self.is_json_body: bool | None = None
        """Whether the body is one JSON value. Unknown until its first byte."""
        self._rest = bytearray()
        self._after_cr = False
        self._data = bytearray()
        self._is_error = False
        self._framed = False
        self._stray = b""

    def feed(self, chunk: bytes) -> Iterator[JsonValue]:
        if self._after_cr and chunk.startswith(b"\n"):
            chunk = chunk[1:]
        self._after_cr = chunk.endswith(b"\r")
        self._rest += chunk
        if self.is_json_body is None:
            start = self._rest.lstrip(_LEADING_BYTES)
            if not start:
                self._rest = start
                return
            self._rest, self.is_json_body = start, start[0] in b"{["
        if self.is_json_body or not (b"\n" in chunk or b"\r" in chunk):
            return
        # Bytes split at CR and LF only. Text would also split at U+2028, which JSON may hold raw.
        lines = bytes(self._rest).splitlines()
        self._rest = bytearray(b"" if chunk.endswith((b"\n", b"\r")) else lines.pop())
        for line in lines:
            yield from self._line(line)

    def close(self) -> Iterator[JsonValue]:
        """Yield the events that remain when the body ends."""
        if self.is_json_body:
            self._data = self._rest
        else:
            yield from self._line(bytes(self._rest))
        yield from self._line(b"")
        if self._stray and not self._framed:
            start = self._stray.decode("utf-8", "replace")
            raise ProviderError(
                f"the reply is neither JSON nor a stream of events: {start}", "address"
            )

    def _line(self, line: bytes) -> Iterator[JsonValue]:
        field, _, value = (b"data", b"", line) if line.startswith(b"{") else line.partition(b":")
        value = value.strip()
        if not line:
            yield from self._dispatch(is_final=True)
            self._is_error = False
        elif field == b"event":
            self._is_error = value == b"error"
        elif field in (b"data", b"error"):
            self._framed = True
            self._is_error |= field == b"error"
            is_first = not self._data
            if value:
                self._data += value if is_first else b"\n" + value
            if is_first:
                yield from self._dispatch(is_final=False)
        elif field not in (b"", b"id", b"retry"):
            self._stray = self._stray or line

    def _dispatch(self, *, is_final: bool) -> Iterator[JsonValue]:
        if not self._data:
            return
        data = bytes(self._data)
        try:
            event = DONE if data == b"[DONE]" else parse(data)
        except ValueError:
            if not is_final:
                return
            event = data.decode("utf-8", "replace")
            if not self._is_error:
                raise ModelError("the reply is cut short or is not JSON", retryable=True) from None
        self._data = bytearray()
        wrapped = type(event) is dict and "error" in event
        yield {"error": event} if self._is_error and not wrapped else event
