import sys

import pytest

from capability_runtime import ExecutionContext, function
from capability_runtime.errors import CallFailedError
from tests.helpers import answer, events_of
from tests.tools.support import SECRET, Tools, has_ended, is_alive, number_in

WITH_A_CHILD = "sleep 600 & echo $! > child; echo ready; cat"
PAUSED = f"""
    - id: started
      call: builtin.exec_session
      input: {{command: "{WITH_A_CHILD}", until: ready}}
    - id: pause
      ask: Go on?
    - id: echoed
      call: builtin.exec_session
      input: {{session: "${{{{ steps.started.session }}}}", input: "again\\n", until: again}}
"""


@pytest.fixture
def in_one_run(tools):
    """Runs `script(session)`, where each `session(...)` is a call of the tool in the same run."""

    async def run(script):
        @function
        async def host(context: ExecutionContext):
            return await script(lambda **input: context.call("builtin.exec_session", input))

        tools.runtime.register(host)
        result = await tools.runtime.run("host")
        assert result.status == "success", result.error
        return result.output

    return run


async def test_a_process_keeps_its_state_between_calls(in_one_run):
    async def script(session):
        id = (await session(command=f"{sys.executable} -qi", until=">>> "))["session"]
        return [
            await session(session=id, input="x = 6\n"),
            await session(session=id, input="x * 7\n", until=">>> "),
            await session(session=id, input="exit(5)\n", end_input=True),
            await session(session=id, input="more\n"),
        ]

    seen = await in_one_run(script)
    assert [(it["output"], it["exit_code"]) for it in seen] == [
        (">>> ", None),
        ("42\n>>> ", None),
        ("", 5),
        ("", 5),
    ]
    assert "not delivered" in seen[-1]["note"]


async def test_stopping_ends_the_whole_group(in_one_run, root):
    async def script(session):
        id = (await session(command=WITH_A_CHILD, until="ready"))["session"]
        stopped = await session(session=id, stop=True)
        await has_ended(await number_in(root / "child"))
        return stopped["exit_code"]

    assert await in_one_run(script) == -9


async def test_it_is_killed_at_its_deadline(tools):
    seen = await tools("exec_session", command="sleep 600", timeout_s=0.1)
    assert (seen["exit_code"], seen["note"]) == (-9, "It was killed after 0.1 s (timeout_s).")


async def test_a_process_that_reads_nothing_does_not_hold_the_call(tools):
    input = {"input": "x" * (1 << 20), "end_input": True, "wait_s": 0.1}
    assert (await tools("exec_session", command="sleep 600", **input))["exit_code"] is None


async def test_a_secret_is_not_shown_in_two_halves(in_one_run):
    async def script(session):
        command = f"printf 'key {SECRET[:12]}'; read; echo '{SECRET[12:]}'"
        first = await session(command=command, until="key")
        second = await session(session=first["session"], input="\n", end_input=True)
        return first["output"] + second["output"]

    assert await in_one_run(script) == "key [secret]\n"


async def test_a_run_has_a_bounded_number(in_one_run):
    async def script(session):
        ids = [(await session(command="cat", wait_s=0))["session"] for _ in range(16)]
        with pytest.raises(CallFailedError, match="may have 16 sessions"):
            await session(command="cat", wait_s=0)
        await session(session=ids[0], stop=True)
        return await session(command="echo room", until="room\n")

    assert (await in_one_run(script))["output"] == "room\n"


async def test_it_outlives_a_park_is_private_and_ends_with_its_run(root):
    async with Tools(PAUSED, workspace_root=root) as tools:
        parked = await tools.runtime.run("main")
        child = await number_in(root / "child")
        assert parked.status == "pending" and is_alive(child)
        events = await events_of(tools.runtime, parked.run_id, "step.finished")
        id = events[0].output["session"]
        assert "no session" in await tools.error("exec_session", session=id)
        assert (await answer(tools.runtime, parked, "yes")).output["output"] == "again\n"
        await has_ended(child)


async def test_cancelling_a_parked_run_ends_it(root):
    async with Tools(PAUSED, workspace_root=root) as tools:
        await tools.runtime.cancel((await tools.runtime.run("main")).run_id)
        await has_ended(await number_in(root / "child"))


async def test_cancelling_a_call_that_waits_on_it_ends_it(root):
    steps = f"""
        - id: started
          call: builtin.exec_session
          input: {{command: "{WITH_A_CHILD}", until: ready}}
        - id: waited
          call: builtin.exec_session
          input: {{session: "${{{{ steps.started.session }}}}", wait_s: 600}}
          timeout_s: 0.2
          on_error: continue
        - id: pause
          ask: Go on?
    """
    async with Tools(steps, workspace_root=root, grace_s=0) as tools:
        assert (await tools.runtime.run("main")).status == "pending"
        await has_ended(await number_in(root / "child"))


async def test_after_a_restart_it_is_gone_and_the_error_says_so(root, tmp_path):
    config = {"workspace_root": root, "state_dir": tmp_path / "state"}
    async with Tools(PAUSED, **config) as tools:
        parked = await tools.runtime.run("main")
    await has_ended(await number_in(root / "child"))
    async with Tools(PAUSED, **config) as tools:
        result = await answer(tools.runtime, parked, "yes")
    assert "does not survive a restart" in result.error


async def test_input_needs_approval_and_looking_does_not(root):
    tools = Tools(workspace_root=root, approval_provider=None)
    assert (await tools.result("exec_session", session="a", input="x")).status == "pending"
    assert "no session" in await tools.error("exec_session", session="a", stop=True)
    assert "give either" in await tools.error("exec_session")
