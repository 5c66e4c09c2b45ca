"""The agent loop, through the openai SDK and real HTTP."""

import asyncio
import json
import threading

import pytest

from capability_runtime import AgentSpec, Event, function
from tests.helpers import World, events_of, eventually, runtime_with, until, workflow
from tests.model_server import ModelServer, Raw, call, calls, delta, error, sse

VERDICT = {"kind": {"enum": ["bug", "other"]}, "why": "string"}
GOOD = '{"kind": "bug", "why": "It crashes."}'


@pytest.fixture
def server(monkeypatch):
    with ModelServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def results(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


async def test_the_request_and_the_streamed_reply(server):
    server.replies = [{"content": "Hello there, Zoë.", "reasoning_content": "A greeting."}]
    agent = AgentSpec(
        id="a",
        instructions="Greet in ${{ input.tongue }}.",
        prompt="I am ${{ input.name }}.",
        settings={"temperature": 0},
        model="small-1",
    )
    runtime = runtime_with(agent, system_prompt="Be kind.")
    *events, result = [
        it async for it in runtime.run_stream("a", {"tongue": "English", "name": "Zoë"}, level="ui")
    ]
    (request,) = server.requests
    assert request["messages"] == [
        {"role": "system", "content": "Be kind.\n\nGreet in English."},
        {"role": "user", "content": "I am Zoë."},
    ]
    assert (request["model"], request["temperature"], request["stream"], "tools" in request) == (
        "small-1",
        0,
        True,
        False,
    )
    assert list(dict.fromkeys(event.type for event in events)) == [
        *(
            "run.started",
            "model.started",
            "reasoning.delta",
            "text.delta",
            "model.finished",
            "run.finished",
        )
    ]
    deltas = [event for event in events if event.type == "text.delta"]
    assert "".join(event.text for event in deltas) == result.output == "Hello there, Zoë."
    assert ({event.seq for event in deltas}, result.usage.output_tokens) == ({None}, 5)
    assert await events_of(runtime, result.run_id, "text.delta") == []


PARTS = [{"type": "text", "text": "Look."}]


@pytest.mark.parametrize(
    ("input", "content"), [("Hi", "Hi"), ({"message": PARTS}, PARTS), ({"n": [1]}, '{"n": [1]}')]
)
async def test_the_default_prompt_and_history(server, input, content):
    server.replies = ["Fine."]
    history = [{"role": "user", "content": "Earlier"}, {"role": "assistant", "content": "Noted"}]
    await runtime_with(AgentSpec(id="a")).run("a", input, history=history)
    assert server.requests[0]["messages"] == [*history, {"role": "user", "content": content}]


async def test_tool_calls_run_together_and_their_results_keep_their_order(server):
    meeting = asyncio.Barrier(2)

    @function
    async def meet(name: str):
        """Wait for the other."""
        await meeting.wait()
        return {"met": name}

    server.replies = [calls(("meet", {"name": "a"}), ("meet", {"name": "b"})), "Done."]
    result = await runtime_with(meet, AgentSpec(id="a", tools=["meet"])).run("a", "Go")
    assert server.requests[0]["tools"][0]["function"]["description"] == "Wait for the other."
    assert results(server.requests[1]) == ['{"met": "a"}', '{"met": "b"}']
    assert [(it["path"], it["status"]) for it in result.node_report.tool_calls] == [
        ("a/turn[0]/meet[0]", "success"),
        ("a/turn[0]/meet[1]", "success"),
    ]


async def test_a_workflow_and_an_agent_are_tools_and_their_usage_rolls_up(server):
    server.replies = [call("flow", topic="bees"), "Bees hum.", "They hum."]
    flow = workflow("[{id: s, call: expert, input: 'About ${{ input.topic }}'}]", id="flow")
    runtime = runtime_with(
        flow, AgentSpec(id="expert"), AgentSpec(id="boss", tools=["flow", "expert"])
    )
    *events, result = [it async for it in runtime.run_stream("boss", "Go")]
    offered = [
        list(tool["function"]["parameters"]["properties"]) for tool in server.requests[0]["tools"]
    ]
    assert (offered, results(server.requests[2])) == ([["topic"], ["message"]], ["Bees hum."])
    assert {event.path for event in events if event.type == "text.delta"} == {
        "boss/turn[0]/flow[0]/s/turn[0]",
        "boss/turn[1]",
    }
    assert result.usage == result.node_report.usage
    assert (
        result.usage.output_tokens,
        result.node_report.find("boss/turn[0]/flow[0]").usage.output_tokens,
    ) == (15, 5)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (call("act", value="bad"), "Error (FUNCTION_ERROR): OSError: bad is broken"),
        (call("act", valeu=1), "did you mean 'value'?"),
        (call("atc"), "there is no tool 'atc'; did you mean 'act'?"),
        (call("hold"), "there is no tool 'hold'"),
        (call("../a[0]#" + "x" * 500), "there is no tool"),
        (calls(("act", '{"value": ')), "not valid JSON"),
        (calls(("act", '{"value": NaN}')), "not valid JSON"),
        (calls(("act", '{"value": "\\ud800"}')), "lone surrogate"),
        (calls(("act", "[" * 100_000)), "not valid JSON"),
        (calls(("act", "[1]")), "must be a JSON object"),
        ({**call("act", value=1), "finish_reason": "length"}, "cut off at the token cap"),
    ],
    ids=range(11),
)
async def test_a_bad_call_gives_the_model_an_error_and_a_valid_history(
    server, tmp_path, reply, words
):
    server.replies = [reply, "Sorry."]
    world = World(bad=1)
    result = await world.runtime(AgentSpec(id="a", tools=["act"]), state_dir=tmp_path).run(
        "a", "Go"
    )
    assert (result.output, set(world.calls) - {"bad"}) == ("Sorry.", set())
    *_, asked, answered = server.requests[1]["messages"]
    assert words in answered["content"]
    assert answered["tool_call_id"] == asked["tool_calls"][0]["id"]
    json.loads(asked["tool_calls"][0]["function"]["arguments"])
    assert [it["status"] for it in result.node_report.tool_calls] == ["failed"]


@pytest.mark.parametrize(
    ("tool", "fields", "turns"),
    [("act", {"max_turns": 3}, 3), ("nope", {}, 5), ("nope", {"max_failed_turns": 2}, 2)],
)
async def test_turns_are_bounded(server, tool, fields, turns):
    server.replies = lambda request: call(tool)
    result = await World().runtime(AgentSpec(id="a", tools=["act"], **fields)).run("a", "Go")
    assert (result.error_code, len(server.requests)) == ("TURN_LIMIT", turns)


async def test_a_structured_answer_streams_in(server):
    server.replies = [f"```json\n{GOOD}\n```"]
    *events, result = [
        it
        async for it in runtime_with(AgentSpec(id="a", output_schema=VERDICT)).run_stream("a", "Go")
    ]
    assert server.requests[0]["response_format"]["json_schema"]["strict"] is True
    partials = [it.output for it in events if isinstance(it, Event) and it.type == "output.partial"]
    assert partials[-1] == result.output == json.loads(GOOD)
    assert any(0 < len(partial.get("why", "")) < len("It crashes.") for partial in partials)


async def test_tools_and_a_response_format_are_never_sent_together(server):
    server.replies = [call("act"), "It is a bug.", GOOD]
    result = (
        await World()
        .runtime(AgentSpec(id="a", tools=["act"], output_schema=VERDICT))
        .run("a", "Go")
    )
    assert [("tools" in it, "response_format" in it) for it in server.requests] == [
        (True, False),
        (True, False),
        (False, True),
    ]
    assert result.output == json.loads(GOOD)


async def test_a_wrong_answer_gets_one_repair_turn_and_a_retry_asks_anew(server):
    server.replies = [call("act"), '{"kind": "feature"}', "Still wrong.", GOOD]
    runtime = (world := World()).runtime(AgentSpec(id="a", tools=["act"], output_schema=VERDICT))
    failed = await runtime.run("a", "Go")
    assert (failed.error_code, len(server.requests)) == ("INVALID_OUTPUT", 3)
    assert "missing field 'why'" in server.requests[2]["messages"][-1]["content"]
    assert ((await runtime.resume(failed.run_id)).output, len(world.calls)) == (json.loads(GOOD), 1)


async def test_an_answer_cut_at_the_cap_is_not_repaired(server):
    server.replies = [{"content": GOOD[:12], "finish_reason": "length"}]
    result = await runtime_with(AgentSpec(id="a", output_schema=VERDICT)).run("a", "Go")
    assert ("token cap" in result.error, len(server.requests)) == (True, 1)


async def test_a_model_error_has_the_servers_words_and_a_retry_keeps_earlier_turns(server):
    server.replies = [
        call("act"),
        error(400, "No such knob."),
        error(400, "No such knob."),
        "Done.",
    ]
    runtime = (world := World()).runtime(
        "[{id: s, call: a, retry: {attempts: 2}}]", AgentSpec(id="a", tools=["act"])
    )
    failed = await runtime.run("main")
    assert (failed.error_code, failed.error[:16], "No such knob." in failed.error) == (
        "MODEL_ERROR",
        "main/s/turn[1]: ",
        True,
    )
    assert (
        (await runtime.resume(failed.run_id)).output,
        len(world.calls),
        len(server.requests),
    ) == ("Done.", 1, 4)


async def test_a_manifests_models_with_a_fallback_on_the_other_api(tmp_path):
    with (
        ModelServer(lambda body: error(503)) as down,
        ModelServer([call("act", value=1), GOOD]) as spare,
    ):
        main = {"base_url": down.url, "fallback": "spare", "profile": {"attempts": 1}}
        models = {
            "main": main,
            "spare": {
                "base_url": spare.url,
                "api": "responses",
                "price": {"input": 0, "output": 1e6},
            },
        }
        agent = {"model": "main", "tools": ["act"], "output_schema": VERDICT}
        (tmp_path / "m.json").write_text(json.dumps({"models": models, "agents": {"a": agent}}))
        runtime = World().runtime()
        runtime.load(tmp_path / "m.json")
        result = await runtime.run("a", "Go")
    assert (result.output, result.usage.cost, len(down.requests), set(spare.paths)) == (
        json.loads(GOOD),
        10,
        2,
        {"/v1/responses"},
    )
    assert "as a fallback" in result.node_report.find("a/turn[0]").metadata["warnings"][0]


async def test_a_cancel_from_another_runtime_stops_an_endless_stream(server, tmp_path):
    hung_up = threading.Event()

    def endless():
        try:
            while True:
                yield from sse(delta(content="more "), done=False).chunks
        finally:
            hung_up.set()

    server.replies = lambda body: Raw(endless(), pause=0.005)
    async with runtime_with(AgentSpec(id="a"), state_dir=tmp_path) as runtime:
        run = await runtime.start("a", "Go")
        await until(run, "text.delta")
        result = await runtime_with(state_dir=tmp_path).cancel(run.run_id)
        await eventually(hung_up.is_set)
    assert [node.status for node in result.node_report.walk()] == ["cancelled", "cancelled"]
