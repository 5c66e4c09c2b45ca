import json
import os
from pathlib import Path

import pytest

from capability_runtime import Runtime
from tests.examples.support import EXAMPLES, execute, last_said

MANIFEST = EXAMPLES / "release_notes/release_notes.yaml"
REPO = "-a repo"


@pytest.fixture(autouse=True)
def repository(in_an_empty_folder, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    execute("git", "init", "--", REPO)


@pytest.fixture(autouse=True)
def server(model):
    kinds = {"Add": "feature", "Fix": "fix", "Explain": "docs"}

    def reply(request):
        verb = last_said(request).removeprefix("Commit: ").partition(" ")[0]
        return json.dumps({"kind": kinds.get(verb, "internal")})

    return model(reply)


def commit(subject):
    git = ["git", "-C", REPO, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    execute(*git, "commit", "--allow-empty", "--allow-empty-message", "-m", subject)
    return execute(*git, "log", "-1", "--format=%h").stdout.strip()


async def notes(**input):
    runtime = Runtime()
    runtime.load(MANIFEST)
    return await runtime.run("release_notes", {"repo": REPO, **input})


def test_the_command_prints_grouped_markdown():
    a, b, c, d = map(commit, ["Add search", "Explain search", "Fix search", "Add filters"])
    assert execute("caprt", "run", MANIFEST, "-i", f"repo={REPO}").stdout == (
        "# Release notes\n\n"
        f"## Features\n\n- `{d}` Add filters\n- `{a}` Add search\n\n"
        f"## Fixes\n\n- `{c}` Fix search\n\n"
        f"## Documentation\n\n- `{b}` Explain search\n"
    )


async def test_a_range_and_a_limit(server):
    first, second, third = map(commit, ["Add a", "Add b", "Add c"])
    ranged, limited = await notes(range=f"{first}..{second}"), await notes(limit=1)
    assert ranged.output == f"# Release notes\n\n## Features\n\n- `{second}` Add b"
    assert limited.output == f"# Release notes\n\n## Features\n\n- `{third}` Add c"
    assert len(server.requests) == 2


async def test_odd_subjects_stay_text():
    written = {
        "": "(no subject)",
        "${{ run.id }} $(date) %s \"é\" 'ü'": "${{ run.id }} $(date) %s \"é\" 'ü'",
        "<b>*x*</b> [a](b) `c`": r"\<b\>\*x\*\</b\> \[a\](b) \`c\`",
        "red\x1b[31m\tand\ntwo lines": r"red \[31m and two lines",
    }
    lines = [f"- `{commit(subject)}` {text}" for subject, text in written.items()]
    assert (await notes()).output.split("\n")[4:] == lines[::-1]


async def test_a_range_is_never_an_option():
    commit("Add a")
    result = await notes(range="--output=written")
    assert result.status == "failed" and "--output=written" in result.error
    assert not list(Path().rglob("written"))


async def test_a_missing_repository_fails_in_the_words_of_git(server):
    result = await notes(repo="nowhere")
    assert result.error.startswith("release_notes/log: ") and "nowhere" in result.error
    assert not server.requests
