"""The stdio and HTTP transports to an MCP server. Each can explain why it failed."""

import json
import os
import shutil
import subprocess
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import anyio
import httpx2
from anyio.abc import ObjectReceiveStream, ObjectSendStream, Process
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from capability_runtime.errors import ToolError
from capability_runtime.execution import processes
from capability_runtime.execution.processes import kill_group, minimal_environment
from capability_runtime.specs.credentials import SHORTEST, credentials_in
from capability_runtime.specs.limits import MIB
from capability_runtime.specs.mcp import McpServerSpec
from capability_runtime.tools.output import Output

Streams: TypeAlias = tuple[Any, Any]  # the SDK does not export their types
Inbox: TypeAlias = ObjectSendStream[SessionMessage | Exception]

_MAX_MESSAGE_BYTES = 64 * MIB
_STDERR_LINES = 12
_EXIT_S = 1.0
_ENDED = (anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.IncompleteRead, OSError)


def _variables(spec: McpServerSpec, env_vars: Mapping[str, str]) -> dict[str, str]:
    """Return the host's variables that the spec names. Raises `ToolError` if one is not set."""
    names = filter(None, [*spec.env_from, *spec.headers_from.values(), spec.token_env])
    found = {name: env_vars.get(name) or os.environ.get(name, "") for name in names}
    if missing := [name for name, value in found.items() if not value]:
        raise ToolError(f"MCP server '{spec.id}' needs {', '.join(missing)} in the environment")
    return found


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error.__cause__, httpx2.RequestError):
        error = error.__cause__
    return str(error) or type(error).__name__


async def _wait_then_kill(process: Process) -> None:
    with anyio.move_on_after(_EXIT_S):
        await process.wait()
    kill_group(process)


class StdioTransport:
    """Talks to a server that runs as a child process.

    The SDK's own transport is not used, since it leaves a server's children running when the server
    itself exits, and logs a traceback for each line of stdout that is not a message.
    """

    def __init__(self, spec: McpServerSpec, folder: Path, env_vars: Mapping[str, str]) -> None:
        self._id, self._argv, self._folder = spec.id, spec.command or [], folder
        self._env = {**minimal_environment(), **env_vars, **spec.env, **_variables(spec, env_vars)}
        secrets = [value for value in credentials_in(self._env) if len(value) >= SHORTEST]
        self._stderr = Output(8000, secrets)
        self._stderr_text = self._exit_reason = ""
        self.is_broken = False

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Streams]:
        name, *arguments = self._argv
        program = str(self._folder / name) if "/" in name else name
        if not (found := shutil.which(program, path=self._env.get("PATH"))):
            raise ToolError(f"cannot run '{name}'; is it installed, executable and on PATH?")
        deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        with deliver, incoming, outgoing, to_send:
            async with (
                processes.process_group(
                    [found, *arguments], cwd=self._folder, env=self._env, stdin=subprocess.PIPE
                ) as process,
                anyio.create_task_group() as group,
            ):
                group.start_soon(self._supervise, process, deliver)
                group.start_soon(self._write, process, to_send)
                yield incoming, outgoing
                outgoing.close()  # which closes its stdin, the request to exit
                await _wait_then_kill(process)

    def prepare(self) -> None:
        """Raise `ToolError` before a request if the process has ended and cannot receive it."""
        if self.is_broken:
            raise ToolError(f"MCP server '{self._id}' went away: {self.explain(EOFError())}")

    def explain(self, error: BaseException) -> str:
        if self.is_broken:
            self._stderr_text += self._stderr.take()
        lines = "\n".join(self._stderr_text.strip().splitlines()[-_STDERR_LINES:])
        reason = self._exit_reason or _describe(error)
        return f"{reason}. Its stderr ends:\n{lines}" if lines else reason

    async def _supervise(self, process: Process, deliver: Inbox) -> None:
        async with deliver, anyio.create_task_group() as readers:
            readers.start_soon(self._stderr.collect, process.stderr)
            readers.start_soon(self._read, process, deliver)
            try:
                await processes.wait_then_kill_group(process, readers)
            finally:
                self.is_broken = True
            self._exit_reason = self._exit_reason or f"it exited with status {process.returncode}"

    async def _read(self, process: Process, deliver: Inbox) -> None:
        assert process.stdout
        stdout = BufferedByteReceiveStream(process.stdout)
        try:
            while True:
                line = await stdout.receive_until(b"\n", _MAX_MESSAGE_BYTES)
                with suppress(ValueError):  # many servers print a banner
                    text = line.decode(errors="replace")
                    message = jsonrpc_message_adapter.validate_json(text, by_name=False)
                    await deliver.send(SessionMessage(message))
        except anyio.DelimiterNotFound:
            self._exit_reason = f"it sent a message of more than {_MAX_MESSAGE_BYTES:,} bytes"
            kill_group(process)
        except _ENDED:
            self.is_broken = True
            await _wait_then_kill(process)

    async def _write(self, process: Process, to_send: ObjectReceiveStream[SessionMessage]) -> None:
        assert process.stdin
        async for item in to_send:
            text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
            with suppress(*_ENDED):  # `_supervise` reports a server that has gone
                await process.stdin.send(text.encode() + b"\n")
        await process.stdin.aclose()


class HttpTransport:
    """Talks to a server over Streamable HTTP."""

    def __init__(self, spec: McpServerSpec, env_vars: Mapping[str, str]) -> None:
        self._spec, self._env_vars = spec, env_vars
        self.is_broken = False
        self.prepare()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Streams]:
        # Each request has a deadline of its own. One that finds no connection must fail before
        # that, to be told apart from one that was sent and not answered.
        unsent_s = self._spec.timeout_s * 0.9
        async with (
            httpx2.AsyncClient(
                headers=self._spec.headers,
                timeout=httpx2.Timeout(None, connect=unsent_s, pool=unsent_s),
                event_hooks={
                    "request": [self._add_credentials],
                    "response": [self._check_response],
                },
            ) as http,
            streamable_http_client(
                self._spec.url or "",
                http_client=http,
                max_sse_event_size=_MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    def explain(self, error: BaseException) -> str:
        return _describe(error) + self._status

    def prepare(self) -> None:
        """Read the credentials again before a request. Raises `ToolError` if one is unusable."""
        spec, self._status = self._spec, ""
        values = {name: value.strip() for name, value in _variables(spec, self._env_vars).items()}
        for name, value in values.items():
            if not (value.isascii() and value.isprintable()):
                raise ToolError(f"{name} cannot be sent in a header: it is not one line of ASCII")
        bearer = {"Authorization": f"Bearer {values[spec.token_env]}"} if spec.token_env else {}
        self._credentials = {key: values[name] for key, name in spec.headers_from.items()} | bearer

    async def _add_credentials(self, request: httpx2.Request) -> None:
        request.headers.update(self._credentials)

    async def _check_response(self, response: httpx2.Response) -> None:
        if response.request.method != "POST":
            return
        status = response.status_code
        remedy = "; check token_env and headers_from" if status in (401, 403) else ""
        self._status = f" (HTTP {status}{remedy})" if status >= 400 else ""
        # Servers differ in how they say that they have forgotten a session.
        self.is_broken |= status in (400, 404) and "mcp-session-id" in response.request.headers
        if await _hides_the_outcome(response):
            raise httpx2.RemoteProtocolError("its answer is not MCP", request=response.request)


async def _hides_the_outcome(response: httpx2.Response) -> bool:
    """Whether a tool call got neither the server's answer nor a refusal, as from a proxy's 504.

    The SDK would report such a response as an error that the server had sent.
    """
    if response.is_success:
        kind = response.headers.get("content-type", "").lower()
        is_clear = kind.startswith(("application/json", "text/event-stream"))
    else:
        is_clear = not response.is_server_error or b'"jsonrpc"' in await response.aread()
    return not is_clear and json.loads(response.request.content).get("method") == "tools/call"
