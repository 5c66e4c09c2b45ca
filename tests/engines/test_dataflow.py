import asyncio

from capability_runtime import function
from tests.helpers import World, answer, runtime_with, workflow


async def test_independent_steps_run_together_and_the_output_follows_written_order():
    meeting = asyncio.Barrier(2)

    @function
    async def meet(name: str):
        await meeting.wait()
        return name

    steps = """
    - {id: a, call: meet, input: {name: a}}
    - {id: b, call: meet, input: {name: b}}
    - {id: last, value: written last}
    """
    result = await runtime_with(meet, workflow(steps, engine="dataflow")).run("main")
    assert result.output == "written last"


async def test_after_and_references_inside_blocks_hold_a_step_back():
    world = World()
    steps = """
    - {id: slow, parallel: {x: [{id: nap, sleep: 0.02}, {id: x, call: act, input: {value: slow}}]}}
    - {id: named, call: act, input: {value: named}, after: [slow]}
    - id: nested
      for_each: [1]
      steps: [{id: y, call: act, input: {value: "${{ steps.named }}!"}}]
    - {id: free, call: act, input: {value: free}}
    """
    await world.runtime(workflow(steps, engine="dataflow")).run("main")
    assert world.calls == ["free", "slow", "named", "named!"]


async def test_a_question_is_a_barrier_but_an_approval_is_not():
    world = World()
    steps = """
    - {id: a, call: gated, input: {value: a}}
    - {id: b, call: act, input: {value: b}}
    - {id: q, ask: "Go on?"}
    - {id: c, call: act, input: {value: c}}
    """
    runtime = world.runtime(workflow(steps, engine="dataflow"))
    parked = await runtime.run("main")
    assert ([wait.kind for wait in parked.waits], world.calls) == (["approval"], ["b"])
    parked = await answer(runtime, parked, True)
    assert ([wait.kind for wait in parked.waits], world.calls) == (["question"], ["b", "a"])
    assert (await answer(runtime, parked, "yes")).output == "c"


async def test_the_earliest_failure_wins_and_later_steps_are_cancelled():
    world = World(early=1, late=1)
    steps = """
    - {id: a, parallel: {x: [{id: nap, sleep: 0.02}, {id: x, call: act, input: {value: early}}]}}
    - {id: b, parallel: {y: [{id: doze, sleep: 0.005}, {id: y, call: act, input: {value: late}}]}}
    - {id: c, call: hold}
    """
    result = await world.runtime(workflow(steps, engine="dataflow")).run("main")
    assert result.error == "main/a/x/x: OSError: early is broken"
    assert result.node_report.find("main/c").status == "cancelled"


async def test_a_step_chosen_by_name_at_run_time_waits_for_all_before_it():
    steps = """
    - {id: a, parallel: {x: [{id: nap, sleep: 0.01}]}}
    - {id: b, value: "${{ steps[input.which] }}"}
    """
    result = await runtime_with(workflow(steps, engine="dataflow")).run("main", {"which": "a"})
    assert result.output == {"x": None}
