"""A real server on loopback, in the test's own event loop."""

import asyncio
import json
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass

import httpx2

from capability_runtime.server import create_app
from capability_runtime.server.listening import Server, bind

TOKEN = "the-token-of-this-test"
SKIPPING = """
- {id: each, for_each: [ok, bad], call: act, input: {value: "${{ item }}"}, fail_strategy: skip}
"""
"""With `World(bad=1)`, a workflow that succeeds with one warning."""

ANN, BOB, OLGA = {"x-user": "ann"}, {"x-user": "bob"}, {"x-staff": "olga"}
HOOKS = {
    "owner": lambda request: request.headers.get("x-user"),
    "operator": lambda request: request.headers.get("x-staff"),
}


@dataclass
class Served:
    url: str
    http: httpx2.AsyncClient
    app: object = None
    token: str = TOKEN

    async def start(self, capability="main", input=None, **fields):
        reply = await self.http.post(
            "/v1/runs", json={"capability": capability, "input": input, **fields}
        )
        assert reply.status_code == 202, reply.text
        return reply.json()["run_id"]

    async def sse(self, path, **options):
        """The id and the data of each event, as it comes."""
        async with self.http.stream("GET", path, **options) as reply:
            assert reply.status_code == 200, await reply.aread()
            async for event in httpx2.EventSource(reply):
                yield event.id, json.loads(event.data)

    async def settled(self, run_id, **options):
        """The run's result, once it has ended or parked."""
        await self.http.get(f"/v1/runs/{run_id}/events?through_waits=false", **options)
        return (await self.http.get(f"/v1/runs/{run_id}", **options)).json()


@asynccontextmanager
async def listening(app, port=0):
    """The URL of any ASGI app."""
    ready = asyncio.Event()
    server = Server(app, ready.set)
    server.capture_signals = nullcontext
    with bind("127.0.0.1", port) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        serving = asyncio.create_task(server.serve([listener]))
        await ready.wait()
        try:
            yield url
        finally:
            server.should_exit = True
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            await serving


@asynccontextmanager
async def served(runtime, port=0, **options):
    app = create_app(runtime, **{"token": TOKEN, **options})
    headers = {"authorization": f"Bearer {TOKEN}"}
    async with (
        app.router.lifespan_context(app),
        listening(app, port) as url,
        httpx2.AsyncClient(base_url=url, headers=headers, timeout=None, trust_env=False) as http,
    ):
        yield Served(url, http, app)
