"""Waits go to the person, and to nobody else."""

import anyio
import pytest
from mcp import types
from mcp.shared.exceptions import MCPError

from capability_runtime import AskStep, WorkflowSpec
from tests.helpers import World, events_of, runtime_with
from tests.server.mcp.support import Person, connected, run_of, text_of

YES = {"approved": True}


async def call(runtime, mode, person, name="main", input=None):
    async with connected(runtime, mode, elicitation_callback=person) as client:
        return await client.call_tool(name, input)


async def test_the_person_sees_the_whole_input_and_approves(mode):
    world, person, value = World(), Person(YES), "x" * 400 + "\u202e!"
    result = await call(runtime := world.runtime(), mode, person, "gated", {"value": value})
    assert (text_of(result), world.calls) == (value, [value])
    assert "x" * 400 + "\\u202e!" in person.forms[0].message
    (answered,) = await events_of(runtime, run_of(result)["run_id"], "wait.answered")
    assert answered.by == "mcp (MCP)"


@pytest.mark.parametrize(
    ("replies", "status", "words"),
    [
        (["decline"], "failed", "was denied"),
        ([{"approved": False, "reason": "too much"}], "failed", "too much"),
        (["cancel"], "pending", "waiting for a person"),
        ([{}, {"approved": "true"}, {}], "pending", "waiting for a person"),
    ],
)
async def test_only_a_plain_yes_approves(mode, replies, status, words):
    world, person = World(), Person(*replies)
    result = await call(world.runtime(), mode, person, "gated")
    assert (result.is_error, run_of(result)["status"], world.calls) == (True, status, [])
    assert (words in text_of(result), person.replies) == (True, [])


async def test_several_waits_and_remembering(mode):
    world, person = World(), Person(YES, YES, {**YES, "remember": True})
    steps = """
        - {id: together, for_each: [1, 2], concurrency: 2, call: gated}
        - {id: in_turn, for_each: [3, 4], call: gated}
        """
    assert not (await call(runtime := world.runtime(steps), mode, person)).is_error
    assert (len(world.calls), len(person.forms), len(await runtime.runs())) == (4, 3, 1)


@pytest.mark.parametrize(
    ("type", "field", "given", "output"),
    [
        ("string", "string", {"answer": "12"}, "12"),
        ({"enum": ["a", "b"]}, "string", {"answer": "b"}, "b"),
        ([{"enum": ["a", "b"]}], "array", {"answer": ["b"]}, '["b"]'),
        ({"fields": {"age": "integer"}}, "integer", {"age": 3}, '{"age": 3}'),
        (["integer"], "string", {"answer": "[1, 2]"}, "[1, 2]"),
    ],
)
async def test_a_question_is_a_form_and_is_asked_again_if_need_be(mode, type, field, given, output):
    runtime = runtime_with(
        WorkflowSpec(id="main", steps=[AskStep(id="q", ask="Well?", answer=type)])
    )
    person = Person({}, given)
    assert text_of(await call(runtime, mode, person)) == output
    first, second = person.forms
    assert [it["type"] for it in first.requested_schema["properties"].values()] == [field]
    assert (first.message, second.message.startswith("That answer was not")) == ("Well?", True)


async def test_a_call_in_doubt(mode):
    steps = "[{id: a, call: hold_once, timeout_s: 0.1, retry: {attempts: 2, delay_s: 0}}]"
    person = Person({"answer": "done", "output": '{"n": 1}'})
    result = await call(World().runtime(steps, grace_s=0), mode, person)
    assert result.structured_content == {"n": 1}


async def test_without_forms_the_run_parks(mode):
    world = World()
    result = await call(runtime := world.runtime(), mode, None, "gated")
    (wait,) = await runtime.waits()
    assert (result.is_error, world.calls) == (True, [])
    assert run_of(result)["waits"] == [wait.to_dict()]
    assert f"Run {wait.run_id} is waiting" in text_of(result)
    assert f"approval {wait.id}" in text_of(result)


async def test_a_long_timer_parks():
    result = await call(runtime_with("[{id: nap, sleep: 3600}]"), "auto", Person())
    assert "waiting for a timer" in text_of(result)


async def test_a_client_that_fails_to_ask_leaves_the_run_parked():
    async def broken(context, form):
        return types.ErrorData(code=types.INTERNAL_ERROR, message="no screen")

    assert run_of(await call(World().runtime(), "legacy", broken, "gated"))["status"] == "pending"


async def test_an_answer_from_elsewhere_comes_first(mode, tmp_path):
    world = World()
    here, elsewhere = world.runtime(state_dir=tmp_path), world.runtime(state_dir=tmp_path)

    async def slow(context, form):
        (wait,) = await elsewhere.waits()
        await (await elsewhere.answer(wait.run_id, wait.id, False)).result()
        if mode == "legacy":
            await anyio.sleep_forever()  # until the form is withdrawn
        return types.ElicitResult(action="accept", content=YES)

    result = await call(here, mode, slow, "gated")
    assert (run_of(result)["error_code"], world.calls) == ("APPROVAL_DENIED", [])


async def test_a_form_is_withdrawn_when_its_question_expires():
    async def away(context, form):
        await anyio.sleep_forever()

    result = await call(runtime_with("[{id: q, ask: Well?, expires_s: 0.1}]"), "legacy", away)
    assert run_of(result)["error_code"] == "TIMEOUT"


async def test_a_reply_counts_only_for_the_call_that_was_asked():
    world = World()
    async with connected(world.runtime(), "auto", elicitation_callback=Person()) as client:

        async def send(input, **more):
            return await client.session.call_tool("gated", input, allow_input_required=True, **more)

        asked = await send({"value": 1})
        replies = dict.fromkeys(
            asked.input_requests, types.ElicitResult(action="accept", content=YES)
        )
        fresh = await send({"value": 1}, input_responses=replies)
        assert isinstance(fresh, types.InputRequiredResult)
        for input, state in ({"value": 2}, asked.request_state), ({"value": 1}, '{"run_id": "r"}'):
            with pytest.raises(MCPError, match="Invalid or expired"):
                await send(input, input_responses=replies, request_state=state)
        assert world.calls == []
        for _ in range(2):
            done = await send(
                {"value": 1}, input_responses=replies, request_state=asked.request_state
            )
            assert (text_of(done), world.calls) == ("1", [1])
