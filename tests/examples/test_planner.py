import json
import shutil
import threading
from pathlib import Path

import pytest

from capability_runtime import Runtime
from tests.examples.support import EXAMPLES, last_said
from tests.model_server import error


def plan(*tasks):
    listed = [{"id": id, "task": f"do {id}", "needs": needs} for id, *needs in tasks]
    return json.dumps({"tasks": listed})


@pytest.fixture
async def runtime():
    async with Runtime() as runtime:
        runtime.load(EXAMPLES / "planner/planner.yaml")
        yield runtime


async def test_independent_tasks_run_at_once_and_later_ones_get_their_results(model, runtime):
    both = threading.Barrier(2, timeout=30)

    def reply(request):
        if last_said(request).startswith("Goal:"):
            return plan(("end", "a", "b/c"), ("a",), ("b/c",))
        id = last_said(request).split()[-1]
        if id != "end":
            both.wait()
        return f"{id} done"

    server = model(reply)
    result = await runtime.run("solve", {"goal": "Decide."})

    assert result.output == {"end": "end done", "a": "a done", "b/c": "b/c done"}
    assert '{"a": "a done", "b/c": "b/c done"}' in last_said(server.requests[-1])


async def test_a_resumed_plan_asks_only_for_what_is_left(model, runtime):
    server = model([plan(("a",), ("b", "a"), ("c", "b")), "one", error(400), "two", "three"])
    failed = await runtime.run("solve", {"goal": "Decide."})
    assert failed.error_code == "MODEL_ERROR" and failed.error.startswith("solve/results/b/")

    result = await runtime.resume(failed.run_id)

    assert result.output == {"a": "one", "b": "two", "c": "three"}
    assert len(server.requests) == 5


async def test_tasks_can_wait_for_approval(model):
    server = model([plan(("a",), ("b",), ("c", "a", "b")), "one", "two", "three"])
    manifest = Path(shutil.copytree(EXAMPLES / "planner", "planner"), "planner.yaml")
    manifest.write_text(manifest.read_text().replace("  worker:", "  worker:\n    approval: true"))
    async with Runtime() as runtime:
        runtime.load(manifest)
        result, waiting = await runtime.run("solve", {"goal": "Decide."}), []
        while result.waits:
            waiting.append(sorted(wait.path[-1] for wait in result.waits))
            first = min(result.waits, key=lambda wait: wait.path)
            result = await (await runtime.answer(result.run_id, first.id, True)).result()

    assert waiting == [["a", "b"], ["b"], ["c"]]
    assert result.output == {"a": "one", "b": "two", "c": "three"}
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([("ok",), ("a", "b"), ("b", "a")], "the plan has a cycle: a -> b -> a"),
        ([("ok",), ("a", "a")], "the plan has a cycle: a -> a"),
        ([("a",), ("a",)], "the plan has more than one task 'a'"),
        ([("ok",), ("a", "z")], "task 'a' needs 'z', which is not in the plan"),
    ],
)
async def test_an_unsound_plan_runs_no_task(model, runtime, tasks, message):
    server = model([plan(*tasks)])
    result = await runtime.run("solve", {"goal": "Decide."})
    assert result.status == "failed" and result.error.endswith(message)
    assert len(server.requests) == 1
