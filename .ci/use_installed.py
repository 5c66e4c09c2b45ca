"""Uses an installed copy as a newcomer would, in an empty folder. `.ci/installs` runs this."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, Request, build_opener

import capability_runtime

PACKAGE = Path(capability_runtime.__file__).parent
CAPRT = str(Path(sys.executable).with_name("caprt"))
AMBIENT = ("CAPRT_", "OPENAI_", "OTEL_", "TEMPORAL_", "PYTHON")
ENV = {name: value for name, value in os.environ.items() if not name.startswith(AMBIENT)}

MCP_TOOLS = "mcp_servers: {f: {command: [f]}}\nworkflows: {w: {steps: [{id: a, call: f.read}]}}"
PRELUDE = "import asyncio, capability_runtime as c\n"
COMMANDS = [
    ("server", "serve feedback.yaml --port 0"),
    ("mcp", "mcp feedback.yaml"),
    ("mcp", "run tools.yaml w"),
    ("postgres", "runs --store postgresql://{nobody}/none"),
    ("temporal", "worker feedback.yaml --temporal {nobody} --store sqlite:///j.db"),
    ("temporal", "run feedback.yaml --temporal {nobody} --store sqlite:///j.db"),
]
PROGRAMS = [
    ("server", "from capability_runtime.server import create_app"),
    ("mcp", "from capability_runtime.server import mcp_server; mcp_server(c.Runtime())"),
    ("temporal", "import capability_runtime.temporal"),
    ("otel", "c.Runtime(c.RuntimeConfig(tracing=c.Tracing()))"),
    (
        "browser",
        "import capability_runtime.tools as t; asyncio.run(t.PlaywrightComputer().__aenter__())",
    ),
]


def run(*command, fails=False, **env):
    done = subprocess.run(
        command, env=ENV | env, input="", capture_output=True, encoding="utf-8", timeout=300
    )
    assert bool(done.returncode) == fails, f"{command}\n{done.stdout}{done.stderr}"
    return done.stderr if fails else done.stdout


def asks_for(extra, said):
    assert f'pip install ".[{extra}]"' in said, said


def core():
    assert "4 passed" in run(CAPRT, "test", ".")
    output = json.loads(run(CAPRT, "run", "feedback.yaml", "--mock", "--run-id", "first"))
    assert output["kind"] == "question", output
    assert "classify" in run(CAPRT, "show", "first")
    run(sys.executable, "-c", "from capability_runtime.server import RemoteRuntime")

    Path("tools.yaml").write_text(MCP_TOOLS, "utf-8")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for extra, command in COMMANDS:
            words = command.format(nobody=f"127.0.0.1:{closed.getsockname()[1]}").split()
            asks_for(extra, said := run(CAPRT, *words, fails=True))
            assert "Traceback" not in said, said
    spans = {"OTEL_TRACES_EXPORTER": "console"}
    asks_for("otel", run(CAPRT, "run", "feedback.yaml", "--mock", fails=True, **spans))
    for extra, program in PROGRAMS:
        asks_for(extra, run(sys.executable, "-c", PRELUDE + program, fails=True))


def server():
    run(CAPRT, "run", "feedback.yaml", "--mock", "--run-id", "first")
    command = [CAPRT, "serve", "feedback.yaml", "--mock", "--port", "0"]
    with subprocess.Popen(command, env=ENV, stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            url, token = re.search(r"(http\S+)#token=(\S+)", process.stdout.readline()).groups()

            def get(path):
                request = Request(url + path, headers={"Authorization": f"Bearer {token}"})
                with build_opener(ProxyHandler({})).open(request, timeout=60) as reply:
                    return reply.read()

            static = PACKAGE / "server/inspector/static"
            assert get("") == (static / "index.html").read_bytes()
            for file in static.rglob("*.*"):
                assert get(f"static/{file.relative_to(static).as_posix()}") == file.read_bytes()
            assert [it["run_id"] for it in json.loads(get("v1/runs"))] == ["first"]
        finally:
            process.terminate()


if __name__ == "__main__":
    assert PACKAGE.is_relative_to(sys.prefix), f"{PACKAGE} is not an installed copy"
    with TemporaryDirectory() as folder, chdir(folder):
        run(CAPRT, "init", "my project")
        os.chdir("my project")
        {"core": core, "server": server}[sys.argv[1]]()
