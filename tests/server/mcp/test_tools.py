"""What is listed, and what a call gives."""

import asyncio
import sys

import anyio
import pytest
from mcp import Client
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

from capability_runtime import AgentSpec, ConfigError, function
from capability_runtime.server import mcp_server
from capability_runtime.server.mcp import calls
from capability_runtime.specs.content import image_part, text_part
from tests.helpers import World, eventually, runtime_with
from tests.server.mcp.support import connected, run_of, text_of
from tests.server.support import SKIPPING


class Node(BaseModel):
    children: list["Node"] = []


@function(idempotent=True, name="A tree")
def tree(depth: int) -> list[Node]:
    """Grow a tree."""
    return [Node(children=tree(depth - 1))] if depth else []


@function
def picture():
    return [text_part("A dot."), image_part("image/png", "AAAA")]


@function
def nothing() -> None:
    pass


async def test_schemas_and_results(mode):
    judge = AgentSpec(id="judge", output_schema={"fair": "boolean"})
    runtime = runtime_with(tree, picture, nothing, judge, mock_handler=lambda *_: {"fair": True})
    async with connected(runtime, mode, owner="ann") as client:
        tools = {it.name: it for it in (await client.list_tools()).tools}
        grown = await client.call_tool("tree", {"depth": 2})  # the client checks the output schema
        judged = await client.call_tool("judge", {"message": "Well?"})
        shown = await client.call_tool("picture")
        assert not (await client.call_tool("nothing")).is_error
    assert (tools["tree"].title, tools["tree"].description) == ("A tree", "Grow a tree.")
    assert tools["tree"].input_schema["required"] == ["depth"]
    assert [tools[it].annotations.idempotent_hint for it in ("tree", "picture")] == [True, False]
    assert tools["judge"].annotations is None
    assert list(tools["judge"].input_schema["properties"]) == ["message"]
    assert tools["judge"].output_schema["required"] == ["fair"]
    assert grown.structured_content == {"result": [{"children": [{"children": []}]}]}
    assert (judged.structured_content, text_of(judged)) == ({"fair": True}, '{"fair": true}')
    words, image = shown.content
    assert (words.text, image.mime_type, image.data) == ("A dot.", "image/png", "AAAA")
    assert (await runtime.result(run_of(judged)["run_id"], owner="ann")).output == {"fair": True}


async def test_failures_are_results(mode):
    runtime = World(x=1).runtime(tree, AgentSpec(id="modelless"))
    async with connected(runtime, mode) as client:
        failed = await client.call_tool("act", {"value": "x"})
        mistyped = await client.call_tool("tree", {"depth": "deep"})
        refused = await client.call_tool("modelless", {"message": "hi"})
    assert [it.is_error for it in (failed, mistyped, refused)] == [True] * 3
    assert "(FUNCTION_ERROR): act: OSError: x is broken" in text_of(failed)
    assert (run_of(mistyped)["error_code"], "depth" in text_of(mistyped)) == ("INVALID_INPUT", True)
    assert "set CAPRT_MODEL" in text_of(refused)


@pytest.mark.parametrize("name", ["secret", "secrets", "builtin.list_files"])
async def test_only_public_capabilities_exist(name):
    runtime = runtime_with(tree, function(lambda: 1, id="secret", visibility="internal"))
    async with connected(runtime, "auto") as client:
        assert [it.name for it in (await client.list_tools()).tools] == ["tree"]
        with pytest.raises(MCPError, match=f"there is no tool '{name}'; known: tree$"):
            await client.call_tool(name)
    assert await runtime.runs() == []


async def test_progress_says_where_the_run_is_and_goes_on_while_it_is_quiet(mode, monkeypatch):
    monkeypatch.setattr(calls, "HEARTBEAT_S", 0.01)
    world, reports = World(), []
    steps = """
        - id: each
          for_each: [1, 2]
          steps: [{id: quick, call: act}, {id: slow, call: hold, when: "${{ item == 2 }}"}]
        """

    async def hear(figure, total, message):
        reports.append((figure, message))
        if [it for _, it in reports].count("main/each[1]/slow (1 of 2 done): calling hold") == 2:
            world.gate.set()

    async with connected(world.runtime(steps), mode) as client:
        assert not (await client.call_tool("main", progress_callback=hear)).is_error
    assert [figure for figure, _ in reports] == list(range(1, len(reports) + 1))


async def test_a_cancelled_call_cancels_its_run_with_no_streams_between():
    world = World()
    runtime = world.runtime()
    async with Client(mcp_server(runtime)) as client:
        async with anyio.create_task_group() as group:
            group.start_soon(client.call_tool, "hold")
            await eventually(lambda: world.calls)
            group.cancel_scope.cancel()
        await eventually(lambda: runtime.runs(status="cancelled"))


async def test_a_run_outlives_its_connection_in_a_runtime_that_stays_open(mode):
    world = World()
    async with world.runtime() as runtime:
        async with connected(runtime, mode) as client:
            call = asyncio.create_task(client.call_tool("hold", {"value": 1}))
            await eventually(lambda: world.calls)
        with pytest.raises(MCPError):
            await call
        world.gate.set()
        (info,) = await runtime.runs()
        assert (await (await runtime.attach(info.run_id)).result()).output == 1


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp.server", None)
    with pytest.raises(ConfigError, match=r'pip install "\.\[mcp\]"'):
        mcp_server(runtime_with())


async def test_a_result_carries_its_warnings(mode):
    async with connected(World(bad=1).runtime(SKIPPING), mode) as client:
        result = await client.call_tool("main")
    assert [warning["path"] for warning in run_of(result)["warnings"]] == ["main/each[1]"]
    assert not result.is_error
    assert result.content[-1].text.startswith("Warning at main/each[1]: ")
