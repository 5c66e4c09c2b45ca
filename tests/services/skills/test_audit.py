import pytest

from capability_runtime import ConfigError
from capability_runtime.services.skills import Skill, open_skills
from tests.helpers import runtime_with
from tests.services.skills.support import NAME, TASK, Cast, agent

DEMOTE = {"reason": "It refunds the wrong payment.", "verdict": "Demote"}
FAILING = "[{id: done, call: clerk, input: {message: Refund me.}}, {id: bad, fail: Wrong payment.}]"


async def test_a_skill_is_judged_against_its_owners_runs_and_only_on_request():
    cast = Cast(audits=DEMOTE)
    runtime = cast.runtime(agent(skills="auto", learn="publish"), FAILING)
    await runtime.skills.add(Skill("written", "By a person."))
    for owner in ("ann", "bob"):
        await runtime.run("clerk", f"{TASK} From {owner}.", owner=owner)
    assert cast.asked["audits"] == []
    [verdict] = await runtime.skills.audit(owner="ann", demote=False)
    assert (verdict.verdict, verdict.demoted) == ("demote", False)
    assert "From ann." in cast.asked["audits"][0].messages[1]["content"]

    await runtime.run("main", owner="ann")
    [verdict] = await runtime.skills.audit(owner="ann", model="judge")
    request = cast.asked["audits"][1]
    for part in ("Compare its payments.", "calls load_skill", "failed. main/bad: Wrong payment."):
        assert part in request.messages[1]["content"]
    assert (request.model, verdict.name, verdict.demoted) == ("judge", NAME, True)
    assert [skill.owner for skill in await runtime.skills.list(status="draft")] == ["ann"]
    assert (await runtime.skills.records(NAME, owner="ann"))[-1].reason.endswith(DEMOTE["reason"])
    assert (await runtime.result(verdict.run_id, owner="ann")).usage.model_calls == 1


@pytest.mark.parametrize(
    "source, reply, verdict",
    [
        ("learned", 'Sure! ```{"verdict": "keep"}```', "keep"),
        ("learned", "I would not demote it.", "unclear"),
        ("learned", ValueError("down"), "unclear"),
        ("authored", DEMOTE, "demote"),
    ],
)
async def test_only_a_clear_verdict_on_a_learned_skill_demotes(source, reply, verdict):
    runtime = Cast(audits=reply).runtime()
    await runtime.skills.add(Skill("mail", "Sorts.", source=source, metadata={"run": "gone"}))
    assert [audit.verdict for audit in await runtime.skills.audit("mail")] == [verdict]
    assert (await runtime.skills.get("mail")).status == "published"


@pytest.mark.parametrize(
    "skills, message",
    [
        (lambda: open_skills(None), "needs a Runtime"),
        (lambda: runtime_with().skills, "CAPRT_MODEL"),
        (lambda: runtime_with(mode="mock").skills, "mock mode"),
    ],
)
async def test_an_audit_with_no_model_says_so(skills, message):
    await (skills := skills()).add(Skill("mail", "Sorts.", source="learned"))
    with pytest.raises(ConfigError, match=message):
        await skills.audit()
