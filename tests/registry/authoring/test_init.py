import json
import os
import re
import shlex
from pathlib import Path

import pytest

from capability_runtime import Runtime
from tests.model_server import ModelServer, call


def commands(text):
    return [shlex.split(line, comments=True)[1:] for line in re.findall(r"^ *caprt .*", text, re.M)]


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


@pytest.mark.parametrize("folder", ["shop", "a/new café's $HOME", "-x"])
def test_what_it_says_to_do_next_works(caprt, folder):
    made = caprt("init", "--", folder)
    os.chdir(*shlex.split(re.search(r"^ +cd (.*)", made.err, re.M)[1]))
    ran = {words[0]: caprt(*words) for words in commands(made.err)}

    assert {verb: file.status for verb, file in ran.items()} == {"check": 0, "run": 0, "test": 0}
    assert ran["run"].json["kind"] == "question" and "4 passed" in ran["test"].out
    schema = re.match(r"# yaml-language-server: \$schema=(.*)", Path("feedback.yaml").read_text())
    assert json.loads(Path(schema[1]).read_text()) == Runtime.manifest_schema()
    assert ".caprt/" in Path(".gitignore").read_text().split()


def test_its_readme_leads_to_a_recording_and_full_coverage(caprt, monkeypatch):
    caprt("init", ".")
    replies = ['{"kind": "question"}', call("search_help", query="password"), "See Settings."]
    with ModelServer(replies) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        for words in commands(Path("README.md").read_text()):
            assert caprt(*words).status == 0, words
    report = caprt("test", "--coverage").out
    assert "5 passed" in report and "no test reached" not in report


def test_it_writes_nothing_beside_a_file_that_it_needs(caprt):
    Path("tools.py").write_text("mine")
    ran = caprt("init", ".")
    assert ran.status == 2 and "already has tools.py" in ran.err
    assert contents(".") == {"tools.py": b"mine"}


def test_it_keeps_a_readme_and_does_not_write_through_a_link(caprt):
    Path("README.md").write_text("mine")
    Path(".gitignore").symlink_to("elsewhere")
    ran = caprt("init", ".")
    assert ran.status == 0 and "kept your README.md" in ran.err and " cd " not in ran.err
    assert Path("README.md").read_text() == "mine" and not Path("elsewhere").exists()


@pytest.mark.parametrize(
    ("folder", "message"),
    [("file", "is not a folder"), ("file/inner", "cannot write to"), ("", "DIR is empty")],
)
def test_a_place_that_is_no_folder(caprt, folder, message):
    Path("file").write_text("mine")
    ran = caprt("init", folder)
    assert ran.status == 2 and message in ran.err
    assert contents(".") == {"file": b"mine"}
