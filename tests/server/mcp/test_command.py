"""`caprt mcp`, as a process."""

import json
import shlex
import signal
import subprocess
import sys
import time

import anyio
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from capability_runtime.cli import main
from tests.cli.support import PROGRAM
from tests.helpers import eventually, runtime_with
from tests.server.mcp.support import Person, run_of, text_of


def process(project, errors, *options):
    arguments = [*PROGRAM[1:], "mcp", "m.yaml", *options]
    return stdio_client(
        StdioServerParameters(command=PROGRAM[0], args=arguments, cwd=project), errors
    )


async def test_the_official_client(project, mode):
    stored, reports = runtime_with(state_dir="kept"), []

    async def hear(figure, total, message):
        reports.append(message)

    with open("errors.txt", "w") as errors:
        server = process(project, errors, "--mock", "--state-dir", "kept", "--owner", "ann")
        person = Person({"approved": True})
        async with Client(server, mode=mode, elicitation_callback=person) as client:
            names = [it.name for it in (await client.list_tools()).tools]
            assert names == ["double", "refund", "noisy", "gate", "judge"]
            assert (await client.call_tool("double", {"x": 4})).structured_content == {"result": 8}
            assert list((await client.call_tool("judge")).structured_content) == ["fair"]
            assert text_of(await client.call_tool("refund", {"order": "é1"})) == "refunded é1"
            assert (await client.call_tool("noisy")).structured_content == {"read": ""}
            with anyio.CancelScope() as calling:
                async with anyio.create_task_group() as group:
                    group.start_soon(lambda: client.call_tool("gate", progress_callback=hear))
                    await eventually(lambda: "gate: calling gate" in reports)
                    calling.cancel()
            await eventually(lambda: stored.runs(status="cancelled"))
    assert len(await stored.runs(owner="ann")) == 5
    printed = (project / "errors.txt").read_text().splitlines()
    assert [it.strip() for it in printed] == [
        "on import",
        "Offering 5 tools to an MCP client on stdin.",
        "from print",
        "from the descriptor",
        "from a child",
    ]


async def test_the_command_in_a_parked_result_works_from_any_folder(project, tmp_path_factory):
    with open("errors.txt", "w") as errors:
        async with Client(process(project, errors)) as client:
            parked = await client.call_tool("refund", {"order": "A1"})
    (line,) = [
        it for it in text_of(parked).splitlines() if it.endswith(".caprt") and " true " in it
    ]
    assert f"answer {run_of(parked)['run_id']} {run_of(parked)['waits'][0]['id']} true" in line
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    done = subprocess.run(shlex.split(line), cwd=elsewhere, capture_output=True, text=True)
    assert done.stdout == "refunded A1\n"


@pytest.mark.parametrize("how", ["eof", "sigterm"])
def test_a_stop_leaves_runs_resumable_and_stdout_clean(project, how, capfd):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*PROGRAM, "mcp", "m.yaml"], text=True, **pipes) as server:

        def send(method, **more):
            print(json.dumps({"jsonrpc": "2.0", "method": method, **more}), file=server.stdin)
            server.stdin.flush()

        try:
            send("initialize", id=1, params=hello)
            send("notifications/initialized")
            print("not JSON", file=server.stdin)
            send("tools/call", id=2, params={"name": "noisy"})
            while json.loads(server.stdout.readline())["id"] != 2:
                pass
            send("tools/call", id=3, params={"name": "gate"})
            while not (project / "at_gate").exists():
                time.sleep(0.01)
            server.stdin.close() if how == "eof" else server.send_signal(signal.SIGTERM)
            assert server.wait() == 0
        finally:
            server.kill()
        assert all("jsonrpc" in json.loads(line) for line in server.stdout)
        said = server.stderr.read()
    assert "Traceback" not in said
    (project / "go").touch()
    assert main(shlex.split(said.splitlines()[-1])[len(PROGRAM) :]) == 0
    assert capfd.readouterr().out == "through\n"


@pytest.mark.parametrize(
    ("manifest", "missing", "words"),
    [
        ("agents: {a: {}}", "mcp.server", 'pip install ".[mcp]"'),
        ("agents: {a: {visibility: internal}}", None, "no public capability"),
        ("agents: {a: {tools: [b]}}", None, "m.yaml:1:"),
    ],
)
def test_what_cannot_be_served(project, manifest, missing, words, monkeypatch, capfd):
    (project / "m.yaml").write_text(manifest)
    if missing:
        monkeypatch.setitem(sys.modules, missing, None)
    assert main(["mcp", "m.yaml"]) == 2
    out, err = capfd.readouterr()
    assert (out, words in err) == ("", True)
