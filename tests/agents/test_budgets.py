import asyncio

import pytest

from capability_runtime import AgentSpec, ConfigError, ModelSpec
from tests.helpers import World, answer
from tests.model_server import ModelServer, call

USAGE = {"prompt_tokens": 900, "completion_tokens": 100}
SIX = (
    "[{id: each, for_each: [1, 2, 3, 4, 5, 6], call: ask, fail_strategy: collect, concurrency: %d}]"
)


@pytest.fixture
def server():
    with ModelServer(lambda body: {"content": "Yes.", "usage": USAGE}) as server:
        yield server


def runtime_for(server, *specs, price=None, **config):
    model = ModelSpec(id="m", model="m-1", base_url=server.url, price=price)
    return World().runtime(model, AgentSpec(id="ask", model="m"), *specs, **config)


@pytest.mark.parametrize(
    ("key", "first", "second", "enough"),
    [("model_calls", 2, 4, 6), ("tokens", 2000, 3500, 6000), ("cost", 0.0039, 0.0079, 1)],
)
async def test_a_budget_holds_across_resumes_and_can_be_raised(
    server, tmp_path, key, first, second, enough
):
    def runtime():
        return runtime_for(server, SIX % 1, price={"input": 1, "output": 11}, state_dir=tmp_path)

    result = await runtime().run("main", budget={key: first})
    assert (result.error_code, len(server.requests)) == ("BUDGET_EXCEEDED", 2)
    assert result.error.startswith(f"main/each[2]/turn[0]: the budget of {key}=")
    assert ((await runtime().resume(result.run_id)).error_code, len(server.requests)) == (
        "BUDGET_EXCEEDED",
        2,
    )
    assert (await runtime().resume(result.run_id, budget={key: second})).usage.model_calls == 4
    result = await runtime().resume(result.run_id, budget={key: enough})
    assert (result.output, len(server.requests)) == (["Yes."] * 6, 6)
    assert result.usage.cost == result.node_report.cost == pytest.approx(0.012)


async def test_concurrent_calls_never_pass_the_count_and_those_paid_for_are_kept(server):
    runtime = runtime_for(server, SIX % 6, budget={"model_calls": 4})
    result = await runtime.run("main")
    assert (result.error_code, result.usage.model_calls, len(server.requests)) == (
        "BUDGET_EXCEEDED",
        4,
        4,
    )
    assert (
        (await runtime.resume(result.run_id, budget={"model_calls": 6})).status,
        len(server.requests),
    ) == ("success", 6)


async def test_a_sub_agent_spends_the_same_budget_and_its_caller_cannot_go_on(server):
    server.replies = lambda body: call("ask", message="Well?") if "tools" in body else "Yes."
    result = await runtime_for(server, AgentSpec(id="boss", model="m", tools=["ask"])).run(
        "boss", "Go", budget={"model_calls": 3}
    )
    assert (result.error_code, result.error.split(":")[0]) == (
        "BUDGET_EXCEEDED",
        "boss/turn[1]/ask[0]/turn[0]",
    )


async def test_a_cost_budget_needs_a_price(server):
    with pytest.raises(ConfigError, match="needs a price"):
        await runtime_for(server).run("ask", "Go", budget={"cost": 1})


async def test_seconds_count_work_but_not_parking(server):
    runtime = runtime_for(server, "[{id: nap, sleep: '${{ input.s }}'}, {id: a, call: gated}]")
    parked = await runtime.run("main", {"s": 0}, budget={"seconds": 1})
    await asyncio.sleep(1.1)
    assert (await answer(runtime, parked, True)).status == "success"
    parked = await runtime.run("main", {"s": 0.02}, budget={"seconds": 0.01})
    assert (await answer(runtime, parked, True)).error_code == "BUDGET_EXCEEDED"
