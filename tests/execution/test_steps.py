"""What each kind of step means. Both engines must agree."""

import asyncio

import pytest

from capability_runtime import ConditionalStep, ValueStep, WorkflowSpec, function
from capability_runtime.engines import DataflowEngine, SequentialEngine
from tests.helpers import World, events_of, eventually, workflow


@pytest.fixture(params=[SequentialEngine, DataflowEngine])
def run(request):
    async def run(steps, *specs, world=None, input=None, **config):
        run.runtime = (world or World()).runtime(
            steps, *specs, workflow_engine=request.param(), **config
        )
        return await run.runtime.run("main", input)

    return run


def loop(items, **keys):
    more = "".join(f", {key}: {value}" for key, value in keys.items())
    return f"""
    - {{id: each, for_each: {items}, call: act, input: {{value: "${{{{ item }}}}"}}{more}}}
    """


async def test_a_loop_keeps_item_order_and_its_concurrency(run):
    running, most = set(), []

    @function
    async def slow(n: int):
        running.add(n)
        most.append(len(running))
        while len(running) < 3 and len(most) < 9:
            await asyncio.sleep(0)
        await asyncio.sleep(0.003 * (3 - n % 3))
        running.remove(n)
        return n

    steps = "[{id: each, for_each: '${{ input.ns }}', concurrency: 3, call: slow, input: {n: '${{ item }}'}}]"
    result = await run(steps, slow, input={"ns": list(range(9))})
    assert (result.output, max(most)) == (list(range(9)), 3)


async def test_abort_names_the_index_and_keeps_finished_outputs(run):
    world = World(b=1)
    steps = loop("[a, b, c]", on_error="continue") + "- {id: seen, value: '${{ results.each }}'}"
    seen = (await run(steps, world=world)).output
    assert (seen["error"], seen["error_code"]) == (
        "main/each[1]: OSError: b is broken",
        "FUNCTION_ERROR",
    )
    assert (seen["metadata"]["partial_outputs"], seen["metadata"]["failed_index"]) == (["a"], 1)
    assert world.calls == ["a", "b"]


async def test_skip_lists_what_it_left_out(run):
    result = await run(loop("[a, b, c]", fail_strategy="skip"), world=World(b=1))
    error = {
        "index": 1,
        "error": "main/each[1]: OSError: b is broken",
        "error_code": "FUNCTION_ERROR",
    }
    assert result.output == ["a", "c"]
    assert result.metadata == {
        "completed_iterations": 2,
        "total_planned": 3,
        "skipped_errors": [error],
    }


async def test_collect_puts_failures_in_their_place(run):
    result = await run(loop("[a, b]", fail_strategy="collect", concurrency=2), world=World(a=1))
    assert result.output == [
        {"status": "failed", "error": "main/each[0]: OSError: a is broken", "index": 0},
        "b",
    ]


@pytest.mark.parametrize(("allowed", "status"), [(0, "failed"), (1, "failed"), (2, "success")])
async def test_max_failures(run, allowed, status):
    result = await run(
        loop("[a, b, c]", fail_strategy="skip", max_failures=allowed), world=World(a=1, b=1)
    )
    assert result.status == status


async def test_max_iterations_reports_what_it_left_out(run):
    result = await run(loop("[a, b, c]", max_iterations=2))
    assert (result.output, result.metadata["left_out"]) == (["a", "b"], 1)


async def test_an_empty_loop(run):
    assert (await run(loop("[]", concurrency=4))).output == []


@pytest.mark.parametrize("items", ["text", {"a": 1}, None, 3])
async def test_a_loop_over_what_is_not_a_list(run, items):
    result = await run(loop("'${{ input.items }}'"), input={"items": items})
    assert (result.error_code, result.error[:30]) == (
        "INVALID_LOOP_INPUT",
        "main/each: a loop needs a list",
    )


async def test_nested_loops_name_their_items(run):
    steps = """
    - id: rows
      for_each: [a, b]
      item_name: row
      steps:
        - {id: cells, for_each: [x, y], steps: [{id: cell, value: "${{ row }}${{ item }}${{ index }}"}]}
    """
    assert (await run(steps)).output == [["ax0", "ay1"], ["bx0", "by1"]]


async def test_a_failed_item_cancels_those_under_way(run):
    steps = """
    - id: each
      for_each: [slow, bad, never]
      concurrency: 2
      steps:
        - {id: wait, call: hold, when: "${{ item == 'slow' }}"}
        - {id: work, call: act, input: {value: "${{ item }}"}, after: [wait]}
    """
    result = await run(steps, world=(world := World(bad=1)))
    assert (world.calls, result.metadata["completed_iterations"]) == ([None, "bad"], 0)
    assert [item.status for item in result.node_report.children[0].children] == [
        "cancelled",
        "failed",
    ]


COUNT = """
- id: count
  repeat: [{id: n, value: "${{ previous | default(0) + 1 }}"}]
  max_iterations: 3
"""


@pytest.mark.parametrize(
    ("more", "output", "code"),
    [
        ("", 3, None),
        ("  until: ${{ steps.n == 2 }}", 2, None),
        ("  until: ${{ steps.n == 3 }}", 3, None),
        ("  until: ${{ steps.n == 9 }}", None, "MAX_ITERATIONS"),
        ("  until: ${{ steps.n == 9 }}\n  on_exhausted: last", 3, None),
    ],
)
async def test_repeat(run, more, output, code):
    result = await run(COUNT + more)
    assert (result.output, result.error_code) == (output, code)


async def test_a_value_that_feeds_on_itself_meets_the_limit(run):
    steps = "[{id: grow, max_iterations: 999, repeat: [{id: v, value: ['${{ previous | default(0) }}']}]}]"
    assert "limits.value_depth" in (await run(steps)).error


async def test_an_inner_repeat_does_not_see_the_outer_previous(run):
    steps = """
    - id: outer
      max_iterations: 2
      repeat: [{id: inner, max_iterations: 1, repeat: [{id: v, value: "${{ previous is defined }}"}]}]
    """
    assert (await run(steps)).output is False


def race(join, *branches):
    lines = [
        f"    {name}: [{{id: {name}, call: {call}, input: {{value: {name}}}}}]"
        for name, call in branches
    ]
    return "\n".join(["- id: race", f"  join: {join}", "  parallel:", *lines])


async def test_all_success_cancels_the_rest_at_a_failure(run):
    result = await run(race("all_success", ("a", "hold"), ("b", "act")), world=World(b=1))
    assert result.error == "main/race/b/b: OSError: b is broken"
    assert result.node_report.find("main/race/a/a").status == "cancelled"


async def test_any_success_gives_only_the_winner(run):
    result = await run(
        race("any_success", ("a", "hold"), ("b", "act"), ("c", "act")), world=World(b=1)
    )
    assert result.output == {"c": "c"}


async def test_any_success_with_no_winner_names_every_failure(run):
    result = await run(race("any_success", ("a", "act"), ("b", "act")), world=World(a=1, b=1))
    assert result.error_code == "FUNCTION_ERROR"
    assert "a is broken" in result.error and "b is broken" in result.error


async def test_best_effort_leaves_failures_out(run):
    result = await run(race("best_effort", ("a", "act"), ("b", "act")), world=World(a=1))
    assert (result.output, list(result.metadata["errors"])) == ({"b": "b"}, ["a"])


@pytest.mark.parametrize(("value", "chosen"), [(True, 0), (1, 1), (1.0, 1), ("1", 2), (None, 3)])
async def test_a_switch_compares_by_json_type(run, value, chosen):
    cases = [
        (case, [ValueStep(id=f"v{n}", value=n)]) for n, case in enumerate([True, 1, "1", None])
    ]
    spec = WorkflowSpec(
        id="main", steps=[ConditionalStep(id="pick", switch="${{ input.v }}", cases=cases)]
    )
    assert (await run(spec, input={"v": value})).output == chosen


async def test_a_switch_with_no_match(run):
    result = await run("[{id: pick, switch: '${{ input.v }}', cases: {a: []}}]", input={"v": "b"})
    assert result.error_code == "NO_MATCHING_CASE"
    assert result.error == 'main/pick: no case matches "b" (there are "a"); add one, or a default'


async def test_fail_gives_its_text(run):
    result = await run("[{id: stop, fail: 'Too big: ${{ input.n }}'}]", input={"n": [1]})
    assert (result.error, result.error_code) == ("main/stop: Too big: [1]", "WORKFLOW_FAILED")


async def test_a_skipped_step_is_undefined(run):
    steps = """
    - {id: a, value: 1, when: "${{ input.go }}"}
    - {id: b, value: ["${{ steps.a.deep.er | default('none') }}", "${{ results.a.status }}"]}
    """
    assert (await run(steps, input={"go": False})).output == ["none", "skipped"]


async def test_a_condition_must_be_a_boolean(run):
    result = await run("[{id: a, value: 1, when: '${{ input.go }}'}]", input={"go": "yes"})
    assert result.error_code == "EXPRESSION_ERROR"
    assert 'must be true or false, not the string "yes"' in result.error


@pytest.mark.parametrize("seconds", [-1, "soon", True, 1e300])
async def test_a_bad_time_to_sleep(run, seconds):
    result = await run("[{id: nap, sleep: '${{ input.s }}'}]", input={"s": seconds})
    assert "sleep takes seconds" in result.error


@pytest.mark.parametrize(
    ("retry", "calls", "status"),
    [
        ("{attempts: 3}", 3, "success"),
        ("{attempts: 2}", 2, "failed"),
        ("{attempts: 3, codes: [TIMEOUT]}", 1, "failed"),
        ("{attempts: 3, codes: [FUNCTION_ERROR], delay_s: 0.001}", 3, "success"),
    ],
)
async def test_retry(run, retry, calls, status):
    result = await run(
        f"[{{id: a, call: act, input: {{value: x}}, retry: {retry}}}]", world=(world := World(x=2))
    )
    assert (len(world.calls), result.status) == (calls, status)
    assert result.node_report.find("main/a").attempts == calls


async def test_each_back_off_is_longer_by_its_factor(run):
    steps = "[{id: a, call: act, input: {value: x}, retry: {attempts: 3, delay_s: 0.001, backoff: 1000000}}]"
    result = await run(steps, world=World(x=2))
    retries = await events_of(run.runtime, result.run_id, "step.retrying")
    assert [round(event.until - event.ts, -2) for event in retries] == [0, 1000]
    assert [wait.kind for wait in result.waits] == ["timer"]


async def test_retrying_a_block_reuses_what_succeeded_and_what_it_tolerated(run):
    inner = workflow(
        """
        - {id: a, call: act, input: {value: a}}
        - {id: b, call: act, input: {value: b}, on_error: continue, after: [a]}
        - {id: c, call: act, input: {value: c}, retry: {attempts: 2}, after: [b]}
        """,
        id="inner",
    )
    result = await run(
        "[{id: sub, call: inner, retry: {attempts: 2}}]", inner, world=(world := World(b=9, c=3))
    )
    assert (result.output, world.calls) == ("c", ["a", "b", "c", "c", "c", "c"])


async def test_a_timeout_is_per_attempt(run):
    tries = []

    @function(idempotent=True)
    async def second_time():
        tries.append(1)
        if len(tries) == 1:
            await asyncio.Event().wait()
        return "at last"

    result = await run(
        "[{id: a, call: second_time, timeout_s: 0.3, retry: {attempts: 2}}]", second_time
    )
    assert result.output == "at last"


async def test_a_timeout_stops_a_loop_that_never_awaits(run):
    steps = "[{id: spin, repeat: [{id: v, value: 1}], max_iterations: 10000000, timeout_s: 0.02}]"
    assert (await run(steps, max_total_loop_iterations=10**8)).error_code == "TIMEOUT"


async def test_the_innermost_code_reaches_the_top(run):
    inner = workflow("[{id: nap, sleep: 30, timeout_s: 0.01}]", id="inner")
    result = await run("[{id: each, for_each: [1], call: inner}]", inner)
    assert (result.error_code, result.waits) == ("TIMEOUT", [])
    assert result.error == "main/each[0]/nap: it took longer than timeout_s (0.01)"


async def test_a_durable_loop_reaches_its_whole_concurrency(tmp_path):
    steps = '[{id: each, for_each: "${{ input.all }}", concurrency: 700, call: hold_once, input: {value: "${{ item }}"}}]'
    async with (world := World()).runtime(steps, state_dir=tmp_path) as runtime:
        run = await runtime.start("main", {"all": list(range(700))})
        await eventually(lambda: len(world.calls) == 700)
        world.gate.set()
        assert (await run.result()).output == list(range(700))
