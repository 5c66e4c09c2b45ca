import shutil
from pathlib import Path

import pytest

from capability_runtime import Runtime, RuntimeConfig
from tests.examples.support import EXAMPLES, last_said
from tests.model_server import call, calls

EXAMPLE = EXAMPLES / "coding_agent"
TESTS = {"command": "python3 -m unittest"}
OLD, NEW = "ordered[middle]", "(ordered[middle] + ordered[~middle]) / 2"


@pytest.fixture
def asked():
    return []


@pytest.fixture
def fix(asked):
    """Runs the example on a copy of its project, with a person who allows only the tests."""
    shutil.copytree(EXAMPLE / "project", ".", dirs_exist_ok=True)

    def approve(wait):
        asked.append(wait.capability)
        return wait.input.get("command") == TESTS["command"]

    runtime = Runtime(RuntimeConfig(approval_provider=approve))
    runtime.load(EXAMPLE / "coder.yaml")
    return lambda: runtime.run("fix", "A test fails.")


async def test_it_mends_the_project_and_asks_only_about_commands(model, fix, asked):
    server = model(
        [
            calls(("list_files", {}), ("search_files", {"pattern": "def median"})),
            call("shell", **TESTS),
            call("read_file", path="stats.py"),
            call("edit_file", path="stats.py", old_text=OLD, new_text=NEW),
            "It now takes the mean of the middle two.",
        ]
    )
    result = await fix()

    assert result.output == "It now takes the mean of the middle two."
    assert NEW in Path("stats.py").read_text()
    assert asked == ["builtin.shell", "builtin.shell"]
    listed, found = (it["content"] for it in server.requests[1]["messages"][-2:])
    assert "test_stats.py" in listed and "def median(numbers)" in found
    assert "3 != 2.5" in last_said(server.requests[2])
    assert OLD in last_said(server.requests[3])


async def test_a_denied_write_and_a_false_claim_fail_the_run(model, fix, asked):
    server = model([call("write_file", path="test_stats.py", content=""), "All tests pass."])
    result = await fix()

    assert result.error_code == "WORKFLOW_FAILED" and "3 != 2.5" in result.error
    assert asked == ["builtin.write_file", "builtin.shell"]
    assert "APPROVAL_DENIED" in last_said(server.requests[1])
    assert Path("test_stats.py").read_text() == (EXAMPLE / "project/test_stats.py").read_text()
