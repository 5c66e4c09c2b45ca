"""What every `WorkflowEngine` must do, as tests that you can run against your own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import anyio

from capability_runtime.config import RuntimeConfig
from capability_runtime.protocol.engine import WorkflowEngine
from capability_runtime.protocol.events import Event
from capability_runtime.registry.functions import function
from capability_runtime.runtime import Runtime
from capability_runtime.specs.capabilities import WorkflowSpec
from capability_runtime.specs.values import JsonObject, JsonValue


def note(id: str, value: JsonValue, **more: JsonValue) -> JsonObject:
    return {"id": id, "call": "note", "input": {"value": value}, **more}


def noting_runtime(noted: list[JsonValue], main: JsonObject, **config: Any) -> Runtime:
    """Return a runtime with the workflow `main`, whose functions add their input to `noted`."""

    async def add(value: JsonValue) -> JsonValue:
        noted.append(value)
        if value == "bad" or (value == "flaky" and noted.count(value) == 1):
            raise ValueError(f"a {value} value")
        return value

    runtime = Runtime(RuntimeConfig(**config))
    runtime.register(
        function(add, id="note"),
        function(add, id="gated", approval=True),
        function(anyio.sleep_forever, id="hang", idempotent=True),
        WorkflowSpec.model_validate({"id": "main", **main}),
    )
    return runtime


class EngineContract(ABC):
    """Tests that every `WorkflowEngine` must pass.

    Subclass it under a name that pytest collects, and implement `make_engine`. The tests are
    coroutines, so run them with anyio's or pytest-asyncio's plugin in auto mode.
    """

    @abstractmethod
    def make_engine(self) -> WorkflowEngine:
        """Return a new instance of your engine."""

    def make_runtime(self, build: Callable[..., Runtime]) -> Runtime:
        """Return `build(**config)`. Override this to choose a store or a scheduler."""
        return build()

    def _runtime(self, steps: list[JsonObject], output: JsonValue = None, **config: Any) -> Runtime:
        self.noted: list[JsonValue] = []

        def build(**more: Any) -> Runtime:
            main, engine = {"steps": steps, "output": output}, self.make_engine()
            return noting_runtime(self.noted, main, workflow_engine=engine, **config, **more)

        return self.make_runtime(build)

    async def test_a_step_sees_the_input_and_earlier_outputs(self) -> None:
        steps = [note("a", "${{ input.n }}"), note("b", "${{ steps.a + 1 }}")]
        result = await self._runtime(steps).run("main", {"n": 1})
        assert (result.status, result.output, self.noted) == ("success", 2, [1, 2])

    async def test_the_output_key_replaces_the_last_output(self) -> None:
        steps = [note("a", 1), note("b", 2)]
        runtime = self._runtime(steps, output={"first": "${{ steps.a }}"})
        assert (await runtime.run("main")).output == {"first": 1}

    async def test_a_skipped_step_gives_no_output(self) -> None:
        result = await self._runtime([note("a", 1), note("b", 2, when=False)]).run("main")
        assert (result.output, self.noted) == (1, [1])

    async def test_a_failure_stops_what_depends_on_it_and_keeps_its_path_and_code(self) -> None:
        steps = [note("a", "bad"), note("b", "${{ steps.a }}")]
        result = await self._runtime(steps).run("main")
        assert (result.status, result.error_code) == ("failed", "FUNCTION_ERROR")
        assert (result.error, self.noted) == ("main/a: ValueError: a bad value", ["bad"])

    async def test_on_error_continue_goes_on(self) -> None:
        steps = [note("a", "bad", on_error="continue"), note("b", "${{ results.a.status }}")]
        assert (await self._runtime(steps).run("main")).output == "failed"

    async def test_nothing_after_a_fail_step_starts(self) -> None:
        result = await self._runtime([{"id": "stop", "fail": "no"}, note("a", 1)]).run("main")
        assert (result.error_code, self.noted) == ("WORKFLOW_FAILED", [])

    async def test_blocks_nest(self) -> None:
        pick = {
            "id": "pick",
            "switch": "${{ item > 1 }}",
            "cases": {True: [{"id": "both", "parallel": {"x": [note("x", "${{ item }}")]}}]},
            "default": [
                {"id": "twice", "repeat": [note("y", "${{ index }}")], "max_iterations": 2}
            ],
        }
        loop = {"id": "each", "for_each": [1, 2], "concurrency": 2, "steps": [pick]}
        assert (await self._runtime([loop]).run("main")).output == [1, {"x": 2}]

    async def test_a_timeout_stops_nested_work(self) -> None:
        step = {"id": "slow", "parallel": {"x": [{"id": "x", "call": "hang"}]}, "timeout_s": 0.01}
        assert (await self._runtime([step]).run("main")).error_code == "TIMEOUT"

    async def test_the_loop_guard_ends_the_run(self) -> None:
        loop = {
            "id": "each",
            "for_each": [1, 2, 3],
            "steps": [note("a", 1)],
            "on_error": "continue",
        }
        result = await self._runtime([loop], max_total_loop_iterations=2).run("main")
        assert (result.error_code, len(self.noted)) == ("LOOP_LIMIT", 2)

    async def test_the_depth_guard_ends_the_run(self) -> None:
        again = {"id": "again", "call": "main", "when": "${{ 1 < 2 }}"}
        assert (await self._runtime([again]).run("main")).error_code == "RECURSION_LIMIT"

    async def test_a_run_parks_and_goes_on_without_repeating_anything(self) -> None:
        gated = {"id": "b", "call": "gated", "input": {"value": "${{ steps.a + 1 }}"}}
        runtime = self._runtime([note("a", 1), gated, note("c", "${{ steps.b + 1 }}")])
        parked = await runtime.run("main")
        assert (parked.status, [wait.path for wait in parked.waits]) == ("pending", ["main/b"])
        result = await (await runtime.answer(parked.run_id, parked.waits[0].id, True)).result()
        assert (result.output, self.noted) == (3, [1, 2, 3])

    async def test_resuming_a_failed_run_repeats_only_what_failed(self) -> None:
        runtime = self._runtime([note("a", 1), note("b", "bad", after=["a"])])
        await runtime.resume((await runtime.run("main")).run_id)
        assert self.noted == [1, "bad", "bad"]

    async def test_a_run_can_be_cancelled(self) -> None:
        run = await self._runtime([{"id": "a", "call": "hang"}]).start("main")
        async for event in run.events():
            if (event.type, event.path) == ("call.started", "main/a"):
                await run.cancel()
        assert (await run.result()).status == "cancelled"

    async def test_each_step_is_announced_once(self) -> None:
        runtime = self._runtime([note("a", 1), note("b", "${{ steps.a }}")])
        stream = runtime.run_stream("main", level="lite")
        events = [item async for item in stream if isinstance(item, Event)]
        assert [(event.type, event.path) for event in events] == [
            ("run.started", "main"),
            ("step.started", "main/a"),
            ("step.finished", "main/a"),
            ("step.started", "main/b"),
            ("step.finished", "main/b"),
            ("run.finished", "main"),
        ]

    async def test_one_engine_serves_many_runs_at_once(self) -> None:
        pause = {"id": "pause", "sleep": 0.001}
        runtime = self._runtime([note("a", "${{ input.n }}"), pause, note("b", "${{ steps.a }}")])
        runs = [await runtime.start("main", {"n": n}) for n in range(10)]
        assert [(await run.result()).output for run in runs] == list(range(10))
