import asyncio
import itertools

import pytest

from capability_runtime import CapabilityResult, LoopBreakerError
from tests.engines.test_contract import Streaming
from tests.helpers import World, answer, events_of, workflow

ONE_STEP = "[{id: a, value: 1}]"


def engine(body):
    class Engine:
        async def execute(self, *, spec, input, context, services):
            return await body(context, services)

    return Engine()


async def test_a_named_engine_wins_over_the_hosts():
    async def never(context, services):
        raise AssertionError

    runtime = World().runtime(
        workflow(ONE_STEP, engine="sequential"), workflow_engine=engine(never)
    )
    assert (await runtime.run("main")).output == 1


async def test_waits_decisions_and_events_survive_being_walked_again():
    world, numbers = World(), itertools.count()

    async def body(context, services):
        number = await services.decide("lucky", lambda: next(numbers), context)
        services.emit("chose", number, context)
        await services.invoke("act", {"value": number}, context.child("first"))
        reply = await services.wait("How many?", context.child("ask"), answer="integer")
        return (
            CapabilityResult(output=[number, reply.output]) if reply.status == "success" else reply
        )

    runtime = world.runtime(ONE_STEP, workflow_engine=engine(body))
    result = await answer(runtime, await runtime.run("main"), 7)
    assert (result.output, world.calls) == ([0, 7], [0])
    assert [e.data for e in await events_of(runtime, result.run_id, "custom")] == [
        {"name": "chose", "value": 0}
    ]


async def test_calls_without_a_path_of_their_own_are_not_mistaken_for_one_another():
    world = World()

    async def body(context, services):
        place = context.child("a/b")
        for where in (context, context, place, place):
            await services.invoke("act", {"value": 1}, where)
        return CapabilityResult(output=place.path)

    result = await world.runtime(ONE_STEP, workflow_engine=engine(body)).run("main")
    assert (result.output, world.calls) == ("main/a%2Fb", [1, 1, 1, 1])


async def test_one_path_for_two_different_calls_is_diverged():
    async def body(context, services):
        for value in (1, 2):
            result = await services.invoke("act", {"value": value}, context.child("same"))
        return result

    result = await World().runtime(ONE_STEP, workflow_engine=engine(body)).run("main")
    assert result.error_code == "DIVERGED"
    assert result.error.startswith('main/same: the journal has act with {"value": 1} here')


@pytest.mark.parametrize(
    ("strategy", "status", "output"),
    [
        ("abort", "failed", ["a"]),
        ("skip", "success", ["a", "c"]),
        (
            "collect",
            "success",
            ["a", {"status": "failed", "error": "main[1]: OSError: b is broken", "index": 1}, "c"],
        ),
    ],
)
async def test_run_loop(strategy, status, output):
    async def body(context, services):
        return await context.guards.run_loop(
            items=["a", "b", "c", "d"],
            max_iterations=3,
            execute_fn=lambda item, n: services.invoke("act", {"value": item}, context.child(n)),
            fail_strategy=strategy,
        )

    result = await World(b=1).runtime(ONE_STEP, workflow_engine=engine(body)).run("main")
    assert (result.status, result.metadata.get("partial_outputs", result.output)) == (
        status,
        output,
    )
    assert (result.metadata["total_planned"], result.metadata["left_out"]) == (3, 1)


async def test_an_engine_cannot_swallow_the_loop_breaker():
    counted = []

    async def body(context, services):
        try:
            while True:
                context.child("x").guards.tick()
        except LoopBreakerError:
            counted.append(context.guards.counter)
            return CapabilityResult(output="all is well")

    runtime = World().runtime(ONE_STEP, workflow_engine=engine(body), max_total_loop_iterations=5)
    assert ((await runtime.run("main")).error_code, counted) == ("LOOP_LIMIT", [6])


async def test_an_engine_may_use_its_own_tasks_and_timeouts():
    world = World()

    async def body(context, services):
        calls = (services.invoke("act", {"value": n}, context.child(n)) for n in range(3))
        outputs = [result.output for result in await asyncio.gather(*calls)]
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(services.invoke("hold_once", {}, context.child("slow")), 0.01)
        return CapabilityResult(output=outputs)

    result = await world.runtime(ONE_STEP, workflow_engine=engine(body)).run("main")
    assert result.output == [0, 1, 2]
    assert result.node_report.find("main/slow").status == "abandoned"


async def test_a_failure_that_the_engine_rewords_is_still_retried_on_resume():
    world = World(x=1)

    async def body(context, services):
        result = await services.invoke("act", {"value": "x"}, context.child("a"))
        return result if result.status == "success" else CapabilityResult("failed", error="no luck")

    runtime = world.runtime(ONE_STEP, workflow_engine=engine(body))
    failed = await runtime.run("main")
    assert (failed.error, failed.error_code) == ("main: no luck", "ENGINE_ERROR")
    assert (await runtime.resume(failed.run_id)).output == "x"


async def raises(context, services):
    raise KeyError("oops")


async def forgets(context, services):
    return {"output": 1}


async def pretends(context, services):
    return CapabilityResult("pending")


async def misorders(context, services):
    return await services.run_graph({"a": ["b"], "b": []}, None, context)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (raises, "KeyError: 'oops'"),
        (forgets, "did not end with a CapabilityResult"),
        (pretends, "no wait of this run"),
        (misorders, "'a' needs 'b', which is not before it"),
    ],
)
async def test_a_faulty_engine_fails_the_run(body, words):
    result = await World().runtime(ONE_STEP, workflow_engine=engine(body)).run("main")
    assert result.error_code == "ENGINE_ERROR"
    assert words in result.error


async def test_streamed_events_are_published_once():
    runtime = World().runtime("[{id: a, value: 1}, {id: b, ask: '?'}]", workflow_engine=Streaming())
    result = await answer(runtime, await runtime.run("main"), "yes")
    events = await events_of(runtime, result.run_id, "custom")
    assert [(event.name, event.value["step"]) for event in events] == [("next", "a"), ("next", "b")]
