import asyncio
import json
import shutil

import pytest

from capability_runtime import AgentSpec, Runtime, RuntimeConfig
from capability_runtime.testing import ScriptedBackend, collect, replay
from tests.helpers import runtime_with
from tests.model_server import ModelServer

FILE = "run.recording.jsonl"


@pytest.fixture
def server(monkeypatch):
    with ModelServer(
        lambda body: '{"kind": "bug"}' if "response_format" in body else "Settled anew."
    ) as server:
        for name, value in {**server.env, "OPENAI_API_KEY": "a-key-that-is-set"}.items():
            monkeypatch.setenv(name, value)
        yield server


def test_a_recording_passes_in_another_folder_with_no_function_or_model(project, server, tmp_path):
    project.record(system_prompt="Be kind.")
    assert str(tmp_path) not in (project.folder / FILE).read_text()
    moved = shutil.copytree(
        project.folder, tmp_path / "elsewhere", ignore=shutil.ignore_patterns("tickets.txt")
    )
    assert [str(test.run()) for test in collect(moved)] == [""]
    assert (server.requests, (moved / "calls.log").exists()) == ([], False)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (
            "Be brief.",
            "Be thorough.",
            [
                "/sorted/turn[0]: run.recording.jsonl has another request here (changed: instructions)",
                '-  "Be brief.\\n"\n+  "Be thorough.\\n"',
            ],
        ),
        (
            'call: sort, input: "',
            'call: sort, input: "Ticket ',
            ["changed: prompt", '+    content: "Ticket '],
        ),
        ("tools: [lookup]", "tools: [lookup, read]", ["changed: tools", '+      name: "read"']),
        (
            '{file: "${{ input.file }}"}',
            "{file: other.txt}",
            ["main/tickets: ", '-  file: "tickets.txt"\n+  file: "other.txt"'],
        ),
        (
            "amount: 40",
            "amount: 400",
            ["main/each[0]/route/paid: the recorded answer was to something else", "400"],
        ),
        (
            "bug: [{id: passed, value: passed on}]",
            "bug: [{id: passed, call: lookup, input: {order: B}}]",
            ["main/each[1]/route/passed: ", "no call here"],
        ),
        (
            '                - {id: settled, call: clerk, input: "${{ item }}"}\n',
            "",
            [
                "main/each[0]/route/settled/turn[0]: the recording has a model turn, which the run never came to"
            ],
        ),
        (
            "value: passed on",
            "value: forwarded",
            ["the run's result differs", '-  - "passed on"\n+  - "forwarded"'],
        ),
    ],
)
def test_a_difference_says_where_and_shows_a_diff(project, server, old, new, words):
    project.record()
    project.edit("m.yaml", old, new)
    verdict = project.verdict()
    assert (verdict.error, [it for it in words if it not in str(verdict)]) == (None, []), str(
        verdict
    )
    assert (server.requests, project.calls()) == ([], [])


def test_live_functions_run_and_are_compared(project):
    project.record()
    assert (project.verdict(live_functions=True).passed, project.calls()) == (
        True,
        ["lookup", "read", "refund"],
    )
    project.edit("tools.py", "return 40", "return 41")
    assert project.verdict().passed
    assert (
        "the result of main/each[0]/route/settled/turn[0]/lookup[0]); if that is meant, run `caprt test --update`\n--- recorded\n+++ now\n-40\n+41"
        in str(project.verdict(live_functions=True))
    )


def test_an_update_pays_only_for_what_changed(project, server):
    project.record()
    before = (project.folder / FILE).read_text()
    assert (project.verdict(update=True).updated, server.requests) == (False, [])
    project.edit("m.yaml", "Settle it.", "Settle it at once.")
    verdict = project.verdict(update=True)
    assert (
        verdict.passed,
        verdict.updated,
        verdict.live_calls,
        len(server.requests),
        project.calls(),
    ) == (True, True, 1, 1, [])
    after = (project.folder / FILE).read_text()
    assert {
        json.loads(line)["path"] for line in set(after.splitlines()) - set(before.splitlines())
    } == {"main/each[0]/route/settled/turn[0]"}
    assert project.verdict().passed


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("Settle it.", "Settle it at once.", "not updated, as the run now fails"),
        ("amount: 40", "amount: 400", "only a person can answer"),
        (", approval: true}", ', version: "2"}', "only with --live-functions"),
    ],
)
def test_an_update_that_cannot_be_made_loses_nothing_and_repeats_no_side_effect(
    project, old, new, words
):
    project.record()
    before = (project.folder / FILE).read_bytes()
    project.edit("m.yaml", old, new)
    assert words in str(project.verdict(update=True))
    assert ((project.folder / FILE).read_bytes(), project.calls()) == (before, [])


RACES = """
functions:
  slow: {run: "code.py:slow", idempotent: true}
  outer: {run: "code.py:outer", idempotent: true}
workflows:
  main:
    steps:
      - id: race
        join: any_success
        parallel:
          first: [{id: a, call: slow, input: {s: 0}}, {id: b, call: slow, input: {s: 60}}]
          second: [{id: c, call: slow, input: {s: 0.05}}]
      - {id: late, for_each: [0, 60], call: slow, input: {s: "${{ item }}"}, timeout_s: 0.2, on_error: continue}
      - {id: flaky, call: slow, input: {s: -1}, retry: {attempts: 2, delay_s: 0.01}, on_error: continue}
      - {id: nested, call: outer}
      - {id: q, ask: "Run ${{ run.id }}?"}
      - {id: nap, sleep: 0.01}
    output: ["${{ steps.race }}", "${{ results.late.error_code }}", "${{ results.flaky.error }}", "${{ steps.nested }}", "${{ steps.q }}"]
"""
CODE = """
import asyncio
from capability_runtime import ExecutionContext

async def slow(s):
    assert s >= 0, "negative"
    await asyncio.sleep(s)
    return s

async def outer(context: ExecutionContext):
    return [await context.call("slow", {"s": 0}), await context.call("builtin.ask_user", {"question": "Well?"})]
"""


@pytest.mark.parametrize("live_functions", [False, True])
def test_races_timeouts_and_answers_go_as_they_went(project, live_functions):
    project.write("m.yaml", RACES)
    project.write("code.py", CODE)
    result = project.record({"any": 1}, human_io=lambda wait: "yes")
    assert result.output == [
        {"second": 0.05},
        "TIMEOUT",
        "main/flaky: AssertionError: negative",
        [0, "yes"],
        "yes",
    ]
    assert str(project.verdict(live_functions=live_functions)) == ""


@pytest.mark.parametrize(
    ("config", "status"),
    [
        ({"approval_provider": lambda wait: False}, "failed"),
        ({"approval_provider": None}, "pending"),
        ({"mode": "mock"}, "success"),
        ({"budget": {"model_calls": 2}}, "failed"),
    ],
)
def test_any_run_that_ended_or_parked_is_a_test(project, config, status):
    project.write("tickets.txt", "charge")
    assert (project.record(**config).status, str(project.verdict())) == (status, "")


def test_a_revised_run_is_recorded_without_the_steps_that_it_lost(project):
    async def revise():
        runtime = Runtime(RuntimeConfig(mode="mock", approval_provider=lambda wait: True))
        runtime.load("m.yaml")
        result = await runtime.run("main", {"file": "tickets.txt"})
        project.edit("m.yaml", "id: settled", "id: renamed")
        runtime.load("m.yaml", override=True)
        await runtime.resume(result.run_id, latest=True)
        await runtime.export(result.run_id, FILE)

    asyncio.run(revise())
    assert str(project.verdict()) == ""


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ('"version": 1', '"version": 2', ":1: it has format 2, newer"),
        ('"type": "result"', '"type": "resu', ": this line is damaged or cut off"),
        ('"m.yaml"', '"gone.yaml"', ":1: its manifest"),
        ('"usage": {', '"usage": {"odd": 1, ', "this line is incomplete"),
    ],
)
def test_a_faulty_recording_is_an_error_with_its_line(project, old, new, error):
    project.record()
    project.edit(FILE, old, new)
    assert (project.verdict().error.startswith(FILE), error in project.verdict().error) == (
        True,
        True,
    )


def test_specs_built_in_python(tmp_path):
    agent, path = AgentSpec(id="a", instructions="Greet."), tmp_path / "greeting.jsonl"
    runtime = runtime_with(agent, backend=ScriptedBackend("Hello."))
    history = [{"role": "user", "content": "Earlier"}]
    asyncio.run(runtime.export(runtime.run_sync("a", "Hi", history=history).run_id, path))
    assert replay(path, agent).passed
    assert "changed: instructions" in str(replay(path, AgentSpec(id="a", instructions="Scowl.")))
