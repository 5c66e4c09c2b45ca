"""`success` means what it says: what was left out stops the run, or is in its warnings."""

import logging
import time

import pytest

from capability_runtime import AgentSpec, ConflictError, ModelSpec, NotFoundError, Usage, function
from capability_runtime.errors import ModelError
from capability_runtime.journal import MemoryStore
from capability_runtime.models import ChatReply
from capability_runtime.testing import tool_call
from tests.helpers import Model, World, answer, runtime_with

EACH = "[{id: l, for_each: [a, b, c], call: act, input: {value: '${{ item }}'}, %s}]"
ASK_EACH = """
- {id: l, for_each: [a, b, c, d], call: agent, input: "${{ item }}", fail_strategy: %s}
- {id: publish, call: act, input: {value: "${{ steps.l }}"}}
"""


def reply(text="fine", **more):
    return ChatReply({"role": "assistant", "content": text}, **{"usage": Usage(1, 9, 1), **more})


@pytest.mark.parametrize(
    ("steps", "path", "words"),
    [
        (EACH % "fail_strategy: skip", "main/l[1]", "b is broken"),
        (EACH % "fail_strategy: collect", "main/l[1]", "b is broken"),
        (EACH % "max_iterations: 1", "main/l", "left out 2 of 3 items"),
        ("[{id: s, call: act, input: {value: b}, on_error: continue}]", "main/s", "b is broken"),
        (
            "[{id: p, join: best_effort, parallel: {x: [{id: s, call: act, input: {value: b}}]}}]",
            "main/p/x",
            "b is broken",
        ),
        (
            "[{id: r, repeat: [{id: s, value: 1}], max_iterations: 2, until: '${{ steps.s == 2 }}', on_exhausted: last}]",
            "main/r",
            "still false",
        ),
        (
            "[{id: p, join: any_success, parallel: {x: [{id: s, call: hold_once}], y: [{id: t, call: act}]}}]",
            "main/p/x/s",
            "hold_once was abandoned",
        ),
    ],
)
async def test_what_was_left_out_is_a_warning(tmp_path, steps, path, words):
    runtime = World(b=1).runtime(steps, grace_s=0, state_dir=tmp_path)
    result = await runtime.run("main")
    [warning] = result.warnings
    assert (result.status, warning.path, words in warning.message) == ("success", path, True)
    assert result.to_dict()["warnings"] == [{"path": path, "message": warning.message}]
    assert (await runtime.result(result.run_id)).warnings == result.warnings
    assert [run.warnings for run in await runtime.runs(warnings=True)] == [1]


async def test_a_warning_goes_when_its_cause_is_mended():
    runtime = World(b=1).runtime(EACH % "fail_strategy: skip")
    result = await runtime.resume((await runtime.run("main")).run_id, retry_failed=True)
    assert (result.output, result.warnings) == (["a", "b", "c"], [])
    assert await runtime.runs(warnings=True) == []


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (reply(), None),
        (reply(truncated=True), "cut at the token cap"),
        (reply(usage=Usage(1)), "usage was not reported"),
    ],
)
async def test_a_cut_answer_and_missing_usage_are_warnings(given, words):
    result = await runtime_with(AgentSpec(id="a"), backend=Model(given)).run("a", "hi")
    assert [(it.path, words in it.message) for it in result.warnings] == [
        ("a/turn[0]", True)
    ] * bool(words)


async def test_a_cost_that_leaves_out_a_model_is_a_warning():
    priced = ModelSpec(id="priced", price={"input": 1, "output": 1})
    agents = AgentSpec(id="a", model="priced"), AgentSpec(id="b", model="home-made")
    steps = "[{id: a, call: a, input: hi}, {id: b, call: b, input: hi}]"
    result = await runtime_with(priced, *agents, steps, backend=Model(reply(), reply())).run("main")
    assert [(it.path, "no price" in it.message) for it in result.warnings] == [
        ("main/b/turn[0]", True)
    ]


@pytest.mark.parametrize("budget", [{"tokens": 2000}, {"cost": 2000}])
async def test_a_budget_holds_when_the_endpoint_reports_nothing(budget):
    priced = ModelSpec(id="m", price={"input": 1e6, "output": 1e6})
    model = Model(lambda request: tool_call("act", value="word " * 200))
    runtime = World().runtime(priced, AgentSpec(id="a", model="m", tools=["act"]), backend=model)
    result = await runtime.run("a", "go", budget=budget)
    assert (result.error_code, result.usage.total_tokens) == ("BUDGET_EXCEEDED", None)
    assert len(model.requests) <= 4


@pytest.mark.parametrize(
    "strategy", ["skip", "collect", "skip, max_failures: 9", "skip, concurrency: 2"]
)
@pytest.mark.parametrize(
    "error", [ModelError("HTTP 503"), ConnectionError("refused"), RuntimeError("Invalid API key")]
)
async def test_an_outage_stops_a_loop_and_a_resume_loses_nothing(strategy, error):
    outages = [error]

    async def model(request):
        if (item := request.messages[-1]["content"]) == "a":
            raise ModelError("this item is unreadable")
        if item == "c" and outages:
            raise outages.pop()
        return reply(item)

    runtime = (world := World()).runtime(AgentSpec(id="agent"), ASK_EACH % strategy, backend=model)
    stopped = await runtime.run("main")
    assert (stopped.error_code, "not the item's fault" in stopped.error) == ("MODEL_ERROR", True)
    assert world.calls == []
    result = await runtime.resume(stopped.run_id)
    assert (result.output[-3:], [it.path for it in result.warnings]) == (list("bcd"), ["main/l[0]"])


async def test_a_loop_whose_items_all_failed_fails_unless_max_failures_allows_it():
    runtime = World(a=1, b=1, c=1).runtime(EACH % "fail_strategy: skip")
    failed = await runtime.run("main")
    assert (failed.status, "all 3 items failed" in failed.error) == ("failed", True)
    assert (await runtime.resume(failed.run_id)).output == ["a", "b", "c"]
    allowed = World(a=1, b=1, c=1).runtime(EACH % "fail_strategy: skip, max_failures: 3")
    assert (await allowed.run("main")).output == []


@pytest.mark.parametrize(("mode", "status"), [(None, "failed"), ("warn", "success")])
async def test_an_output_validator_rejects_by_default(mode, status):
    config = {"output_validator": lambda **_: "a phone number", "output_validation_mode": mode}
    result = await World().runtime(**config).run("act", {"value": "555"})
    assert (result.status, len(result.warnings)) == (status, int(mode == "warn"))


@pytest.mark.parametrize("forced", ["required", {"type": "function", "function": {"name": "act"}}])
async def test_a_forced_tool_choice_holds_until_the_first_tool_call(forced):
    model = Model(
        lambda request: "Done." if request.settings["tool_choice"] == "auto" else tool_call("gated")
    )
    agent = AgentSpec(id="a", tools=["gated"], settings={"tool_choice": forced})
    runtime = (world := World()).runtime(agent, backend=model)
    result = await answer(runtime, await runtime.run("a", "Mail Ann."), True)
    assert (result.output, len(world.calls)) == ("Done.", 1)
    assert [request.settings["tool_choice"] for request in model.requests] == [forced, "auto"]


@pytest.mark.parametrize("shift", [-3600, 3600])
async def test_durations_and_budgets_ignore_a_change_of_the_clock(monkeypatch, shift):
    async def set_clock():
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + shift)

    steps = "[{id: a, call: set_clock}, {id: b, call: act}, {id: q, ask: Well}]"
    runtime = World().runtime(set_clock, steps, lease_s=7200)
    result = await answer(runtime, await runtime.run("main", budget={"seconds": 600}), "fine")
    assert result.status == "success"
    assert 0 <= result.duration_ms < 600_000
    assert all(node.duration_ms >= 0 for node in result.node_report.walk())


async def test_a_run_id_is_not_run_twice_once_memory_has_dropped_its_run():
    runtime = (world := World()).runtime(store=MemoryStore(keep=2))
    for id in "abc":
        await runtime.run("act", {"value": id}, run_id=id)
    with pytest.raises(ConflictError, match="has already run"):
        await runtime.run("act", {"value": "a"}, run_id="a")
    await runtime.delete("c")
    await runtime.run("act", {"value": "c"}, run_id="c")
    assert world.calls == ["a", "b", "c", "c"]


async def test_a_failing_callback_reaches_standard_logging(caplog):
    def on_event(event):
        raise OSError("the disk is full")

    await runtime_with(function(lambda: 1, id="one"), on_event=on_event).run("one", run_id="r")
    record = caplog.records[0]
    assert (record.name, record.levelno) == ("capability_runtime", logging.WARNING)
    assert "on_event.failed" in record.message and "the disk is full" in record.message


async def test_no_owner_is_not_every_owner(tmp_path):
    for runtime in (World().runtime(), World().runtime(state_dir=tmp_path)):
        anns, nobodys = [await runtime.run("gated", owner=owner) for owner in ("ann", None)]
        assert [run.run_id for run in await runtime.runs(owner=None)] == [nobodys.run_id]
        assert await runtime.waits(owner=None) == nobodys.waits
        assert (len(await runtime.runs()), len(await runtime.waits())) == (2, 2)
        for verb in (
            runtime.result,
            runtime.events,
            runtime.cancel,
            runtime.resume,
            runtime.delete,
        ):
            with pytest.raises(NotFoundError):
                await verb(anns.run_id, owner=None)


@pytest.mark.parametrize("error", ["HTTP 503", "HTTP 400: budget_exceeded"])
async def test_the_outage_of_an_agent_among_the_tools_stops_a_loop(error):
    broken = [ModelError(error)]

    def reply(request):
        if not request.tools:
            return broken[0] if broken else "data"
        last = request.messages[-1]
        return last["content"] if last["role"] == "tool" else tool_call("inner", message="x")

    agents = AgentSpec(id="inner"), AgentSpec(id="outer", tools=["inner"])
    steps = "[{id: l, for_each: [1, 2], fail_strategy: skip, call: outer, input: x}]"
    runtime = runtime_with(*agents, steps, backend=Model(reply))
    result = await runtime.run("main")
    assert "not the item's fault" in result.error
    broken.clear()
    assert (await runtime.resume(result.run_id)).output == ["data", "data"]
