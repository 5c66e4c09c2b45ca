import asyncio
import stat
import sys

import pytest

from capability_runtime import ConfigError, ConflictError, NotFoundError, StoreError
from capability_runtime.services.skills import (
    FileSkillStore,
    MemorySkillStore,
    Skill,
    SkillsConfig,
    SkillStats,
    open_skills,
)
from capability_runtime.testing.skill_contract import SkillStoreContract
from tests.services.skills.support import write_skill

MAIL = Skill("mail", "Sorts the mail.", "Read it first.")


class TestMemory(SkillStoreContract):
    @pytest.fixture
    def store(self):
        return MemorySkillStore()


class TestFiles(SkillStoreContract):
    @pytest.fixture
    def store(self, tmp_path):
        return FileSkillStore(tmp_path / "skills")

    @pytest.fixture
    def other(self, store):
        return FileSkillStore(store.root)


async def test_reading_makes_no_file(tmp_path):
    skills = open_skills(tmp_path / "state")
    assert await skills.list() == await skills.search("mail", owner="ann") == []
    assert skills.catalog.known_names() == set()
    with pytest.raises(NotFoundError):
        await skills.delete("mail", owner="ann")
    assert list(tmp_path.iterdir()) == []


async def test_each_owner_has_one_private_folder_inside_the_state_folder(tmp_path):
    skills, owners = open_skills(tmp_path / "state"), ["../..", "/tmp", "A", "a", "\0", "安" * 300]
    for owner in owners:
        await skills.add(MAIL, owner=owner)
        await skills.count_use("mail", "r", "success", owner=owner)
    homes = {skill.folder.parent for skill in await skills.list()}
    assert len({str(home).casefold() for home in homes}) == len(owners)
    assert {home.parent for home in homes} == {tmp_path / "state/skills/@owners"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o600, 0o700}


async def test_an_owner_finds_only_its_own_and_cannot_change_what_is_shared(tmp_path):
    write_skill(tmp_path / "team", "style")
    skills = open_skills(tmp_path, SkillsConfig(folders=[tmp_path / "team"]), [Skill("given", "G")])
    await skills.add(MAIL, owner="ann")
    await skills.add(Skill("shared", "For all."))
    await skills.add(Skill("nobodys", "Learned in a run with no owner.", source="learned"))
    assert [skill.name for skill in await skills.list(owner="bob")] == ["given", "shared", "style"]
    assert skills.catalog.known_names() == {"given", "shared", "style", "mail", "nobodys"}
    for verb in (skills.get, skills.edit, skills.publish, skills.demote, skills.delete):
        with pytest.raises(NotFoundError) as caught:
            await verb("mail", owner="bob")
        assert "did you mean" not in str(caught.value)
    for name, why in {"shared": "all owners", "style": "team", "given": "in_memory"}.items():
        with pytest.raises(ConflictError, match=why):
            await skills.delete(name, owner="bob")
    assert (await skills.get("mail")).owner == "ann"
    await skills.add(MAIL, owner="bob")
    with pytest.raises(ConflictError, match="several owners"):
        await skills.delete("mail")


async def test_naming_the_state_folder_as_a_further_one_shares_nothing(tmp_path):
    skills = open_skills(tmp_path)
    await skills.add(Skill("nobodys", "Private.", source="learned"))
    skills.add_folder(tmp_path / "skills")
    assert await skills.list(owner="bob") == []


async def test_an_edit_keeps_the_rest_and_a_delete_takes_everything(tmp_path):
    skills = open_skills(tmp_path)
    await skills.add(MAIL)
    await skills.count_use("mail", "r1", "failed", owner="ann")
    await skills.count_use("mail", "r2", "success")
    await skills.edit("mail", description="Files the post.", tags=["post"])
    again = open_skills(tmp_path)
    assert await again.search("post") == [
        Skill("mail", "Files the post.", MAIL.body, tags=["post"])
    ]
    assert await again.stats("mail") == SkillStats(2, 1, 1, 0)
    assert await again.stats("mail", owner="ann") == SkillStats(1, 0, 1, 0)
    with pytest.raises(ConflictError, match="already"):
        await skills.add(MAIL)
    await skills.delete("mail")
    assert not (tmp_path / "skills/mail").exists()
    assert await skills.stats(await skills.add(MAIL)) == SkillStats(0, 0, 0, 0)


async def test_a_torn_record_loses_only_itself(tmp_path):
    skills = open_skills(tmp_path)
    await skills.add(MAIL)
    await skills.count_use("mail", "r1", "success")
    with next(tmp_path.rglob("*.jsonl")).open("ab") as file:
        file.write(b'\n{"kind": "use", "run_\xff')
    await skills.count_use("mail", "r2", "failed")
    assert await skills.stats("mail") == SkillStats(2, 1, 1, 0)


async def test_a_state_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "state").write_text("a file")
    with pytest.raises(StoreError, match="state/skills"):
        await open_skills(tmp_path / "state").add(MAIL)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: SkillsConfig(folders="skills"), "list of paths"),
        (lambda: SkillsConfig(auto_approve="no"), "auto_approve"),
        (lambda: SkillsConfig(timeout_s=float("nan")), "timeout_s"),
        (lambda: SkillsConfig(matches=0), "matches"),
        (lambda: SkillsConfig(min_confidence=60), "min_confidence"),
        (lambda: Skill("a", " "), "description"),
        (lambda: Skill("a", "b", tags="c"), "tags"),
        (lambda: Skill("a", "b", status="live"), "status"),
        (lambda: open_skills(None, SkillsConfig(folders=["no/such"])), "no/such"),
        (lambda: open_skills(None, None, [MAIL, Skill("mail", "Again.")]), "two skills"),
        (lambda: open_skills(None, None, [{"name": "mail"}]), "Skill objects"),
    ],
)
def test_a_bad_setting_is_named(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


async def test_importing_the_service_loads_no_slow_library():
    code = "import sys, capability_runtime.services.skills; sys.exit(any(name in sys.modules for name in ('ruamel.yaml', 'filelock')))"
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", code)
    assert await process.wait() == 0
