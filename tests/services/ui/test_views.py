"""The call tree and the transcript, which every other view of a run reads."""

from capability_runtime import AgentSpec
from capability_runtime.models import ModelError
from capability_runtime.views.transcripts import Transcripts
from tests.helpers import Model, World, answer
from tests.model_server import call, calls


async def test_a_tool_that_asks_a_question_keeps_its_capability():
    agent = AgentSpec(id="a", tools=["builtin.ask_user"])
    model = Model(call("ask_user", question="Which?"), "Done.")
    runtime = World().runtime(agent, backend=model)
    parked = await runtime.run("a", "Go")
    for result in (parked, await answer(runtime, parked, "This one")):
        assert result.node_report.find("a/turn[0]/ask_user[0]").capability == "builtin.ask_user"


async def test_a_transcript_has_the_result_that_a_repeated_turn_reuses(tmp_path):
    world, agent = World(), AgentSpec(id="a", tools=["act"])
    model = Model(call("act", value="x"), ModelError("it is down"))
    failed = await world.runtime(agent, backend=model, state_dir=tmp_path).run("a", "Go")
    model = Model(calls(("act", {"value": "x"}), ("act", {"value": "y"})), "Done.")
    edited = agent.model_copy(update={"instructions": "Do both."})
    runtime = world.runtime(edited, backend=model, state_dir=tmp_path)
    await runtime.resume(failed.run_id, latest=True)
    transcripts = Transcripts()
    for event in await runtime.events(failed.run_id):
        transcripts.apply(event)
    messages = transcripts.by_path["a"].messages
    assert [message["role"] for message in messages] == [
        "user",
        "assistant",
        "tool",
        "tool",
        "assistant",
    ]
    assert sorted(message["content"] for message in messages[2:4]) == world.calls == ["x", "y"]
