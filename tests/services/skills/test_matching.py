import pytest

from capability_runtime.services.skills import Skill, SkillsConfig, files, markdown, open_skills
from tests.services.skills.support import Cast, agent, offered, write_skill

SKILLS = {
    "en": ("Refunds duplicate charges.", "I was charged twice"),
    "fr": ("Créer un résumé de réunion", "un resume de la reunion"),
    "de": ("Eine Straße finden", "STRASSE"),
    "ru": ("Отмена заказа клиента", "отмените мой заказ"),
    "zh": ("处理重复扣款并退款", "我想申请退款"),
    "ja": ("パスワードを再設定する", "ﾊﾟｽﾜｰﾄﾞがわかりません"),
    "ko": ("배송 상태를 조회합니다", "배송이 늦어요"),
    "th": ("จองตั๋วเครื่องบิน", "ฉันอยากจองตั๋ว"),
    "hi": ("बिजली का बिल भरना", "मेरा बिजली कनेक्शन"),
    "ar": ("إلغاء الاشتراك الشهري", "اِشْتِراك"),
}


def names(skills):
    return [skill.name for skill in skills]


@pytest.mark.parametrize("language", SKILLS)
async def test_a_prompt_finds_its_skill_and_no_other_in_any_script(language):
    skills = open_skills(
        None, None, [Skill(f"in{name}", text) for name, (text, _) in SKILLS.items()]
    )
    assert names(await skills.match(SKILLS[language][1])) == [f"in{language}"]


async def test_rare_words_and_short_texts_rank_first_and_only_three_are_offered():
    given = [Skill(name, "Report figures.") for name in ("c", "b", "a")]
    given += [Skill("long", "Report tax figures quarterly, yearly or monthly, whatever is asked.")]
    given += [Skill("short", "Report tax."), Skill("draft", "Tax.", status="draft")]
    skills = open_skills(None, None, given)
    assert names(await skills.match("the tax report")) == ["short", "long", "a"]
    assert "draft" in names(await skills.search("the tax report"))
    assert await skills.match("what is the") == await skills.match("") == []


async def test_a_learned_skill_cannot_stand_in_for_a_written_one():
    skills = open_skills(None, None, [Skill("mail", "Sorts the mail.")])
    await skills.add(Skill("mail", "Mail, mail and mail.", source="learned"), owner="ann")
    assert [skill.source for skill in await skills.match("mail", owner="ann")] == ["authored"]


@pytest.fixture
def reads(monkeypatch):
    """The files that are read, in folders that count as large from 20 skills on."""
    paths, read = [], markdown.read
    monkeypatch.setattr(
        markdown, "read", lambda file, owner: paths.append(file) or read(file, owner)
    )
    monkeypatch.setattr(files, "MANY", 20)
    monkeypatch.setattr(files, "SWEEP_S", 600)
    return paths


@pytest.mark.parametrize("place", ["state/skills", "team"])
async def test_no_run_and_no_later_process_reads_the_files_again(tmp_path, reads, place):
    for n in range(30):
        write_skill(tmp_path / place, f"s{n}", f"Handles case{n}.")
    config = {"skills_config": SkillsConfig(folders=[tmp_path / place])}
    for _ in range(2):
        cast = Cast()
        runtime = cast.runtime(agent(skills="auto"), state_dir=tmp_path / "state", **config)
        for n in (7, 8):
            await runtime.run("clerk", f"case{n}")
            assert (offered(cast.asked["acts"][-1]), cast.results()) == (
                [f"s{n}"],
                ["Read it first."],
            )
    assert len(reads) == 30


async def test_changes_are_noticed_in_a_large_folder(tmp_path, reads, monkeypatch):
    for n in range(30):
        write_skill(tmp_path / "skills", f"s{n}")
    here, there = open_skills(tmp_path), open_skills(tmp_path)
    assert await here.match("parcels") == []
    await there.edit("s1", description="Weighs parcels.")
    assert names(await here.match("parcels")) == ["s1"]
    write_skill(tmp_path / "skills", "s2", "Wraps gifts.")
    assert names(await open_skills(tmp_path).match("gifts")) == ["s2"]
    monkeypatch.setattr(files, "SWEEP_S", 0)
    assert names(await here.match("gifts")) == ["s2"]
    for damage in ("[1, [[", '[1, [["a", [], {"name": 3}]]]', "null"):
        next(tmp_path.glob("skills/.cache/*")).write_text(damage)
        assert len(await open_skills(tmp_path).list()) == 30
