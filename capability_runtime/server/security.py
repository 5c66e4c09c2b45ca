"""Middleware that checks each request's host, origin, token and size."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from capability_runtime.server.errors import error_body
from capability_runtime.server.responses import Json

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_DEFAULT_HEADERS = {"x-content-type-options": "nosniff", "cache-control": "no-store"}
TOKEN_NEEDED = "send the server's token as `Authorization: Bearer TOKEN`"


def has_token(headers: Headers, token: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return secrets.compare_digest(given.strip().encode(), token.encode()) and (
        scheme.lower() == "bearer"
    )


@dataclass
class SecurityMiddleware:
    app: ASGIApp
    token: str | None
    hosts: Sequence[str]
    origins: Sequence[str]
    max_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _DEFAULT_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        headers = Headers(scope=scope)
        route, mount = scope["path"], scope.get("root_path", "")
        route = route.removeprefix(mount) if route.startswith(f"{mount}/") else route
        # A health probe may use any of the machine's addresses.
        refusal = None if route == "/healthz" else self._refusal(route, headers)
        if not refusal and route.startswith("/v1") and scope["method"] == "POST":
            declared = headers.get("content-length", "")
            if declared.isdecimal() and int(declared) > self.max_bytes:
                refusal = Json(error_body(self._too_large()), 413)
            scope, receive = _with_json(scope), self._limited(receive)
        return await (refusal or self.app)(scope, receive, send_with_headers)

    def _refusal(self, route: str, headers: Headers) -> Json | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        name = host if host.endswith("]") else host.rsplit(":", 1)[0]
        if name not in self.hosts and "*" not in self.hosts:
            hint = "name it in allowed_hosts, or with --allow-host"
            return Json(error_body(f"this server does not answer as '{name[:80]}'; {hint}"), 403)
        if origin not in (None, f"http://{host}", f"https://{host}", *self.origins):
            hint = "name it in allowed_origins, or with --allow-origin"
            return Json(error_body(f"pages at {origin!r:.80} may not call here; {hint}"), 403)
        if self.token and route.startswith("/v1") and not has_token(headers, self.token):
            return Json(error_body(TOKEN_NEEDED), 401, {"www-authenticate": "Bearer"})
        return None

    def _limited(self, receive: Receive) -> Receive:
        """Stop reading a body of no declared length as soon as it passes the limit."""
        size = 0

        async def limited() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > self.max_bytes:
                raise HTTPException(413, self._too_large())
            return message

        return limited

    def _too_large(self) -> str:
        return f"the body is larger than {self.max_bytes:,} bytes (limits.value_bytes)"


def _with_json(scope: Scope) -> Scope:
    """Treat every body as JSON, as `curl -d` labels it a form. The origin check stops CSRF."""
    others = [(name, value) for name, value in scope["headers"] if name != b"content-type"]
    return {**scope, "headers": [*others, (b"content-type", b"application/json")]}
