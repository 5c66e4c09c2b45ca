import asyncio
import shutil

import pytest

from capability_runtime import ExecutionContext, ManifestError, StoreError, function
from capability_runtime.services.skills import Skill, SkillsConfig, SkillStats
from capability_runtime.testing import replay
from tests.helpers import answer, runtime_with
from tests.model_server import call, calls
from tests.services.skills.support import TASK, Cast, agent, lookup, offered, write_skill

REFUND = Skill("refund", "Refunds a charge.", "Compare the payments.", source="learned")
CHECKED = """
- {id: done, call: clerk, input: {message: Refund me.}}
- {id: fine, ask: "Was it right?", answer: boolean}
- {id: verdict, when: "${{ not steps.fine }}", fail: It was wrong.}
"""


async def test_the_model_gets_descriptions_and_loads_the_body_itself():
    cast, granting = Cast(), {"allowed-tools": "builtin.shell"}
    given = [
        Skill("refund", "Refunds a\ncharge.", "Compare.", fields=granting),
        Skill("x", "Other."),
    ]
    result = await cast.runtime(agent(skills="auto"), in_memory_skills=given).run("clerk", TASK)
    system, task = cast.asked["acts"][0].messages
    assert system["content"] == "Help."
    assert task["content"].startswith(TASK)
    assert task["content"].endswith("load_skill:\n- refund: Refunds a charge.")
    for request in cast.asked["acts"]:
        assert [tool["function"]["name"] for tool in request.tools] == ["lookup", "load_skill"]
    assert cast.results() == ["Compare."]
    assert result.node_report.skills_used == ["refund"]


@pytest.mark.parametrize(
    "fields, input",
    [
        ({"prompt": "Refund order ${{ input.n }}."}, {"n": 3, "unused": "other"}),
        ({}, {"ticket": {"lines": ["refund me"]}, "other": 1}),
        (
            {},
            {
                "message": [
                    {"type": "text", "text": "refund"},
                    {"type": "image_url", "image_url": {"url": "data:other"}},
                ]
            },
        ),
    ],
)
async def test_the_match_is_on_the_prompts_words(fields, input):
    cast, given = Cast("Done."), [REFUND, Skill("x", "Other.")]
    await cast.runtime(agent(skills="auto", **fields), in_memory_skills=given).run("clerk", input)
    assert offered(cast.asked["acts"][0]) == ["refund"]


async def test_with_no_match_the_request_is_as_without_skills():
    cast = Cast("Done.")
    for spec in (agent(skills="auto"), agent()):
        await cast.runtime(spec, in_memory_skills=[REFUND]).run("clerk", "What time is it?")
    assert cast.asked["acts"][0] == cast.asked["acts"][1]


async def test_a_named_skill_must_exist_and_is_offered_only_to_those_who_may_have_it():
    cast = Cast("Done.")
    runtime = cast.runtime(agent(skills=["refund", "mail"]), in_memory_skills=[Skill("mail", "M")])
    with pytest.raises(ManifestError, match="refund"):
        await runtime.run("clerk", "Hello.")
    await runtime.skills.add(REFUND, owner="ann")
    for owner in ("ann", "bob", None):
        await runtime.run("clerk", "Hello.", owner=owner)
    await runtime.skills.demote("refund")
    await runtime.run("clerk", "Hello.", owner="ann")
    assert list(map(offered, cast.asked["acts"])) == [["refund", "mail"], *[["mail"]] * 3]


async def test_only_the_files_in_an_offered_skills_folder_can_be_read(tmp_path):
    folder = write_skill(tmp_path / "team", "mail").parent
    write_skill(tmp_path / "team", "other", body="Private.")
    (folder / "notes").mkdir()
    (folder / "notes/zip.txt").write_text("10115 is Berlin")
    (folder / "logo.png").write_bytes(b"\x89PNG")
    (folder / ".env").write_text("Private.")
    (folder / "link").symlink_to("../other/SKILL.md")
    (folder / "loop").symlink_to("loop")
    outside = ["../other/SKILL.md", str(folder.parent / "other/SKILL.md"), "link", "loop", ".env"]
    files = ["", "notes/zip.txt", "logo.png", *outside, "notes", "\0", "x" * 9000]
    loads = [("load_skill", {"name": "mail", "file": file}) for file in files]
    cast = Cast([calls(*loads, ("load_skill", {"name": "other"})), "Done."])
    config = SkillsConfig(folders=[tmp_path / "team"])
    await cast.runtime(agent(skills=["mail"]), skills_config=config).run("clerk", "Go.")
    body, note, logo, *refused, other = cast.results()
    assert body.startswith("Read it first.") and body.endswith(":\n- logo.png\n- notes/zip.txt")
    assert note == "10115 is Berlin"
    assert "cannot be shown as text" in logo
    assert all("has no file" in result for result in refused)
    assert "choose from: mail" in other


async def test_a_resumed_run_keeps_its_choice_and_counts_once(tmp_path):
    gated = function(lambda: "ok", id="gated", approval=True)
    load = call("load_skill", name="refund")
    cast = Cast([load, call("gated"), load, "Done."])
    specs = (gated, agent(skills="auto", tools=["gated"]))
    first = cast.runtime(*specs, state_dir=tmp_path)
    await first.skills.add(REFUND)
    parked = await first.run("clerk", TASK)
    assert (await first.skills.stats("refund")).uses == 0
    await first.skills.add(Skill("better", "Refund what was charged twice."))
    await first.skills.edit("refund", description="Changed.")
    result = await answer(cast.runtime(*specs, state_dir=tmp_path), parked, True)
    assert result.output == "Done."
    assert cast.asked["acts"][-1].messages[1] == cast.asked["acts"][0].messages[1]
    assert await first.skills.stats("refund") == SkillStats(1, 1, 0, 0)
    assert (await first.skills.stats("better")).uses == 0


async def test_a_run_counts_with_its_latest_outcome():
    cast = Cast([call("load_skill", name="refund"), ValueError("down"), "Done."])
    runtime = cast.runtime(agent(skills="auto"), in_memory_skills=[REFUND])
    failed = await runtime.run("clerk", TASK)
    assert await runtime.skills.stats("refund") == SkillStats(1, 0, 1, 0)
    await runtime.resume(failed.run_id)
    assert await runtime.skills.stats("refund") == SkillStats(1, 1, 0, 0)


async def test_a_cancelled_run_is_a_use_and_no_failure():
    runtime = Cast().runtime(agent(skills="auto"), CHECKED, in_memory_skills=[REFUND])
    async with runtime:
        await runtime.cancel((await runtime.run("main")).run_id)
    assert await runtime.skills.stats("refund") == SkillStats(1, 0, 0, 0)


@pytest.mark.parametrize("source, status", [("learned", "draft"), ("authored", "published")])
async def test_a_learned_skill_whose_runs_keep_failing_is_demoted(source, status):
    runtime = Cast().runtime(agent(skills="auto"), CHECKED)
    await runtime.skills.add(Skill("refund", "Refunds.", source=source), owner="ann")

    async def after(*verdicts):
        for verdict in verdicts:
            await answer(runtime, await runtime.run("main", owner="ann"), verdict)
        return (await runtime.skills.get("refund")).status

    assert await after(False, False, True, False, False) == "published"
    assert await after(False) == status
    await runtime.skills.publish("refund")
    assert await after(False, False) == "published"
    assert await runtime.skills.stats("refund") == SkillStats(8, 1, 7, 0)


async def test_a_skill_that_is_withdrawn_in_mid_run_is_not_loaded():
    async def acts(request):
        if len(request.messages) > 2:
            return "Done."
        await runtime.skills.demote("refund")
        return call("load_skill", name="refund")

    cast = Cast(acts)
    runtime = cast.runtime(agent(skills="auto"))
    await runtime.skills.add(REFUND)
    assert (await runtime.run("clerk", TASK)).node_report.skills_used == []
    assert "withdrawn" in cast.results()[0]


async def test_a_store_that_fails_does_not_fail_the_run(monkeypatch):
    async def listing(owner):
        raise StoreError("down")

    runtime = Cast().runtime(agent(skills="auto", learn=True))
    monkeypatch.setattr(runtime.skills.store, "listing", listing)
    assert (await runtime.run("clerk", TASK)).output == "Done."


async def test_a_replay_needs_the_skills_that_were_recorded_and_changes_none(tmp_path):
    spec, state = agent(skills="auto", learn="publish"), {"state_dir": tmp_path}
    live = Cast().runtime(spec, **state)
    for name in ("learns", "uses"):
        await live.export((await live.run("clerk", TASK)).run_id, tmp_path / name)
    [skill], runs = await live.skills.list(), len(await live.runs())
    before = await live.skills.stats(skill)
    await live.skills.add(Skill("later", "Refund what was charged twice."))
    for name in ("learns", "uses"):
        result = await runtime_with(lookup, spec, replay=tmp_path / name, **state).run(
            "clerk", TASK
        )
        assert result.output == "Done."
    await runtime_with(lookup, spec, mode="mock", **state).run("clerk", TASK)
    assert (await live.skills.stats(skill), len(await live.runs())) == (before, runs + 3)
    result = await runtime_with(lookup, spec, replay=tmp_path / "uses").run("clerk", TASK)
    assert result.error_code == "DIVERGED"
    copied = SkillsConfig(folders=[shutil.copytree(skill.folder, tmp_path / "copy")])
    elsewhere = runtime_with(lookup, spec, replay=tmp_path / "uses", skills_config=copied)
    assert (await elsewhere.run("clerk", TASK)).output == "Done."


async def test_an_agent_that_only_code_calls_is_watched_too():
    async def outer(context: ExecutionContext):
        return await context.call("clerk", TASK)

    runtime = Cast().runtime(outer, agent(skills="auto", learn=True), in_memory_skills=[REFUND])
    await runtime.run("outer")
    assert (await runtime.skills.stats("refund")).uses == 1
    assert len(await runtime.skills.list()) == 2


async def test_updating_a_recording_keeps_its_learned_skill_and_drops_a_deleted_one(tmp_path):
    given = [Skill("gone", "For a refund.")]
    live = Cast().runtime(agent(skills="auto"), in_memory_skills=given)
    await live.skills.add(Skill("twice", "Refund what was charged twice.", source="learned"))
    await live.export((await live.run("clerk", TASK)).run_id, path := tmp_path / "run.jsonl")
    for instructions in ("Be brief.", "Be kind."):
        cast, spec = Cast(), agent(skills="auto", instructions=instructions)
        await asyncio.to_thread(replay, path, lookup, spec, update=True, backend=cast)
        assert offered(cast.asked["acts"][0]) == ["twice"]
        assert cast.results() == ["Refund what was charged twice."]
        assert instructions in path.read_text()
