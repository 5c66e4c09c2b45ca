"""Credential files are behind an approval, and an approval judges the path that will be used."""

import asyncio

import pytest

from capability_runtime import FunctionSpec
from capability_runtime.specs.expressions import holds
from capability_runtime.testing import replay
from capability_runtime.tools import by_rule
from tests.helpers import answer, events_of, runtime_with, workflow
from tests.tools.support import Tools

PLANTED = "PASSWORD=plum-tree"
CREDENTIALS = """
    .env .ENV .env.production .env.local.bak .env~ .envrc prod.env app/Prod.Env.old
    id_rsa keys/id_ed25519 github_rsa deploy_key tls/server.key tls/Server.PEM store.p12
    .ssh home/.ssh/work .SSH/config .aws/credentials .kube/config .docker/config.json
    .config/gcloud/tokens.db .netrc _netrc .npmrc .pypirc .pgpass .git-credentials
    .streamlit/secrets.toml service-account-1.json
"""
ORDINARY = """
    . notes.md .env.example .ENV.Sample .env.local.template example.env environment.py env.d.ts
    .environment .env/lib/site.py id_rsa.pub keyboard.py monkey credentials.py docs/ssh/config
    aws/main.tf config.json
"""
CALLS = {
    "read_file": {},
    "write_file": {"content": "changed"},
    "edit_file": {"old_text": "kept", "new_text": "changed"},
    "search_files": {"pattern": "kept"},
}


@pytest.fixture(autouse=True)
def files(root):
    for name in (".env", ".aws/config", "app/prod.env", "conf/dev"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(PLANTED)
    (root / ".env.example").write_text("PASSWORD=")
    (root / "ledger.db").write_text("kept")
    links = {"settings": ".env", "cloud": ".aws", ".env.dev": "conf/dev", "books": "ledger.db"}
    for name, target in links.items():
        (root / name).symlink_to(target)


def unattended(root, **config):
    return Tools(workspace_root=root, **{"approval_provider": None, **config})


def renamed(root, tool, approval, **config):
    spec = FunctionSpec(id="own", run=f"builtin:{tool}", approval=approval)
    return runtime_with(spec, workspace_root=root, **config)


def test_which_names_count():
    def counts(path):
        return holds("${{ input.path is credential_file }}", {"input": {"path": path}})

    assert [path for path in CREDENTIALS.split() if not counts(path)] == []
    assert [path for path in ORDINARY.split() if counts(path)] == []


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        (".env", ".env"),
        ("./app/../.env/.", ".env"),
        ("{root}/app/prod.env", "app/prod.env"),
        ("settings", ".env"),
        ("cloud/config", ".aws/config"),
        ("{root}/.env.dev", ".env.dev"),
    ],
)
@pytest.mark.parametrize(("tool", "more"), [("read_file", {}), ("search_files", {"pattern": "="})])
async def test_a_credential_file_is_read_only_once_approved(root, tool, more, path, shown):
    async with unattended(root) as tools:
        parked = await tools.result(tool, path=path.format(root=root), **more)
        assert [(wait.kind, wait.input["path"]) for wait in parked.waits] == [("approval", shown)]
        assert PLANTED not in repr(await events_of(tools.runtime, parked.run_id))
        assert PLANTED in str((await answer(tools.runtime, parked, True)).output)


async def test_ordinary_files_need_no_approval_and_a_search_says_what_it_left_out(root):
    async with unattended(root) as tools:
        assert await tools("read_file", path=".env.example") == "PASSWORD="
        found = await tools("search_files", pattern="PASSWORD")
        assert [match["path"] for match in found["matches"]] == [".env.example"]
        assert ": .aws/config, .env, .env.dev, app/prod.env, conf/dev, settings. " in found["note"]
        assert (await tools("search_files", pattern=".", glob=".env"))["matches"] == []
        assert "note" not in await tools("search_files", pattern=".", glob="*.db")


async def test_an_approved_search_of_a_folder_covers_that_folder_alone(root):
    (root / ".aws/other").symlink_to("../.env")
    async with unattended(root) as tools:
        parked = await tools.result("search_files", pattern="=", path="cloud")
        found = (await answer(tools.runtime, parked, True)).output
    assert [match["path"] for match in found["matches"]] == [".aws/config"]


async def test_it_is_an_approval_like_any_other(root, tmp_path):
    denying = unattended(root, approval_provider=by_rule({"builtin.read_file": False}))
    assert (await denying.result("read_file", path=".env")).error_code == "APPROVAL_DENIED"
    for path in (".env", ".env.dev"):
        waived = await renamed(root, "read_file", False).run("own", {"path": path})
        assert waived.output == PLANTED

    both = workflow("""
        - {id: first, call: builtin.read_file, input: {path: .env}}
        - {id: second, call: builtin.read_file, input: {path: app/prod.env}}
    """)
    async with runtime_with(both, workspace_root=root) as runtime:
        parked = await runtime.run("main")
        done = await answer(runtime, parked, {"approved": True, "remember": True})
        assert done.output == PLANTED
        await runtime.export(done.run_id, recording := tmp_path / "both.recording.jsonl")
    assert (await asyncio.to_thread(replay, recording, both)).passed


async def test_an_edit_tells_nothing_of_a_credential_file_unless_approved(root):
    def edit(text):
        return {"path": "settings", "old_text": text, "new_text": "PASSWORD=fig"}

    runtime = renamed(root, "edit_file", False)
    guesses = ("PASSWORD=plum", "PASSWORD=pear", "S", " PASSWORD")
    [error] = {(await runtime.run("own", edit(guess))).error for guess in guesses}
    assert "an edit must be approved" in error
    assert (root / ".env").read_text() == PLANTED

    runtime = renamed(root, "edit_file", "${{ input.path is credential_file }}")
    await answer(runtime, await runtime.run("own", edit("PASSWORD=plum")), True)
    assert (root / ".env").read_text() == "PASSWORD=fig-tree"


@pytest.mark.parametrize("tool", CALLS)
async def test_conditions_and_rules_judge_the_real_path(root, tool):
    conditional = renamed(root, tool, "${{ input.path == 'ledger.db' }}")
    rule = by_rule({"own": lambda input: input["path"] != "ledger.db"})
    ruled = renamed(root, tool, True, approval_provider=rule)
    for path in ("./ledger.db", "app/../ledger.db", f"{root}/ledger.db", "books"):
        input = {"path": path, **CALLS[tool]}
        assert (await conditional.run("own", input)).waits[0].input["path"] == "ledger.db"
        assert (await ruled.run("own", input)).error_code == "APPROVAL_DENIED"

    (root / "books.env").symlink_to("ledger.db")
    for runtime in (conditional, ruled):
        assert (await runtime.run("own", {"path": "books.env", **CALLS[tool]})).status != "success"
    assert (root / "ledger.db").read_text() == "kept"


async def test_a_folder_is_judged_by_its_real_path_too(root):
    runtime = renamed(root, "list_files", "${{ input.path == '.aws' }}")
    assert (await runtime.run("own", {"path": "./cloud/"})).status == "pending"


async def test_nobody_is_asked_about_a_path_that_is_refused(root):
    error = await unattended(root).error("write_file", path="../outside", content="")
    assert "outside the workspace" in error


async def test_a_link_that_changes_while_a_person_decides_does_not_move_the_write(root):
    (root / "draft").symlink_to("notes.md")
    async with unattended(root) as tools:
        parked = await tools.result("write_file", path="draft", content="changed")
        (root / "draft").unlink()
        (root / "draft").symlink_to("ledger.db")
        await answer(tools.runtime, parked, True)
    assert (root / "ledger.db").read_text() == "kept"


async def test_a_recording_of_a_refused_path_passes(root, tmp_path):
    steps = workflow("""
        - {id: read, call: builtin.read_file, input: {path: ../.env}, on_error: continue}
        - {id: write, call: builtin.write_file, input: {path: ../a, content: b}, on_error: continue}
    """)
    async with runtime_with(steps, workspace_root=root) as runtime:
        done = await runtime.run("main")
        await runtime.export(done.run_id, recording := tmp_path / "refused.recording.jsonl")
    verdict = await asyncio.to_thread(replay, recording, steps)
    assert (done.status, verdict.passed) == ("success", True), verdict
