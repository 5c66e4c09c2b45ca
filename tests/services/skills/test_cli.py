import asyncio
import json

import pytest

from capability_runtime.services.skills import Skill, open_skills
from tests.services.skills.support import write_skill


@pytest.fixture(autouse=True)
def stocked(tmp_path):
    async def fill():
        skills = open_skills(tmp_path / ".caprt")
        odd = Skill("退款", "处理退款 [red]\x1b[2J", "Step\x1b]0;title\x07 one.", source="learned")
        await skills.add(odd, owner="ann")
        await skills.count_use("退款", "run-1", "failed", owner="ann")
        await skills.add(Skill("mail", "Sorts the mail.", status="draft"))

    asyncio.run(fill())


def names(ran):
    return [skill["name"] for skill in json.loads(ran.out)]


def test_list_and_search_find_what_the_owner_may_see(caprt, tmp_path):
    assert caprt("skills", "list").out.splitlines() == [
        "SKILL  STATUS     SOURCE    USES  FAILED  OWNER  DESCRIPTION",
        "mail   draft      authored  0     0              Sorts the mail.",
        "退款   published  learned   1     1       ann    处理退款 [red]\\u001b[2J",
    ]
    assert names(caprt("skills", "list", "--status", "published", "--json")) == ["退款"]
    assert names(caprt("--owner", "bob", "skills", "list", "--json")) == ["mail"]
    assert names(caprt("skills", "search", "申请", "退款", "--json")) == ["退款"]
    assert "No such skills" in caprt("skills", "search", "退款", "--owner", "bob").err
    write_skill(tmp_path / "team", "style")
    (tmp_path / "m.yaml").write_text("skill_folders: [team]\nagents: {a: {skills: [style]}}")
    assert "style" in names(caprt("skills", "list", "--manifest", "m.yaml", "--json"))


def test_show_gives_the_body_and_the_runs_as_text(caprt):
    shown = caprt("skills", "show", "退款").out
    assert "Step\\u001b]0;title\\u0007 one." in shown and "\x1b" not in shown
    assert "1 (0 succeeded, 1 failed)" in shown and "use   failed   run-1" in shown
    assert json.loads(caprt("skills", "show", "退款", "--json").out)["stats"]["failures"] == 1
    assert "did you mean 'mail'?" in caprt("skills", "show", "mial", status=2).err


def test_publish_demote_and_delete(caprt):
    assert json.loads(caprt("skills", "publish", "mail", "--json").out)["status"] == "published"
    assert "is a draft" in caprt("skills", "demote", "退款").err
    assert names(caprt("skills", "list", "--status", "draft", "--json")) == ["退款"]
    for name in ("退款", "..", "@owners", ""):
        assert "no skill" in caprt("skills", "delete", name, "--owner", "bob", status=2).err
    caprt("skills", "delete", "退款", "--owner", "ann")
    assert names(caprt("skills", "list", "--json")) == ["mail"]


def test_a_malformed_skill_is_a_warning_that_names_its_file(caprt, tmp_path):
    file = write_skill(tmp_path / ".caprt/skills", "broken", description="")
    ran = caprt("skills", "list", "--json")
    assert names(ran) == ["mail", "退款"]
    assert f"warning: skipped {file}:3" in ran.err


def test_audit_gives_verdicts_and_demotes(caprt, model):
    assert "CAPRT_MODEL" in caprt("skills", "audit", status=2).err
    model(["Hm.", *['{"verdict": "demote", "reason": "Too vague."}'] * 2])
    assert "unclear" in caprt("skills", "audit", status=1).out
    assert "Demoted 0 skills" in caprt("skills", "audit", "--dry-run").err
    ran = caprt("skills", "audit", "退款")
    assert "退款   ann    demote   Too vague." in ran.out and "Demoted 1 skill." in ran.err
    assert "audit: Too vague." in caprt("skills", "show", "退款").out
