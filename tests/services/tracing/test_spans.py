"""What a trace holds."""

import json
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from capability_runtime import AgentSpec, ConfigError, ModelSpec, Tracing, function
from capability_runtime.specs.content import image_part
from capability_runtime.testing import ScriptedBackend, tool_call
from tests.helpers import World, answer, eventually, runtime_with
from tests.model_server import ModelServer, call

SECRET = "4111-1111"


async def test_spans_nest_under_the_hosts_own(traced):
    provider = traced.provider()
    runtime = World().runtime(
        AgentSpec(id="boss", tools=["act", "aide"]),
        AgentSpec(id="aide"),
        """
        - id: each
          for_each: [1]
          steps: [{id: work, call: boss, input: {message: go}}]
        - {id: plain, for_each: [1, 2], call: act}
        - {id: never, when: false, value: 1}
        """,
        backend=ScriptedBackend(tool_call("act"), tool_call("aide", message="hi"), "ok", "done"),
        model="small",
        tracing=Tracing(provider=provider),
    )
    with provider.get_tracer("host").start_as_current_span("request"):
        await runtime.run("main")
    assert traced.tree() == [
        "request",
        "  run main",
        "    invoke_workflow main",
        "      step each",
        "        item each",
        "          step work",
        "            invoke_agent boss",
        "              chat small",
        "              execute_tool act",
        "              chat small",
        "              invoke_agent aide",
        "                chat small",
        "              chat small",
        "      step plain",
        "        item plain",
        "          execute_tool act",
        "        item plain",
        "          execute_tool act",
        "      step never (skipped)",
    ]
    assert [span.attributes["caprt.item.index"] for span in traced.named("item plain")] == [0, 1]


async def test_a_span_is_exported_as_it_ends(traced):
    world = World()
    steps = "[{id: first, call: act}, {id: second, call: hold}]"
    async with world.runtime(steps, tracing=traced.tracing()) as runtime:
        run = await runtime.start("main")
        await eventually(lambda: len(traced.spans()) == 2)
        assert [span.name for span in traced.spans()] == ["execute_tool act", "step first"]
        world.gate.set()
        await run.result()
    assert len(traced.tree()) == 6


async def test_a_turn_follows_the_conventions(traced):
    usage = {
        "prompt_tokens": 30,
        "completion_tokens": 7,
        "prompt_tokens_details": {"cached_tokens": 10},
        "completion_tokens_details": {"reasoning_tokens": 2},
    }
    with ModelServer([{**call("act", value=1), "usage": usage}, "Done."]) as server:
        url = server.env["OPENAI_BASE_URL"]
        price = {"input": 1, "output": 1}
        runtime = World().runtime(
            ModelSpec(id="quick", model="q-1", base_url=url, profile="groq", price=price),
            AgentSpec(id="helper", model="quick", tools=["act"], settings={"temperature": 0.5}),
            tracing=traced.tracing(content=True),
        )
        result = await runtime.run("helper", "hi", session="s1")
    turn = traced.named("chat q-1")[0]
    assert turn.kind is trace.SpanKind.CLIENT
    content = ("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.tool.definitions")
    assert {key: value for key, value in turn.attributes.items() if key not in content} == {
        "caprt.run.id": result.run_id,
        "caprt.path": "helper/turn[0]",
        "caprt.status": "success",
        "caprt.cost": pytest.approx(37e-6),
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "groq",
        "gen_ai.agent.name": "helper",
        "gen_ai.conversation.id": "s1",
        "gen_ai.request.model": "q-1",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.response.model": "q-1",
        "gen_ai.response.finish_reasons": ("tool_call",),
        "gen_ai.usage.input_tokens": 30,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.usage.cache_read.input_tokens": 10,
        "gen_ai.usage.reasoning.output_tokens": 2,
        "server.address": "127.0.0.1",
        "server.port": int(url.split(":")[2].split("/")[0]),
    }
    known = {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}
    used = {key for span in traced.spans() for key in span.attributes if key.startswith("gen_ai.")}
    assert used > set(content)
    assert used <= known


async def secretive_run(tracing):
    @function
    def look(card: str):
        return [image_part("image/png", "UElYRUxT")]

    @function(approval=True)
    def charge(card: str):
        raise ValueError(f"declined: {card}")

    runtime = runtime_with(
        look,
        charge,
        AgentSpec(id="helper", instructions=f"Mind {SECRET}.", tools=["look"]),
        """
        - {id: talk, call: helper, input: {message: "${{ input.card }}"}}
        - {id: pay, call: charge, input: {card: "${{ input.card }}"}, retry: {attempts: 2, delay_s: 0}}
        """,
        backend=ScriptedBackend(tool_call("look", card=SECRET), f"It is {SECRET}."),
        tracing=tracing,
    )
    parked = await runtime.run("main", {"card": SECRET})
    result = await answer(runtime, parked, {"approved": True, "reason": SECRET})
    assert SECRET in result.error


async def test_no_content_leaves_unless_asked(traced):
    await secretive_run(traced.tracing())
    assert [span.name for span in traced.spans() if SECRET in span.to_json()] == []
    (step,) = traced.named("step pay")
    assert step.status.status_code is trace.StatusCode.ERROR
    assert step.attributes["error.type"] == "FUNCTION_ERROR"
    assert [(event.name, event.attributes["caprt.attempt"]) for event in step.events] == [
        ("step.retrying", 2)
    ]
    assert traced.named("wait approval")[0].attributes["caprt.approved"] is True


async def test_content_has_the_conventions_shapes(traced):
    await secretive_run(traced.tracing(content=True))
    last = traced.named("chat")[1].attributes
    tool = traced.named("execute_tool look")[0].attributes
    id = tool["gen_ai.tool.call.id"]
    asked = {"type": "tool_call", "id": id, "name": "look", "arguments": {"card": SECRET}}
    seen = {"type": "tool_call_response", "id": id, "response": [{"type": "image_url"}]}
    assert json.loads(last["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": SECRET}]},
        {"role": "assistant", "parts": [asked]},
        {"role": "tool", "parts": [seen]},
    ]
    reply = [{"type": "text", "content": f"It is {SECRET}."}]
    assert json.loads(last["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": reply, "finish_reason": "stop"}
    ]
    assert json.loads(last["gen_ai.system_instructions"])[0]["content"] == f"Mind {SECRET}."
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"card": SECRET}
    assert SECRET in traced.named("run main")[0].status.description
    assert not any("UElYRUxT" in span.to_json() for span in traced.spans())


async def test_a_run_that_was_not_sampled_stays_so_in_the_next_process(traced, tmp_path):
    first = World().runtime(state_dir=tmp_path, tracing=traced.tracing(sampler=ALWAYS_OFF))
    second = World().runtime(state_dir=tmp_path, tracing=traced.tracing())
    assert (await answer(second, await first.run("gated"), True)).status == "success"
    assert traced.spans() == []


async def test_a_failing_sampler_or_processor_does_not_break_the_run(traced):
    class Broken(SpanProcessor):
        def should_sample(self, *args, **kwargs):
            raise OSError("full")

        on_start = on_end = should_sample

    provider = traced.provider()
    provider.add_span_processor(Broken())
    for tracing in Tracing(provider=provider), traced.tracing(sampler=Broken()):
        assert (await World().runtime(tracing=tracing).run("act", {"value": 1})).output == 1
    assert traced.tree() == ["run act", "  execute_tool act"]


async def test_the_global_provider_may_be_set_late(traced, monkeypatch):
    runtime = World().runtime(tracing=Tracing())
    assert (await runtime.run("act")).status == "success"
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", traced.provider())  # it can be set only once
    await runtime.run("act")
    assert traced.tree() == ["run act", "  execute_tool act"]


def test_bad_settings_are_refused(monkeypatch):
    with pytest.raises(ConfigError, match="True or False"):
        Tracing(content="false")
    with pytest.raises(ConfigError, match="TracerProvider as its provider, not a str"):
        runtime_with(tracing=Tracing(provider="otlp"))
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with pytest.raises(ConfigError, match=r'pip install "\.\[otel\]"'):
        runtime_with(tracing=Tracing())
