"""What the real client makes of a run."""

import asyncio
import json
from unittest.mock import ANY

from capability_runtime import AgentSpec, ExecutionContext, function
from capability_runtime.models import ModelError
from tests.helpers import Model, World, runtime_with, workflow
from tests.model_server import call, calls
from tests.server.agui.support import Streamer, outcome
from tests.server.support import served
from tests.tools.support import PIXEL

AGENT = AgentSpec(id="main", tools=["act", "hold"])


async def test_reasoning_text_and_tool_calls_arrive_as_they_happen(front_end):
    heard = asyncio.Event()
    asks = {"tool_calls": calls(("act", {"value": 1}), ("nope", {}))["tool_calls"]}
    model = Streamer(["~Hm", "~m.", "Look", heard, "ing.", asks], ["It is ", "1 \u2028é."])
    async with served(World().runtime(AGENT, backend=model)) as server:
        page = front_end(server)
        last = await page.say("Which?", runId="first", on={"Look": heard.set})
    assert (outcome(last), last["result"]) == ("success", "It is 1 \u2028é.")
    assert (last["threadId"], last["runId"]) == ("thread-1", "first")
    assert last["usage"] == [
        {"model": "tiny", "inputTokens": 20, "outputTokens": 10, "totalTokens": 30}
    ]
    assert page.of("TEXT_MESSAGE_CONTENT", "delta") == ["Look", "ing.", "It is ", "1 \u2028é."]
    assert page.shown[:3] == [
        "user: Which?",
        "reasoning: Hmm.",
        'assistant: Looking.act({"value": 1})nope({})',
    ]
    results = {it["toolCallId"]: it["content"] for it in page.messages[3:5]}
    told = [it["content"] for it in model.requests[1].messages if it["role"] == "tool"]
    assert [results[it["id"]] for it in page.messages[2]["toolCalls"]] == told
    assert page.shown[5:] == ["assistant: It is 1 \u2028é."]
    assert not (page.of("MESSAGES_SNAPSHOT") or page.warnings)


async def test_a_backend_that_does_not_stream_and_a_mock_give_whole_messages(front_end):
    said = {"role": "assistant", "content": "Hello.", "reasoning_content": "Greet."}
    async with served(World().runtime(AGENT, backend=Model(said))) as server:
        page = front_end(server)
        assert outcome(await page.say("Hi")) == "success"
    assert page.shown == ["user: Hi", "reasoning: Greet.", "assistant: Hello."]
    async with served(World().runtime(AGENT, mock_handler=lambda spec, input: "Canned.")) as server:
        page = front_end(server)
        assert outcome(await page.say("Hi")) == "success"
    assert page.shown == ["user: Hi", "assistant: Canned."]


async def test_a_stream_that_is_retried_or_wrong_is_taken_back(front_end):
    heard, dropped = asyncio.Event(), ModelError("cut", retryable=True, retry_after_s=0)
    model = Streamer(
        ["~Bad idea.", "Wro", heard, dropped],
        ["~Good.", "Right."],
        ["A draft", {"content": "The final words."}],
        ["The st", {"content": "The start was right."}],
    )
    async with served(World().runtime(AGENT, backend=model)) as server:
        page = front_end(server)
        assert outcome(await page.say("1", on={"Wro": heard.set})) == "success"
        assert outcome(await page.say("2")) == outcome(await page.say("3")) == "success"
    assert page.shown == [
        *("user: 1", "reasoning: Good.", "assistant: Right."),
        *("user: 2", "assistant: The final words."),
        *("user: 3", "assistant: The start was right."),
    ]
    assert not page.of("MESSAGES_SNAPSHOT")


async def test_a_failure_is_an_error_and_leaves_no_half_reply(front_end):
    model = Streamer(["Half", ModelError("the model is gone")], ["Back."])
    async with served(World().runtime(AGENT, backend=model)) as server:
        page = front_end(server)
        last = await page.say("Hi")
        assert (last["type"], last["code"]) == ("RUN_ERROR", "MODEL_ERROR")
        assert "the model is gone" in last["message"]
        assert page.shown == ["user: Hi"]
        assert outcome(await page.run()) == "success"
    assert page.shown == ["user: Hi", "assistant: Back."]


async def test_a_cancel_closes_all_that_is_open(front_end):
    asks = {"tool_calls": calls(("hold", {}), ("flow", {}))["tool_calls"]}
    model = Streamer([asks], ["~So", "Never end", asyncio.Event()])
    flow = workflow("[{id: ask, call: inner, input: {message: Go}}]", id="flow")
    specs = AgentSpec(id="main", tools=["hold", "flow"]), flow, AgentSpec(id="inner")
    async with served(runtime := World().runtime(*specs, backend=model)) as server:
        page = front_end(server)
        last = await page.say("Hi", on={"Never end": lambda: runtime.cancel(page.run_id)})
    assert outcome(last) == "cancelled"
    assert page.of("SUBAGENT_ERROR", "message") == ["cancelled"]
    assert page.of("STEP_FINISHED", "metadata")[0]["caprt"]["status"] == "cancelled"
    assert [it.split(": it is")[0] for it in page.shown if "reasoning" not in it] == [
        *("user: Hi", "assistant: hold({})flow({})"),
        *["tool: This call has no result"] * 2,
    ]


async def test_sub_agents_nest_and_may_share_their_providers_call_ids(front_end):
    def asking(name, **arguments):
        message = call(name, **arguments)
        message["tool_calls"][0]["id"] = "call_0"
        return message

    model = Model(asking("middle", message="a"), asking("leaf", message="b"), "C", "B", "A")
    specs = [
        AgentSpec(id="main", tools=["middle"]),
        AgentSpec(id="middle", tools=["leaf"]),
        AgentSpec(id="leaf"),
    ]
    async with served(runtime_with(*specs, backend=model)) as server:
        page = front_end(server)
        assert outcome(await page.say("Go")) == "success"
    assert page.shown == [
        *("user: Go", 'assistant: middle({"message": "a"})', "tool: B"),
        *('  assistant: leaf({"message": "b"})', "  tool: C", "  assistant: C", "  assistant: B"),
        "assistant: A",
    ]
    middle, leaf = started = page.of("SUBAGENT_STARTED")
    assert (middle["name"], leaf["name"]) == ("middle", "leaf")
    assert leaf["parentSubagentRunId"] == middle["subagentRunId"]
    assert [it["parentToolCallId"] for it in started] == page.of("TOOL_CALL_START", "toolCallId")
    assert page.of("SUBAGENT_FINISHED", "result") == ["C", "B"]


async def test_a_workflows_parallel_steps_timers_and_retries(front_end):
    flow = """
    - id: each
      for_each: ${{ input.names }}
      concurrency: 2
      steps:
        - {id: greet, call: greeter, input: {message: "${{ item }}"}}
    - {id: never, when: false, value: 0}
    - {id: nap, sleep: 0.05}
    - {id: flaky, call: flaky, retry: {attempts: 2, delay_s: 0}}
    - {id: out, value: {said: "${{ steps.each }}"}}
    """
    first, second = asyncio.Event(), asyncio.Event()
    model = Streamer(["A", first, "nn"], ["B", second, "ob"], [ModelError("no")], ["Yes"])
    specs = flow, AgentSpec(id="greeter"), AgentSpec(id="flaky")
    async with served(runtime_with(*specs, backend=model, park_after_s=0)) as server:
        page = front_end(server)
        given = {"input": {"names": ["Ann", "Bob"]}}
        last = await page.run(forwardedProps=given, on={"B": first.set, "nn": second.set})
    assert (outcome(last), last["result"]) == ("success", {"said": ["Ann", "Bob"]})
    assert page.of("TEXT_MESSAGE_CONTENT", "delta")[:4] == ["A", "B", "nn", "ob"]
    assert page.shown == [
        *("  assistant: Ann", "  assistant: Bob", "  assistant: Yes"),
        f"assistant: {json.dumps(last['result'])}",
    ]
    steps = ["each", "each[0]/greet", "each[1]/greet", "never", "nap", "flaky", "out"]
    assert page.of("STEP_STARTED", "stepName") == [f"main/{it}" for it in steps]
    assert page.of("SUBAGENT_STARTED", "name") == ["greeter", "greeter", "flaky", "flaky"]
    assert page.of("SUBAGENT_ERROR", "code") == ["MODEL_ERROR"]
    assert page.of("STEP_FINISHED", "metadata")[3]["caprt"]["status"] == "skipped"


async def test_a_tools_pictures_and_its_own_events_reach_the_client(front_end):
    @function
    async def look(context: ExecutionContext):
        context.emit("progress", {"done": 1})
        return [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}]

    agent, model = AgentSpec(id="main", tools=["look"]), Model(call("look"), "Red.")
    async with served(runtime_with(agent, look, backend=model)) as server:
        page = front_end(server)
        assert outcome(await page.say("Look")) == "success"
    source = {"type": "data", "value": PIXEL, "mimeType": "image/png"}
    assert page.messages[2]["content"] == [{"type": "image", "source": source}]
    assert [(it["name"], it["value"]) for it in page.of("CUSTOM")] == [
        ("progress", {"done": 1}),
        ("caprt.warning", ANY),
    ]
