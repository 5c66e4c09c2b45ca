"""Runs that fail, wait, are stopped or are forked: one folder each, and a true status."""

import asyncio

import pytest

from capability_runtime import AgentSpec
from capability_runtime.models import ModelError
from tests.helpers import Model, answer, eventually, until
from tests.model_server import call, calls
from tests.services.recording.support import (
    Desk,
    artifacts,
    contents,
    delegating,
    kinds,
    metadata,
    script,
)

TURN = ["api_start", "api_result", "agent_response"]
RESULT = ["function_call_result"]
AGENT = AgentSpec(id="a", tools=["act", "gated", "hold", "hold_once"])
TEAM = (
    AgentSpec(id="boss", instructions="boss", tools=["aide", "act", "gated"]),
    AgentSpec(id="aide", instructions="aide", tools=["act"]),
)
TEAMWORK = delegating(
    boss=script(
        calls(("aide", {"message": "One"}), ("nothing", {})),
        call("aide", message="Two"),
        call("act", value=1),
        "All done.",
    ),
    aide=script("Helped."),
)


async def test_a_parked_run_goes_on_in_its_folder(desk):
    model = script(call("gated", value=1), "Done.")
    parked = await desk.runtime(AGENT, backend=model, model="m").run("a", "Go")
    folder, before = desk.only, metadata(desk.only)
    assert (before["status"], before["completed_at"]) == ("waiting", None)
    assert [wait["id"] for wait in before["waits"]] == [parked.waits[0].id]
    first = (folder / "turn_000/0000_api_start.json").stat().st_ino

    await answer(runtime := desk.runtime(AGENT, backend=model, model="other"), parked, True)
    assert (desk.only, desk.statuses, kinds(folder)) == (
        folder,
        {"a": "completed"},
        TURN + RESULT + TURN,
    )
    assert (folder / "turn_000/0000_api_start.json").stat().st_ino == first
    await desk.check_export(runtime, parked.run_id)


async def test_only_the_agent_that_waits_is_waiting(desk):
    steps = """
    - id: both
      parallel:
        x: [{id: asks, call: a, input: gated}]
        y: [{id: works, call: a, input: hold}]
    """
    model = script(lambda request: call(request.messages[0]["content"]), "Done.")
    async with desk.runtime(steps, AGENT, backend=model, model="m") as runtime:
        run = await runtime.start("main")
        await eventually(lambda: desk.calls and "waiting" in desk.statuses.values())
        await eventually(
            lambda: desk.statuses == {"main/both/x/asks": "waiting", "main/both/y/works": "running"}
        )
        desk.gate.set()
        await run.result()
        assert sorted(desk.statuses.values()) == ["completed", "waiting"]
        await runtime.cancel(run.run_id)
        await eventually(lambda: sorted(desk.statuses.values()) == ["cancelled", "completed"])
        await desk.check_export(runtime, run.run_id)


@pytest.mark.parametrize(("tool", "results"), [("hold", []), ("hold_once", ["abandoned"])])
async def test_a_cancelled_run(desk, tool, results):
    async with desk.runtime(AGENT, backend=Model(call(tool)), grace_s=0) as runtime:
        run = await runtime.start("a", "Go")
        await eventually(lambda: desk.calls)
        await run.cancel()
    assert desk.statuses == {"a": "cancelled"}
    assert metadata(desk.only)["completed_at"]
    assert [result["status"] for result in artifacts(desk.only, "function_call_result")] == results


@pytest.mark.parametrize("during", ["model", "tool"])
async def test_a_suspended_run_waits_and_then_repeats_nothing(desk, during):
    async def model(request):
        if during == "model":
            await desk.gate.wait()
        return await script(call("hold"), "Done.")(request)

    async with desk.runtime(AGENT, backend=model, model="m") as runtime:
        run = await runtime.start("a", "Go")
        await until(run, f"{during}.started")
    folder = desk.only
    assert desk.statuses == {"a": "waiting"}
    desk.gate.set()
    await runtime.resume(run.run_id)
    assert (desk.only, desk.statuses) == (folder, {"a": "completed"})
    assert kinds(folder) == TURN + RESULT + TURN
    await desk.check_export(runtime, run.run_id)


async def test_a_failed_run_that_is_resumed_keeps_its_failure_and_completes(desk):
    model = Model(ModelError("it is down"), call("hold"), "Done.")
    async with desk.runtime(AGENT, backend=model, model="m") as runtime:
        failed = await runtime.run("a", "Go")
        folder, about = desk.only, metadata(desk.only)
        assert (about["status"], about["error"]) == ("failed", failed.error)
        resuming = asyncio.create_task(runtime.resume(failed.run_id))
        await eventually(lambda: desk.statuses == {"a": "running"})
        desk.gate.set()
        await resuming
        about = metadata(folder)
        assert (about["status"], about["error"], about["kwargs"]["model"]) == (
            "completed",
            None,
            "m",
        )
        assert kinds(desk.only) == TURN[:2] + TURN + RESULT + TURN
        await desk.check_export(runtime, failed.run_id)


async def test_a_turn_that_is_asked_again_keeps_a_result_that_is_reused(desk):
    model = Model(call("act", value="x"), ModelError("it is down"))
    failed = await desk.runtime(AGENT, backend=model).run("a", "Go")
    model = Model(calls(("act", {"value": "x"}), ("act", {"value": "y"})), "Done.")
    edited = AGENT.model_copy(update={"instructions": "Do both."})
    await desk.runtime(edited, backend=model).resume(failed.run_id, latest=True)
    outputs = [item["output"] for item in metadata(desk.only)["new_items"] if "output" in item]
    assert outputs == desk.calls == ["x", "y"]
    assert kinds(desk.only) == TURN + RESULT + TURN[:2] + TURN + RESULT * 2 + TURN


async def test_the_hosts_verdict_on_the_output_counts(desk):
    def refuse(final_output, node_report, context):
        raise ValueError("not good enough")

    checks = {"output_validator": refuse, "output_validation_mode": "error"}
    result = await desk.runtime(AGENT, backend=Model("Hi."), **checks).run("a", "Go")
    assert (result.status, desk.statuses) == ("failed", {"a": "failed"})


async def test_walking_a_run_again_adds_nothing(desk):
    steps = "[{id: work, call: boss, input: Go}, {id: last, call: act, input: {value: x}}]"
    desk.broken["x"] = 1
    runtime = desk.runtime(steps, *TEAM, backend=TEAMWORK)
    failed = await runtime.run("main")

    def state():
        ends = {path: metadata(folder)["completed_at"] for path, folder in desk.folders.items()}
        return sorted(contents(desk.root)), ends, desk.statuses

    before = state()
    assert (await runtime.resume(failed.run_id, latest=True)).status == "success"
    assert (state(), set(desk.statuses.values())) == (before, {"completed"})
    aide = metadata(desk.folders["main/work/turn[1]/aide[0]"])
    assert aide["parent_path"] == "main/work"


@pytest.mark.parametrize(("step", "asked"), [("boss/turn[3]", 1), ("boss/turn[1]", 3)])
async def test_a_fork_has_whole_trajectories_of_its_own(desk, step, asked):
    runtime = desk.runtime(*TEAM, backend=TEAMWORK)
    source = await runtime.run("boss", "Go")
    original, forks = contents(desk.root), Desk(desk.home)
    forks.root = desk.home / "forks"
    runtime = forks.runtime(*TEAM, backend=TEAMWORK)
    fork = await (await runtime.fork(source.run_id, step=step)).result()
    assert (contents(desk.root), forks.statuses) == (original, desk.statuses)
    assert kinds(forks.folders["boss"]) == kinds(desk.folders["boss"])
    about = metadata(forks.folders["boss"])
    assert (about["forked_from"], about["total_usage"]["model_calls"]) == (source.run_id, asked)
    assert len(about["new_items"]) == len(metadata(desk.folders["boss"])["new_items"]) == 9
    await forks.check_export(runtime, fork.run_id)


async def test_a_fork_with_another_input_ends_with_its_own_conversation(desk):
    runtime = desk.runtime(*TEAM, backend=TEAMWORK, trajectory_dir=None)
    source = await runtime.run("boss", "Go")
    runtime = desk.runtime(*TEAM, backend=TEAMWORK)
    fork = await runtime.fork(source.run_id, step="boss/turn[3]", input="Again")
    assert (await fork.result()).output == "All done."
    about = metadata(desk.folders["boss"])
    assert (about["kwargs"]["input"], len(about["new_items"])) == ({"message": "Again"}, 9)
    assert set(desk.statuses.values()) == {"completed"}
