"""What can be shown of Windows without one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import capability_runtime
from capability_runtime import AgentSpec, Runtime, RuntimeConfig
from capability_runtime.testing import ScriptedBackend
from tests.model_server import ModelServer, call

PACKAGE = Path(capability_runtime.__file__).parent
MANIFEST = """
agents:
  clerk:
    tools: [builtin.write_file, builtin.search_files]
"""


def without_posix(*arguments, cwd):
    """A file opened in the default encoding is an error too, since that is not UTF-8 there."""
    strictly = ["-X", "warn_default_encoding", "-W", "always::EncodingWarning"]
    done = subprocess.run(
        [sys.executable, *strictly, Path(__file__).with_name("without_posix.py"), *arguments],
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
    )
    assert str(PACKAGE) not in done.stderr, done.stderr  # in a warning or a traceback
    return done


def test_every_module_imports(tmp_path):
    done = without_posix(cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "capability_runtime.cli.keyboard" in done.stdout.split()


def test_a_run_in_a_session_parks_and_goes_on_in_another_process(tmp_path, monkeypatch):
    (tmp_path / "m.yaml").write_text(MANIFEST)
    (tmp_path / "note.txt").write_text("old")
    write = call("write_file", path="note.txt", content="café")
    search = call("search_files", pattern="café", glob="*.txt")
    with ModelServer([write, search, "Noté.", "Yes."]) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        monkeypatch.setenv("CAPRT_MODEL", "m")
        turn = ["run", "m.yaml", "--session", "a:b", "--trajectory-dir", "seen", "--json", "-i"]
        parked = without_posix(*turn, "message=Note it.", "--run-id", "one", cwd=tmp_path)
        assert parked.returncode == 3, parked.stderr
        wait = json.loads(parked.stdout)["waits"][0]["id"]
        assert without_posix("answer", "one", wait, "true", cwd=tmp_path).stdout == "Noté.\n"
        assert without_posix(*turn, "message=Done?", cwd=tmp_path).returncode == 0

    told = [message["content"] for message in model.requests[-1]["messages"]]
    assert json.loads(told[-3])["matches"] == [{"path": "note.txt", "line": 1, "text": "café"}]
    assert told[-2:] == ["Noté.", "Done?"]
    assert [*tmp_path.glob("seen/*/metadata.json")]
    assert [it for it in tmp_path.rglob("*") if set(it.name) & set('\\:?*"<>|')] == []


@pytest.mark.parametrize("name", ["nul", "CON", "com1", "aux.old"])
async def test_a_session_is_not_kept_under_the_name_of_a_windows_device(name, tmp_path):
    config = RuntimeConfig(state_dir=tmp_path, backend=ScriptedBackend("Hi."))
    async with Runtime(config) as runtime:
        runtime.register(AgentSpec(id="greeter"))
        assert (await runtime.run("greeter", "Hello.", session=name)).output == "Hi."
    [file] = tmp_path.glob("sessions/*/*.jsonl")
    assert "~" in file.name.partition(".")[0]
