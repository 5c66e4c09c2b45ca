import pytest

from capability_runtime import AgentSpec, ExecutionContext, function
from tests.helpers import Model, World, answer, runtime_with, workflow
from tests.model_server import call

SWALLOWERS = [
    "{id: a, call: victim, on_error: continue}",
    "{id: a, call: victim, retry: {attempts: 3}}",
    "{id: a, for_each: [1], call: victim, fail_strategy: skip}",
    "{id: a, for_each: [1, 2], call: victim, fail_strategy: collect, concurrency: 2}",
    "{id: a, parallel: {x: [{id: x, call: victim}], y: [{id: y, call: hold}]}, join: best_effort}",
    "{id: a, call: catcher}",
    "{id: a, call: agent}",
]
VICTIMS = {
    "RECURSION_LIMIT": "[{id: again, call: victim, when: '${{ 1 < 2 }}'}]",
    "LOOP_LIMIT": "[{id: spin, repeat: [{id: v, value: 1}], max_iterations: 100}]",
}


@function
async def catcher(context: ExecutionContext):
    try:
        return await context.call("victim")
    except Exception:
        return "caught"


@pytest.mark.parametrize("code", VICTIMS)
@pytest.mark.parametrize("step", SWALLOWERS)
async def test_nothing_swallows_a_tripped_guard(step, code):
    world = World()
    runtime = world.runtime(
        f"[{step}, {{id: later, call: act, input: {{value: later}}}}]",
        workflow(VICTIMS[code], id="victim"),
        AgentSpec(id="agent", tools=["victim"]),
        catcher,
        backend=Model(call("victim"), "Fine."),
        max_total_loop_iterations=20,
    )
    result = await runtime.run("main")
    assert (result.status, result.error_code) == ("failed", code)
    assert "later" not in world.calls
    assert "running" not in {node.status for node in result.node_report.walk()}


COUNTDOWN = """
- {id: down, call: main, input: {n: "${{ input.n - 1 }}"}, when: "${{ input.n > 0 }}"}
"""


async def test_the_first_capability_is_at_depth_zero_and_the_error_has_the_chain():
    runtime = runtime_with(COUNTDOWN, max_depth=2)
    assert (await runtime.run("main", {"n": 2})).status == "success"
    assert (await runtime.run("main", {"n": 3})).error == (
        "main/down/down/down: calls are nested deeper than max_depth (2): main -> main -> main -> main"
    )


async def test_a_raised_max_depth_is_not_cut_short_by_pythons_own():
    assert (
        await runtime_with(COUNTDOWN, max_depth=300).run("main", {"n": 300})
    ).status == "success"


@pytest.mark.parametrize(("limit", "code"), [(6, None), (5, "LOOP_LIMIT")])
async def test_iterations_are_counted_over_the_whole_run_and_once_each(limit, code):
    inner = workflow("[{id: each, for_each: [1, 2], call: gated}]", id="inner")
    runtime = World().runtime(
        "[{id: each, for_each: [1, 2], call: inner}]", inner, max_total_loop_iterations=limit
    )
    for _ in range(2):  # and each run has its own count
        result = await runtime.run("main")
        while result.waits:
            result = await answer(runtime, result, True)
        assert result.error_code == code
