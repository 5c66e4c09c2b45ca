"""Every kind of file that people save gives the same result, however their editor saved it."""

import codecs
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from capability_runtime import Runtime, RuntimeConfig, SkillsConfig
from capability_runtime.testing import collect
from tests.services.sessions.support import Place, said, user, words

TRIAGE = Path(__file__).parents[3] / "examples" / "triage"
TEXT = "Zoë 会話 😀"

SAVED_AS = {
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16 BE": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-le"),
}
FILES = {
    "main.yaml": "---\ninclude: my parts/é.yaml\n",
    "my parts/é.yaml": f"""---
workflows:
  greet:
    input_schema: {{name: string}}
    steps:
      - &step {{id: a, value: 1}}
      - <<: *step
        id: b
        value: |
          {TEXT}
          ${{{{ input.name }}}}
""",
    "in put.yaml": f"---\nname: {TEXT}\n",
    "in put.json": f'{{\n\t"name": "{TEXT}"\n}}\n',
    "main.test.yaml": f"""manifest: main.yaml
cases:
  - name: {TEXT}
    run: greet
    input: {{name: é}}
    expect: {{output: "{TEXT}\\né\\n"}}
""",
    "skills/cafe/SKILL.md": f"---\nname: cafe\ndescription: {TEXT}\n---\n\nOne.\nTwo.\n",
}


@pytest.fixture(params=SAVED_AS)
def save(request):
    return SAVED_AS[request.param]


def project(tmp_path, save):
    for name, text in FILES.items():
        (file := tmp_path / "Mes données" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(save(text))
    return tmp_path / "Mes données"


async def test_manifests_includes_and_inputs(tmp_path, save):
    folder, runtime = project(tmp_path, save), Runtime()
    runtime.load(folder / "main.yaml")
    for file in (folder / "in put.yaml", folder / "in put.json"):
        for source in (file, file.read_bytes()):
            result = await runtime.run("greet", runtime.read_input("greet", source, []))
            assert result.output == f"{TEXT}\n{TEXT}\n"


def test_cases(tmp_path, save):
    (case,) = collect(project(tmp_path, save))
    assert (case.name, str(case.run())) == (TEXT, "")


async def test_skills(tmp_path, save):
    config = SkillsConfig(folders=[project(tmp_path, save) / "skills"])
    skill = await Runtime(RuntimeConfig(skills_config=config)).skills.get("cafe")
    assert (skill.description, skill.body) == (TEXT, "One.\nTwo.")


def test_an_examples_recording_and_data(tmp_path, save):
    for file in TRIAGE.glob("*.*"):
        is_data = file.suffix in (".yaml", ".json", ".jsonl")
        (tmp_path / file.name).write_bytes(
            save(file.read_text("utf-8"))
        ) if is_data else shutil.copy(file, tmp_path)
    assert str(collect(tmp_path / "large_refund.recording.jsonl")[0].run()) == ""
    runtime = Runtime()
    runtime.load(tmp_path / "triage.yaml")
    tickets = runtime.read_input("triage", tmp_path / "tickets.json", [])["tickets"]
    assert [item["text"] for item in tickets] == [
        item["text"] for item in json.loads((TRIAGE / "tickets.json").read_bytes())["tickets"]
    ]


async def test_a_session_is_listed_read_and_goes_on(tmp_path, save):
    place = Place(tmp_path)
    place.write(saved := save(b"".join(place.lines(user(TEXT), said("b"))).decode()))
    sessions = place.sessions
    assert [item.id for item in await sessions.list()] == ["s"]
    assert words((await sessions.get("s")).messages) == [TEXT, "b"]
    assert place.file.read_bytes() == saved
    await sessions.append("s", user("c"))
    for reader in (sessions, place.sessions):
        assert words((await reader.get("s")).messages) == [TEXT, "b", "c"]


@pytest.mark.parametrize("strict", [False, True], ids=["as usual", "with Python's UTF-8 mode off"])
def test_the_command_under_the_c_locale(tmp_path, strict):
    folder, env = project(tmp_path, SAVED_AS["PowerShell"]), {**os.environ, "LC_ALL": "C"}
    if strict:  # Python can then name only the files whose names are ASCII
        folder = folder.rename(tmp_path / "plain")
        (folder / "my parts/é.yaml").replace(folder / "main.yaml")
        env |= {"PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = ["run", "main.yaml", "--input", "in put.yaml"]
    done = subprocess.run(
        [sys.executable, "-m", "capability_runtime", *command],
        cwd=folder,
        env=env,
        capture_output=True,
    )
    assert done.stdout.decode().split() == f"{TEXT} {TEXT}".split(), done.stderr
