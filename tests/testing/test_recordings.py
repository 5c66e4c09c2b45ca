import asyncio
import json
import shutil

import pytest

from capability_runtime import AgentSpec, Runtime, RuntimeConfig
from capability_runtime.testing import ScriptedBackend, collect, replay, tool_call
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
    assert (verdict.error, [word for word in words if word not in str(verdict)]) == (None, []), str(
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
        "the result of main/each[0]/route/settled/turn[0]/lookup[0]); if that is meant, run `caprt test --update --live-functions`\n--- recorded\n+++ now\n-40\n+41"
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
        ('"model_calls": 1', '"model_calls": "x"', "this line is incomplete"),
        ('"main/each[1]/sorted/turn[0]"', '"main/each[0]/sorted/turn[0]"', "merged badly"),
        ('"capability": "main"', '"capability": "mian"', ":1: unknown capability 'mian'"),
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


STEPS = """
functions:
  slow: {run: "code.py:slow", idempotent: true}
  pay: {run: "tools.py:refund", approval: "${{ input.amount > 100 }}"}
  flaky: "code.py:flaky"
  outer: {run: "code.py:consult", idempotent: true}
agents:
  talk: {instructions: Talk.}
  inner: {}
workflows:
  main:
    steps: %s
"""
MORE_CODE = """
tries = []

def flaky():
    tries.append(1)
    assert len(tries) > 1

async def consult(context: ExecutionContext):
    return await context.call("inner", "Well?")
"""


def recorded(project, steps, **config):
    project.write("m.yaml", STEPS % steps)
    project.write("code.py", CODE + MORE_CODE)
    return project.record({"any": 1}, **config)


@pytest.mark.parametrize(
    "steps",
    [
        "[{id: a, call: slow, input: {s: 60}, timeout_s: 0.02, retry: {attempts: 2}}]",
        "[{id: r, join: any_success, parallel: {a: [{id: a, call: slow, input: {s: 60}}], b: [{id: b, sleep: 0.02}]}}]",
        "[{id: r, retry: {attempts: 2, delay_s: 0.01}, parallel: {a: [{id: a, call: slow, input: {s: 60}}], b: [{id: b, call: slow, input: {s: -1}}]}}]",
        "[{id: nap, sleep: 3600}, {id: a, call: pay, input: {amount: 1}}]",
        "[{id: a, call: talk, input: \"${{ run['id'] }}\"}]",
    ],
)
def test_an_unchanged_manifest_passes_and_needs_no_update(project, server, steps):
    recorded(project, steps)
    assert (str(project.verdict()), str(verdict := project.verdict(update=True))) == ("", "")
    assert (verdict.updated, server.requests) == (False, [])


@pytest.mark.parametrize(
    ("steps", "old", "new", "words"),
    [
        ("[{id: a, call: pay, input: {amount: 500}}]", "500", "5000", "+      amount: 5000"),
        (
            "[{id: a, call: flaky, retry: {attempts: 2}}]",
            "attempts: 2",
            "attempts: 1",
            "it took 2 attempts",
        ),
    ],
)
def test_a_changed_wait_or_retry_fails(project, steps, old, new, words):
    recorded(project, steps, approval_provider=None)
    assert project.verdict().passed
    project.edit("m.yaml", old, new)
    assert words in str(project.verdict())


def test_a_hosts_own_limits_go_with_the_recording(project):
    assert (
        recorded(
            project, "[{id: l, for_each: [1, 2], call: talk}]", max_total_loop_iterations=1
        ).error_code
        == "LOOP_LIMIT"
    )
    assert project.verdict().passed


def test_a_run_that_no_test_could_repeat_says_so(project):
    project.record(budget={"model_calls": 1})
    assert "this run ran out of budget" in project.verdict().error


def test_an_update_keeps_the_file_when_a_loop_swallows_an_outage(project):
    recorded(project, "[{id: l, for_each: [1], fail_strategy: collect, call: talk}]")
    before = (project.folder / FILE).read_bytes()
    project.edit("m.yaml", "Talk.", "Speak.")
    assert (
        "CAPRT_MODEL" in str(project.verdict(update=True)),
        (project.folder / FILE).read_bytes(),
    ) == (True, before)


def test_an_update_repeats_no_payment_and_keeps_what_it_did_not_walk(project, server):
    recorded(
        project,
        "[{id: p, call: pay, input: {amount: 500}}, {id: o, call: outer}, {id: t, call: talk}]",
    )
    project.edit("m.yaml", "Talk.", "Speak.")
    assert project.verdict(update=True).live_calls == 1
    project.edit("m.yaml", "Speak.", "Say.")
    assert (project.verdict(update=True, live_functions=True).live_calls, project.calls()) == (
        1,
        [],
    )


def test_an_update_pays_nothing_for_what_has_only_moved_or_was_paid_by_a_refused_one(
    project, server
):
    recorded(
        project,
        "[{id: l, for_each: [a, b], call: talk, input: '${{ item }}'}, {id: p, call: pay, input: {amount: '${{ steps.l | length }}'}}]",
    )
    project.edit("m.yaml", "[a, b]", "[new, a, b]")
    assert "only with --live-functions" in str(project.verdict(update=True))
    assert project.verdict(update=True, live_functions=True).updated
    assert (len(server.requests), project.calls(), project.verdict().passed) == (
        1,
        ["refund"],
        True,
    )
    assert [path.name for path in project.folder.glob("run.*")] == [FILE]


def test_a_revised_agents_old_turns_are_not_recorded(project):
    async def revise():
        backend = ScriptedBackend(tool_call("lookup", order="A"), "Long way.", "Short way.")
        runtime = Runtime(RuntimeConfig(backend=backend))
        runtime.load("m.yaml")
        result = await runtime.run("clerk", "Go")
        project.edit("m.yaml", "Settle it.", "Just answer.")
        runtime.load("m.yaml", override=True)
        await runtime.resume(result.run_id, latest=True)
        await runtime.export(result.run_id, FILE)

    asyncio.run(revise())
    assert str(project.verdict()) == ""


def test_a_replay_starts_no_mcp_server_and_no_test_reaches_a_model(project, server):
    manifest = "mcp_servers: {s: {command: [touch, started]}}\nworkflows: {main: {steps: [{id: a, call: s.t}]}}"
    project.write("m.yaml", manifest)
    project.record({"any": 1}, stubs={"s.t": 1})
    assert (project.verdict().passed, (project.folder / "started").exists()) == (True, False)

    (project.folder / FILE).unlink()
    project.write(
        "own.py",
        "from capability_runtime import *\nasync def f():\n    (it := Runtime()).register(AgentSpec(id='a'))\n    await it.run('a')",
    )
    project.write("m.yaml", "functions: {main: 'own.py:f'}")
    project.write(
        "m.test.yaml", "manifest: m.yaml\ncases: [{name: a, run: main, expect: {status: success}}]"
    )
    assert ("forbidden" in str(project.verdict()), server.requests) == (True, [])
