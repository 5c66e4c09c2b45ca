"""Retrying, revising and forking repeat nothing that they were not asked to."""

import asyncio
import contextlib

import pytest

from capability_runtime import AgentSpec, CallFailedError, ExecutionContext, StoreError, function
from capability_runtime.journal import MemoryStore
from tests.helpers import Model, World, answer, eventually, workflow
from tests.model_server import call

MAIL = """
- {id: mail, for_each: "${{ steps.got }}", concurrency: 2, call: act, input: {value: "to ${{ item }}"}}
"""


async def test_items_that_retry_failed_moves_along_are_not_done_again():
    fetch = '- {id: got, for_each: [a, b, c, d], fail_strategy: skip, call: act, input: {value: "${{ item }}"}}'
    runtime = (world := World(b=1)).runtime(fetch + MAIL)
    first = await runtime.run("main")
    world.calls.clear()
    result = await runtime.resume(first.run_id, retry_failed=True)
    assert (result.output, world.calls) == (["to a", "to b", "to c", "to d"], ["b", "to b"])


@pytest.mark.parametrize(("items", "new"), [("cb", ""), ("xabc", "x"), ("aXc", "X"), ("abca", "a")])
async def test_items_keep_their_work_when_latest_changes_the_list(items, new):
    runtime = (world := World()).runtime("- {id: got, value: [a, b, c]}" + MAIL)
    first = await runtime.run("main")
    runtime.register(workflow(f"- {{id: got, value: {list(items)}}}" + MAIL), override=True)
    result = await runtime.resume(first.run_id, latest=True)
    if items == "aXc":  # which may be an edit of b
        result = await answer(runtime, result, True)
    assert (result.output, world.calls[3:]) == (
        [f"to {it}" for it in items],
        [f"to {it}" for it in new],
    )


async def test_one_resume_retries_all_that_failed_together():
    is_down = True

    async def send(value):
        await asyncio.sleep(0.01)
        if is_down:
            raise OSError("down")
        return value

    steps = "[{id: each, for_each: [1, 2, 3, 4], concurrency: 4, call: send, input: {value: '${{ item }}'}}]"
    runtime = World().runtime(send, steps, grace_s=60)
    failed = await runtime.run("main")
    is_down = False
    assert (await runtime.resume(failed.run_id)).output == [1, 2, 3, 4]


async def test_an_agent_that_ran_out_of_failed_turns_may_try_something_else():
    model = Model(call("act", value="bad"), call("act", value="good"), "Done.")
    runtime = World(bad=9).runtime(
        AgentSpec(id="a", tools=["act"], max_failed_turns=1), backend=model
    )
    assert (await runtime.resume((await runtime.run("a", "Go")).run_id)).output == "Done."


async def test_a_retried_function_may_take_another_way():
    async def careful(context: ExecutionContext):
        try:
            await context.call("act", {"value": "x"})
        except CallFailedError:
            await context.call("act", {"value": "it failed"}, key="tell")
            raise
        await context.call("act", {"value": "it worked"}, key="tell")

    result = (
        await (world := World(x=1))
        .runtime(careful, "[{id: a, call: careful, retry: {attempts: 2}}]")
        .run("main")
    )
    assert (result.status, world.calls) == ("success", ["x", "it failed", "x", "it worked"])


async def test_an_edited_input_holds_when_the_approval_rule_is_dropped():
    runtime = (world := World()).runtime("[{id: a, call: gated, input: {value: 100}}]")
    result = await answer(
        runtime, await runtime.run("main"), {"approved": True, "input": {"value": 30}}
    )
    runtime.register(function(world.functions[0], id="gated"), override=True)
    assert ((await runtime.resume(result.run_id, latest=True)).output, world.calls) == (30, [30])


async def test_a_function_that_is_being_unwound_makes_no_more_calls():
    @function(idempotent=True)
    async def locked(context: ExecutionContext):
        try:
            await context.call("gated", {"value": "work"})
        finally:
            await context.call("act", {"value": "unlock"})

    runtime = (world := World()).runtime(locked)
    await answer(runtime, await runtime.run("locked"), True)
    assert world.calls == ["work", "unlock"]


async def test_cancelling_a_function_that_is_being_unwound():
    @function(idempotent=True)
    async def slow_to_leave(context: ExecutionContext):
        try:
            await context.call("gated")
        finally:
            world.calls.append("leaving")
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()

    run = await (world := World()).runtime(slow_to_leave).start("slow_to_leave")
    await eventually(lambda: world.calls)
    assert (await run.cancel()).status == "cancelled"


async def test_a_fork_asks_before_it_repeats_what_was_abandoned():
    steps = "[{id: a, call: hold_once, timeout_s: 0.2, on_error: continue}, {id: last, value: 1}]"
    runtime = (world := World()).runtime(steps, grace_s=0)
    source = await answer(runtime, await runtime.run("main"), "fail")
    runtime.register(workflow(steps.replace("timeout_s: 0.2, ", "")), override=True)
    parked = await (await runtime.fork(source.run_id, step="last")).result()
    assert ([wait.kind for wait in parked.waits], len(world.calls)) == (["in_doubt"], 1)


async def test_doubts_inside_a_function_that_cannot_wait_are_asked_about_first(tmp_path):
    async def outer(context: ExecutionContext):
        return await context.call("hold_once", {"value": "inner"})

    async with (world := World()).runtime(outer, state_dir=tmp_path, grace_s=0) as runtime:
        run = await runtime.start("outer")
        await eventually(lambda: world.calls)
    parked = await answer(runtime, await runtime.resume(run.run_id), "retry")
    assert [wait.capability for wait in parked.waits] == ["hold_once"]
    assert ((await answer(runtime, parked, {"output": "was done"})).output, world.calls) == (
        "was done",
        ["inner"],
    )


async def test_a_store_fault_under_run_stream_leaves_the_run_resumable():
    class Flaky(MemoryStore):
        durable, faults = True, 1

        async def append(self, lease, events):
            self.faults -= 1
            if self.faults == 0:
                raise StoreError("locked")
            await super().append(lease, events)

    runtime = World().runtime(store=Flaky())
    with pytest.raises(StoreError):
        [item async for item in runtime.run_stream("act", {"value": 1}, run_id="r")]
    assert (await runtime.resume("r")).output == 1


RACE = """
- id: race
  join: any_success
  parallel: {%s a: [{id: a, for_each: [a], call: act, input: {value: a}}], b: [{id: b, call: act, input: {value: b}}]}
- {id: each, for_each: [c], fail_strategy: skip, call: act, input: {value: c}}
- {id: ship, call: act, input: {value: "${{ steps.race | list }}"}}
"""


async def test_a_revision_keeps_a_races_winner():
    runtime = (world := World(a=1, c=1)).runtime(RACE % "")
    first = await runtime.run("main")
    runtime.register(workflow(RACE % "new: [{id: n, value: 1}],"), override=True)
    await runtime.resume(first.run_id, retry_failed=True, latest=True)
    assert world.calls == ["a", "b", "c", ["b"], "c"]


@pytest.mark.parametrize("in_time", [True, False])
async def test_a_race_with_a_deadline_goes_by_the_clock_even_while_parked(in_time):
    steps = """
    - id: race
      join: any_success
      parallel: {person: [{id: q, ask: Well}, {id: nap, sleep: 0}], deadline: [{id: late, sleep: 0.7}]}
    """
    runtime = World().runtime(steps, park_after_s=0)
    parked = await runtime.run("main")
    await asyncio.sleep(0 if in_time else 0.7)
    await runtime.answer(parked.run_id, parked.waits[0].id, "yes", resume=False)
    await asyncio.sleep(0.7 if in_time else 0)
    assert list((await runtime.resume(parked.run_id)).output) == [
        "person" if in_time else "deadline"
    ]


async def test_a_step_that_a_sibling_cut_short_gets_its_whole_timeout_again():
    steps = """
    - id: both
      retry: {attempts: 2}
      parallel:
        a: [{id: nap, sleep: 0.7}, {id: a, call: act, input: {value: a}}]
        b: [{id: b, sleep: 0.9, timeout_s: 1.5}]
    """
    assert (await World(a=1).runtime(steps).run("main")).status == "success"


async def test_a_store_fault_stops_a_branch_that_is_about_to_wait():
    class Full(MemoryStore):
        durable = True

        async def append(self, lease, events):
            if world.calls:
                world.gate.set()
                raise StoreError("full")
            await super().append(lease, events)

    steps = """
    - id: both
      parallel:
        x: [{id: x, call: hold_once}, {id: q, ask: Well}]
        y: [{id: nap, sleep: 0.05}, {id: y, call: hold}]
    """
    with pytest.raises(StoreError, match="full"):
        await (world := World()).runtime(steps, store=Full()).run("main")


async def test_a_call_that_is_revised_away_and_back_gets_a_new_key_and_a_new_approval():
    keys = []

    @function(approval=True)
    def pay(value, context: ExecutionContext):
        keys.append(context.idempotency_key)

    runtime = World().runtime(pay, "[{id: a, call: pay, input: {value: A}}]")
    result = await answer(runtime, await runtime.run("main"), True)
    for value in "BA":
        runtime.register(
            workflow(f"[{{id: a, call: pay, input: {{value: {value}}}}}]"), override=True
        )
        await answer(runtime, await runtime.resume(result.run_id, latest=True), True)
    assert len(set(keys)) == 3


async def test_a_fork_at_a_failed_step_asks_about_the_sibling_that_it_cut_short():
    steps = "[{id: p, parallel: {x: [{id: x, call: hold_once}], y: [{id: y, call: act, input: {value: y}}]}}]"
    runtime = World(y=1).runtime(steps, grace_s=0)
    parked = await (
        await runtime.fork((await runtime.run("main")).run_id, step="main/p/y/y")
    ).result()
    assert [wait.kind for wait in parked.waits] == ["in_doubt"]
