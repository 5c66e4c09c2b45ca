"""Middleware wraps function calls and model calls inside their effect."""

from dataclasses import replace

import pytest

from capability_runtime import AgentSpec, CapabilityResult, function
from capability_runtime.errors import ModelError
from capability_runtime.models import ChatReply
from capability_runtime.testing import tool_call
from tests.helpers import Model, World, answer, events_of, runtime_with

ONE_STEP = "[{id: a, call: act, input: {value: 1}}]"


class Calls:
    def __init__(self, call):
        self.call = call


class Models:
    def __init__(self, model):
        self.model = model


async def shout(call, next):
    return CapabilityResult(output=f"{(await next(call)).output}!")


async def test_the_first_is_outermost_and_each_sees_the_call():
    seen = []

    def named(name):
        async def call(call, next):
            seen.append((name, call.id, call.input, call.path, call.run_id, call.owner, call.deps))
            return CapabilityResult(output=f"{name}({(await next(call)).output})")

        return Calls(call)

    runtime = World().runtime(ONE_STEP, middleware=[named("outer"), named("inner")])
    result = await runtime.run("main", run_id="r", owner="ann", deps="db")
    assert result.output == "outer(inner(1))"
    assert seen == [
        (n, "act", {"value": 1}, "main/a", "r", "ann", "db") for n in ("outer", "inner")
    ]


async def test_its_result_is_journalled_and_it_does_not_run_again(tmp_path):
    steps = "[{id: a, call: act, input: {value: 1}}, {id: q, ask: go}, {id: v, value: '${{ steps.a }}'}]"
    world = World()
    parked = await world.runtime(steps, middleware=[Calls(shout)], state_dir=tmp_path).run("main")
    later = world.runtime(middleware=[Calls(shout)], state_dir=tmp_path)
    assert ((await answer(later, parked, "yes")).output, world.calls) == ("1!", [1])


async def test_a_replay_does_not_change_a_reply_twice(tmp_path):
    async def exclaim(request, next):
        reply = await next(request)
        return replace(reply, message={**reply.message, "content": reply.message["content"] + "!"})

    config = {"middleware": [Models(exclaim)]}
    runtime = runtime_with(AgentSpec(id="a"), backend=Model("hi"), **config)
    result = await runtime.run("a", "x")
    await runtime.export(result.run_id, tmp_path / "a.jsonl")
    replayed = await runtime_with(AgentSpec(id="a"), replay=tmp_path / "a.jsonl", **config).run(
        "a", "x"
    )
    assert (result.output, replayed.output) == ("hi!", "hi!")


async def test_it_runs_only_after_the_approval():
    seen = []

    async def note(call, next):
        seen.append(call.input)
        return await next(call)

    runtime = World().runtime(middleware=[Calls(note)])
    parked = await runtime.run("gated", {"value": 1})
    assert seen == []
    await answer(runtime, parked, {"approved": True, "input": {"value": 2}})
    assert seen == [{"value": 2}]


@pytest.mark.parametrize("in_place", [True, False])
async def test_it_cannot_change_the_input(in_place):
    async def change(call, next):
        call.input.update({"value": 2} if in_place else {})
        return await next(call if in_place else replace(call, input={"value": 2}))

    world = World()
    result = await world.runtime(ONE_STEP, middleware=[Calls(change)]).run("main")
    assert "cannot change a call" in result.error
    assert world.calls == []


async def test_only_an_idempotent_function_can_be_called_twice():
    async def twice(call, next):
        await next(call)
        return await next(call)

    world = World()
    world.gate.set()
    runtime = world.runtime(middleware=[Calls(twice)])
    assert (await runtime.run("hold", {"value": "safe"})).output == "safe"
    result = await runtime.run("act", {"value": "once"})
    assert world.calls == ["safe", "safe", "once"]
    assert [wait.kind for wait in result.waits] == ["in_doubt"]


async def test_its_result_is_checked_and_masked(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "made-up-Zk3q9Lw2Xv7Rt5Nb")

    async def give(call, next):
        return CapabilityResult(output="made-up-Zk3q9Lw2Xv7Rt5Nb") if call.owner else "plain"

    @function
    def count() -> int:
        return 1

    runtime = World().runtime(count, middleware=[Calls(give)])
    assert (await runtime.run("count", owner="ann")).error_code == "INVALID_OUTPUT"
    assert (await runtime.run("act", owner="ann")).output == "[secret]"
    assert "must return a CapabilityResult, not str" in (await runtime.run("act")).error


async def test_it_wraps_a_stub_and_a_tool_call():
    model = Model(tool_call("act", value=1), "done")
    runtime = World().runtime(
        AgentSpec(id="a", tools=["act"]),
        backend=model,
        stubs={"act": "stub"},
        middleware=[Calls(shout)],
    )
    assert (await runtime.run("a", "x")).output == "done"
    assert model.results() == ["stub!"]


async def test_an_edit_to_one_request_does_not_reach_the_next():
    async def edit(request, next):
        request.messages[-1]["content"] += f" ({request.owner}, {request.path})"
        return await next(request)

    model = Model(tool_call("act", value=1), "done")
    runtime = World().runtime(
        AgentSpec(id="a", tools=["act"]), backend=model, middleware=[Models(edit)]
    )
    await runtime.run("a", "x", owner="ann")
    first, second = (
        [m["content"] for m in r.messages if m["role"] == "user"] for r in model.requests
    )
    assert (first, second) == (["x (ann, a/turn[0])"], ["x"])


async def test_it_can_answer_for_a_model_that_fails():
    async def fallback(request, next):
        try:
            return await next(request)
        except ModelError:
            return ChatReply({"role": "assistant", "content": "Try later."})

    model = Model(ModelError("it is broken"))
    runtime = runtime_with(AgentSpec(id="a"), backend=model, middleware=[Models(fallback)])
    result = await runtime.run("a", "x")
    (finished,) = await events_of(runtime, result.run_id, "model.finished")
    assert result.output == finished.output["content"] == "Try later."
