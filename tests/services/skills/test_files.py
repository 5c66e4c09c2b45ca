"""`SKILL.md` as others write it, and as we do."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import structlog
from hypothesis import given, settings
from hypothesis import strategies as st
from skills_ref import read_properties, validate

from capability_runtime import ConfigError, ConflictError
from capability_runtime.services.skills import Skill, SkillsConfig, markdown, open_skills
from tests.services.skills.support import PROPOSAL, TASK, Cast, agent, write_skill

PLAIN = "---\nname: mail\ndescription: Sorts the mail.\n---\n\nRead it.\n\n---\nThen file it.\n"
TITLES = [
    *("处理重复扣款", "Вернуть двойной платёж", "استرداد دفعة مكررة", "दोहरे शुल्क की वापसी"),
    *("คืนเงินที่เรียกเก็บซ้ำ", "İSTANBUL ǅ ﬁle ①", "🎉🎉", "../../etc/passwd", "CON", "𠀀" * 100),
    'a --- b: "c" # {d} \\ \x85\x7f',
]


async def load(tmp_path, content, name="mail"):
    (tmp_path / name).mkdir()
    raw = content if isinstance(content, bytes) else content.encode()
    (tmp_path / name / "SKILL.md").write_bytes(raw)
    skills = open_skills(None, SkillsConfig(folders=[tmp_path]))
    return await skills.list(), await skills.problems()


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace("\n", "\r\n"),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        "\n\n" + PLAIN.replace("---\n", "---  \n", 2),
        PLAIN.replace("name: mail\n", ""),
        PLAIN.replace("Sorts the mail.", ">-\n  Sorts\n  the mail."),
        PLAIN.replace("Sorts the mail.", "'Sorts the mail.' # why\nmetadata:"),
    ],
)
async def test_a_file_loads_however_it_was_saved(tmp_path, content):
    expected = Skill("mail", "Sorts the mail.", "Read it.\n\n---\nThen file it.")
    assert await load(tmp_path, content) == ([expected], [])


async def test_what_other_programs_add_is_kept_and_means_nothing_here(tmp_path):
    header = """---
name: PDF Tools
description: Use when: a "PDF" needs filling in
version: 2
allowed-tools: [Bash, Read]
metadata: {version: 1.10, status: beta, owner: docs-team, source: github, tags: [pdf, forms], deep: {a: 1}}
---
"""
    [skill], problems = await load(tmp_path, header)
    assert (skill.name, skill.description) == ("PDF Tools", 'Use when: a "PDF" needs filling in')
    assert (skill.status, skill.source, skill.owner, problems) == (
        "published",
        "authored",
        None,
        [],
    )
    assert (skill.tags, skill.metadata["version"]) == (("pdf", "forms"), "1.10")
    assert skill.metadata["status"] == "beta"
    assert skill.fields == {"version": 2, "allowed-tools": ["Bash", "Read"]}


@pytest.mark.parametrize(
    "content, line, message",
    [
        ("", 1, "begin it with a YAML header"),
        ("---\nname: bad\ndescription: x\n", 1, "close its header"),
        ("---\n- a\n---\n", 1, "must have `name:`"),
        ("---\nname: bad\n---\n", 2, "needs a `description:`"),
        ("---\nname: bad\ndescription: [a]\n---\n", 3, "must be text"),
        ("---\nname: bad\ndescription: 'x\n---\n", 4, "not valid YAML"),
        ("---\ndescription: a\ndescription: b\n---\n", 3, "duplicate key"),
        ("---\ndescription: a\nmetadata:\n  caprt-format: 2\n---\n", 4, "upgrade"),
        ("---\ndescription: a\nb: " + "[" * 500 + "\n---\n", 3, "nested"),
        (b"---\ndescription: caf\xe9\n---\n", 2, "UTF-8"),
        pytest.param(b"-" * 2**21, None, "larger than", id="large"),
    ],
)
async def test_a_malformed_skill_is_skipped_and_named(tmp_path, content, line, message):
    write_skill(tmp_path, "good")
    with structlog.testing.capture_logs() as logs:
        found, [problem] = await load(tmp_path, content, "bad")
    structlog.reset_defaults()
    assert [skill.name for skill in found] == ["good"]
    assert (problem.file, problem.line) == (str(tmp_path / "bad/SKILL.md"), line)
    assert message in problem.message
    assert [(log["log_level"], log["file"]) for log in logs] == [("warning", problem.file)]


async def test_skills_are_found_in_groups_and_alone_but_not_inside_one_another(tmp_path):
    write_skill(tmp_path / "all/office", "mail")
    write_skill(tmp_path / "all/office/mail/examples", "inner")
    write_skill(tmp_path / "all/.git", "hidden")
    write_skill(tmp_path / "all/post", "mail")
    write_skill(tmp_path, "alone").rename(tmp_path / "alone/skill.md")
    (tmp_path / "all/pipe").mkdir()
    os.mkfifo(tmp_path / "all/pipe/SKILL.md")
    skills = open_skills(None, SkillsConfig(folders=[tmp_path / "all", tmp_path / "alone"]))
    assert skills.catalog.known_names() == {"mail", "alone"}
    assert [Path(problem.file).parts[-3:-1] for problem in await skills.problems()] == [
        ("all", "pipe"),
        ("post", "mail"),
    ]


async def test_a_stray_file_in_the_state_folder_hides_no_skill(tmp_path):
    write_skill(tmp_path, "skills")
    write_skill(tmp_path / "skills", "mail")
    skills = open_skills(tmp_path)
    assert skills.catalog.known_names() == {"mail"}
    assert "folder of its own" in str(*await skills.problems())


async def test_rewriting_a_file_by_hand_keeps_its_keys_or_refuses(tmp_path):
    header = "# By the mail room.\nlicense: MIT\nallowed-tools: [Read]\nmetadata: {owner: post}\n"
    mail = write_skill(tmp_path / "skills", "mail", header=header)
    odd = write_skill(tmp_path / "skills", "odd", header="model: fast\n")
    moved = write_skill(tmp_path / "skills", "moved").parent.rename(tmp_path / "skills/elsewhere")
    skills, before = open_skills(tmp_path), odd.read_text()
    await skills.publish("mail")
    await skills.demote("mail")
    written = read_properties(mail.parent)
    assert (validate(mail.parent), written.license, written.allowed_tools) == ([], "MIT", ["Read"])
    assert written.metadata.items() >= {"owner": "post", "status": "draft"}.items()
    assert "# By the mail room." in mail.read_text()
    with pytest.raises(ConfigError, match="no place for its model; edit it in"):
        await skills.demote("odd")
    with pytest.raises(ConflictError, match=f"rename {moved}"):
        await skills.demote("moved")
    assert odd.read_text() == before


async def test_skills_learned_in_any_script_pass_the_validator(tmp_path):
    titled = [{"title": title, "tags": [title[:9]], "confidence": 1} for title in TITLES]
    cast = Cast(extracts=[*titled, PROPOSAL])
    config = SkillsConfig(min_similarity=1)
    runtime = cast.runtime(agent(learn=True), state_dir=tmp_path, skills_config=config)
    for _ in range(len(TITLES) + 1):
        await runtime.run("clerk", TASK, owner="安: ---")
    learned = await open_skills(tmp_path).list()
    assert {skill.title for skill in learned} == {" ".join(title.split()) for title in TITLES} | {
        PROPOSAL["title"]
    }
    assert len({skill.folder.parent for skill in learned}) == 1
    for skill in learned:
        assert validate(skill.folder) == []
        assert read_properties(skill.folder).metadata["title"] == skill.title
    folder = next(skill.folder for skill in learned if skill.title == TITLES[0])
    program = Path(sys.executable).with_name("agentskills")
    assert subprocess.run([program, "validate", folder], capture_output=True).returncode == 0


_TEXT = st.lists(st.text() | st.sampled_from(["---", "\n", ": ", " #", "\u2028", "\\"])).map(
    "".join
)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(title=_TEXT, text=_TEXT, key=st.text(max_size=20).map("{}.".format))
def test_any_text_is_written_validly_and_read_back_unchanged(tmp_path_factory, title, text, key):
    name = markdown.free_name(title, ())
    skill = Skill(name, f"{text[:900]}.", text, title, metadata={key: text})
    skill, folder = markdown.storable(skill), tmp_path_factory.mktemp("s") / name
    folder.mkdir()
    (folder / "SKILL.md").write_bytes(markdown.render(skill).encode())
    assert validate(folder) == []
    assert markdown.read(folder / "SKILL.md") == skill
    assert read_properties(folder).metadata[key] == text
