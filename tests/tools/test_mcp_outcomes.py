"""What becomes of a call when HTTP gives something other than the tool's result."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from capability_runtime import McpServerSpec
from tests.tools.support import Tools

JSON, EVENTS = "application/json", "text/event-stream"
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "bank", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]},
}
REFUSAL = '{"jsonrpc": "2.0", "id": ID, "error": {"code": -32000, "message": "no funds"}}'


@contextmanager
def bank(status, kind, body, then_stops=False, **fields):
    """A server that answers its tool's call as given. Yields the tools and the calls received."""
    calls = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if request["method"] == "tools/call":
                calls.append(request)
                if then_stops:
                    stop()
                self.reply(status, kind, body.replace("ID", json.dumps(request["id"])))
            elif result := RESULTS.get(request["method"]):
                answer = {"jsonrpc": "2.0", "id": request["id"], "result": result}
                self.reply(200, JSON, json.dumps(answer))
            else:
                self.reply(400 if "id" in request else 202, "text/plain", "")

        def reply(self, status, kind, body):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *args):
            pass

    def stop():
        server.shutdown()
        server.socket.close()

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    spec = McpServerSpec(id="bank", url=f"http://127.0.0.1:{server.server_port}/", **fields)
    try:
        yield Tools(spec, prefix="bank"), calls
    finally:
        stop()


@pytest.mark.parametrize(
    "reply",
    [
        (504, "text/html", "Gateway Timeout"),
        (502, JSON, '{"message": "upstream closed"}'),
        (202, "text/plain", ""),
        (200, JSON, '{"jsonrpc": "2.0", "id'),
        (200, JSON, '{"jsonrpc": "2.0", "id": ID, "result": {"content": 5}}'),
        (200, EVENTS, ""),
        (200, EVENTS, "id: 1\nretry: 1\ndata: \n\n", True),  # and resuming it finds no server
    ],
)
async def test_a_call_that_was_sent_and_not_answered_is_in_doubt(reply):
    with bank(*reply) as (tools, calls):
        async with tools:
            await tools.doubt("pay")
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ((200, JSON, REFUSAL), "no funds"),
        ((500, JSON, REFUSAL), "no funds"),
        ((429, "text/plain", "Slow down"), "HTTP 429"),
    ],
)
async def test_a_refusal_is_a_failure(reply, why):
    with bank(*reply) as (tools, _):
        async with tools:
            assert why in await tools.error("pay")


async def test_a_tool_that_is_safe_to_repeat_simply_fails():
    with bank(504, "text/html", "", idempotent=True) as (tools, _):
        async with tools:
            assert "HTTP 504" in await tools.error("pay")
