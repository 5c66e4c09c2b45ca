import pytest

from capability_runtime import NotFoundError
from capability_runtime.services.skills import Skill
from tests.services.skills.support import Cast


async def test_an_explicit_none_means_no_owner():
    skills = Cast().runtime().skills
    await skills.add(Skill("hers", "Sorts the mail."), owner="ann")
    await skills.add(Skill("shared", "Waters the plants.", owner="bob"), owner=None)
    await skills.count_use("shared", "her-run", "success", owner="ann")
    for use in ["get", "records", "stats", "edit", "publish", "demote", "delete", "audit"]:
        with pytest.raises(NotFoundError, match=r"no skill 'hers'; known: shared$"):
            await getattr(skills, use)("hers", owner=None)
    assert [(skill.name, skill.owner) for skill in await skills.list(owner=None)] == [
        ("shared", None)
    ]
    assert await skills.search("mail", owner=None) == await skills.match("mail", owner=None) == []
    assert await skills.records("shared", owner=None) == []
    assert (len(await skills.list()), len(await skills.records("shared"))) == (2, 1)
