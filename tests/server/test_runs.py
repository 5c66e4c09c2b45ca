import asyncio
import json
from contextlib import aclosing

import pytest

from capability_runtime import AgentSpec, Runtime, RuntimeConfig
from capability_runtime.testing import collect
from tests.helpers import Speaker, World, eventually, runtime_with
from tests.server.support import served

GATED = """
- {id: a, call: act, input: {value: 1}}
- {id: b, call: gated, input: {value: 2}}
"""


async def test_a_run_is_started_listed_answered_and_read():
    async with served((world := World()).runtime(GATED)) as server:
        run_id, get = await server.start(), server.http.get
        parked = await server.settled(run_id)
        assert (parked["status"], (await get("/v1/waits")).json()) == ("pending", parked["waits"])
        assert [it["run_id"] for it in (await get("/v1/runs?status=pending")).json()] == [run_id]
        assert (await get("/v1/runs?status=failed")).json() == []

        answer = {"wait_id": parked["waits"][0]["id"], "value": True, "by": "finance"}
        first = await server.http.post(f"/v1/runs/{run_id}/answers", json=answer)
        second = await server.http.post(f"/v1/runs/{run_id}/answers", json=answer)
        assert (first.status_code, first.json(), second.status_code) == (
            202,
            {"run_id": run_id},
            409,
        )
        done = await server.settled(run_id)
        assert (done["status"], done["output"], world.calls) == ("success", 2, [1, 2])
        assert done["node_report"]["children"][1]["approvals"][0]["by"] == "finance"
        assert (await get(f"/v1/runs/{run_id}?report=false")).json() == done | {"node_report": None}


async def test_a_repeated_start_with_one_id_runs_once():
    async with served((world := World()).runtime(GATED)) as server:
        assert [await server.start(run_id="it"), await server.start(run_id="it")] == ["it", "it"]
        await server.settled("it")
        other = await server.http.post("/v1/runs", json={"capability": "act", "run_id": "it"})
    assert (world.calls, other.status_code) == ([1], 409)


async def test_a_stream_stays_open_through_a_wait_and_ends_with_the_run():
    async with served(runtime := World().runtime(GATED)) as server:
        run_id, heard = await server.start(), []
        async for id, event in server.sse(f"/v1/runs/{run_id}/events"):
            heard.append((id, event))
            if event["type"] == "run.waiting":
                await runtime.answer(run_id, event["data"]["waits"][0], True)
        assert heard == [(str(it.seq), it.to_dict()) for it in await runtime.events(run_id)]
        assert heard[-1][1]["type"] == "run.finished"

        route = f"/v1/runs/{run_id}/events?after=1"
        assert [it async for it in server.sse(route)] == heard[1:]
        assert [it async for it in server.sse(route, headers={"last-event-id": "5"})] == heard[5:]
        lines = await server.http.get(f"{route}&format=jsonl&level=lite&follow=false")
        assert lines.headers["content-type"] == "application/x-ndjson"
        assert json.loads(lines.text.splitlines()[0])["type"] == "step.started"


async def test_a_run_outlives_its_watchers_connection():
    async with served((world := World()).runtime("[{id: a, call: hold}]")) as server:
        run_id = await server.start()
        async with aclosing(server.sse(f"/v1/runs/{run_id}/events")) as events:
            await anext(events)
        await server.http.get("/healthz")
        world.gate.set()
        assert (await server.settled(run_id))["status"] == "success"


async def test_a_quiet_stream_has_heartbeats():
    async with served(World().runtime(GATED), heartbeat_s=0.01) as server:
        run_id = await server.start()
        async with (
            server.http.stream("GET", f"/v1/runs/{run_id}/events?after=99") as reply,
            aclosing(reply.aiter_raw()) as chunks,
        ):
            assert (await anext(chunks)).startswith(b": ping\n\n")


async def test_snapshots_follow_a_run_and_its_text_to_the_end():
    speaker, nodes, texts = Speaker(), {}, []
    async with served(runtime_with(AgentSpec(id="main"), backend=speaker)) as server:
        run_id = await server.start(input="Hello")
        await speaker.say("So far")
        async for _, snapshot in server.sse(f"/v1/runs/{run_id}/snapshots"):
            nodes |= {node["path"]: node for node in snapshot["nodes"]}
            if snapshot["streams"] and not texts:
                texts.append(snapshot["streams"]["main/turn[0]"]["text"])
                await speaker.say(None)
        whole = (await server.http.get(f"/v1/runs/{run_id}/snapshot")).json()
    assert (texts, whole["status"]) == (["So far"], "success")
    assert {**snapshot, "nodes": list(nodes.values())} == whole


async def test_resume_fork_cancel_and_delete():
    steps = "[{id: a, call: act, input: {value: 1}}, {id: b, call: act, input: {value: x}}, {id: c, call: hold}]"
    async with served((world := World(x=1)).runtime(steps)) as server:
        run_id, post = await server.start(), server.http.post
        assert (await server.settled(run_id))["error_code"] == "FUNCTION_ERROR"
        assert (await post(f"/v1/runs/{run_id}/resume")).status_code == 202
        await eventually(lambda: world.calls == [1, "x", "x", None])
        assert (await server.http.delete(f"/v1/runs/{run_id}")).status_code == 409
        assert (await post(f"/v1/runs/{run_id}/cancel")).json()["status"] == "cancelled"
        assert (await post(f"/v1/runs/{run_id}/resume")).status_code == 409

        world.gate.set()
        fork = await post(f"/v1/runs/{run_id}/fork", json={"step": "c", "run_id": "again"})
        assert (fork.json(), (await server.settled("again"))["status"]) == (
            {"run_id": "again"},
            "success",
        )
        assert world.calls == [1, "x", "x", None, None]
        assert (await server.http.delete(f"/v1/runs/{run_id}")).status_code == 204
        assert (await post("/v1/prune", json={"older_than_s": 0})).json() == ["again"]


async def test_runs_are_suspended_when_it_stops_and_recovered_when_it_starts(tmp_path):
    steps = "[{id: a, call: act, input: {value: 1}}, {id: b, call: hold, input: {value: 2}}]"
    async with served((world := World()).runtime(steps, state_dir=tmp_path)) as server:
        run_id = await server.start()
        await eventually(lambda: world.calls == [1, 2])
    world.gate.set()
    async with served(world.runtime(steps, state_dir=tmp_path)) as server:
        assert ((await server.settled(run_id))["output"], world.calls) == (2, [1, 2, 2])


async def test_a_downloaded_recording_is_a_test_beside_its_manifest(tmp_path):
    (tmp_path / "m.yaml").write_text("agents: {main: {instructions: Greet.}}")
    runtime = Runtime(RuntimeConfig(backend=lambda request: "Hi"))
    runtime.load(tmp_path / "m.yaml")
    async with served(runtime) as server:
        await server.settled(await server.start(input="Hello", run_id="grüße"))
        file = await server.http.get("/v1/runs/grüße/recording")
    assert file.headers["content-disposition"].endswith("gr%C3%BC%C3%9Fe.recording.jsonl")
    (tmp_path / "it.recording.jsonl").write_bytes(file.content)
    assert str(tmp_path) not in file.text
    assert [(await asyncio.to_thread(test.run)).passed for test in collect(tmp_path)] == [True]


@pytest.mark.parametrize("route", ["/v1/runs", "/v1/waits", "/v1/runs/it/events"])
async def test_a_store_that_cannot_be_used_is_a_503(tmp_path, route):
    async with served(runtime_with(state_dir=tmp_path)) as server:
        (tmp_path / "journal.db").write_text("not a database, " * 20)
        reply = await server.http.get(route)
    assert (reply.status_code, reply.json()["type"]) == (503, "StoreError")
