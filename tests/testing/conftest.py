import asyncio
import textwrap

import pytest

from capability_runtime import Runtime, RuntimeConfig
from capability_runtime.testing import ScriptedBackend, collect, tool_call

TOOLS = """
import pathlib

def note(line):
    with open(pathlib.Path(__file__).with_name("calls.log"), "a") as log:
        log.write(line + "\\n")

def read(file: str) -> list[str]:
    note("read")
    return pathlib.Path(file).read_text().split()

def lookup(order: str) -> int:
    note("lookup")
    return 40

def refund(amount: int) -> str:
    note("refund")
    return f"paid {amount}"
"""
MANIFEST = """\
functions:
  read: {run: "tools.py:read", read_only: true}
  lookup: {run: "tools.py:lookup", idempotent: true}
  refund: {run: "tools.py:refund", approval: true}
agents:
  sort:
    instructions: |
      Sort the ticket.
      Be brief.
    output_schema: {kind: {enum: [billing, bug, spam]}}
  clerk: {instructions: Settle it., tools: [lookup]}
workflows:
  main:
    input_schema: {file: string}
    steps:
      - {id: tickets, call: read, input: {file: "${{ input.file }}"}}
      - id: each
        for_each: ${{ steps.tickets }}
        concurrency: 4
        steps:
          - {id: sorted, call: sort, input: "${{ item }}"}
          - id: route
            switch: ${{ steps.sorted.kind }}
            cases:
              billing:
                - {id: settled, call: clerk, input: "${{ item }}"}
                - {id: paid, call: refund, input: {amount: 40}}
              bug: [{id: passed, value: passed on}]
              spam: []
"""


def model(request):
    last = request.messages[-1]
    if not request.tools:
        return {"kind": "billing" if "charge" in last["content"] else "bug"}
    return "Settled." if last["role"] == "tool" else tool_call("lookup", order="A")


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.write("tools.py", TOOLS)
        self.write("m.yaml", MANIFEST)
        self.write("tickets.txt", "charge crash")

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text).removeprefix("\n"), "utf-8")

    def edit(self, name, old, new):
        text = (self.folder / name).read_text("utf-8")
        assert old in text
        self.write(name, text.replace(old, new))

    def calls(self):
        """The functions that have run since this was last asked."""
        log = self.folder / "calls.log"
        lines = log.read_text().split() if log.exists() else []
        log.unlink(missing_ok=True)
        return sorted(lines)

    def record(self, input=None, **config):
        async def record():
            config.setdefault("approval_provider", lambda wait: True)
            backend = {} if "mode" in config else {"backend": ScriptedBackend(model)}
            runtime = Runtime(RuntimeConfig(**backend, **config))
            runtime.load(self.folder / "m.yaml")
            result = await runtime.run("main", input or {"file": "tickets.txt"})
            await runtime.export(result.run_id, self.folder / "run.recording.jsonl")
            return result

        result = asyncio.run(record())
        self.calls()
        return result

    def verdict(self, **options):
        (test,) = collect(".", **options)
        return test.run()


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "a project").mkdir()
    monkeypatch.chdir(folder)
    return Project(folder)
