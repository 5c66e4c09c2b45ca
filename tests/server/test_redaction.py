"""What an end user is shown, by every way out."""

import json
import sys

import jsonschema_rs
import pytest

from capability_runtime import AgentSpec, FunctionSpec, Skill, function
from capability_runtime.errors import ModelError
from capability_runtime.services.ui import event_schema
from tests.helpers import Model, runtime_with, workflow
from tests.model_server import call
from tests.server.support import ANN, HOOKS, OLGA, served

STEPS = """
- {id: each, for_each: [a, b], call: lookup, input: {name: "${{ item }}"}, fail_strategy: collect}
- {id: script, call: script, on_error: continue}
- {id: turns, for_each: [fine, down], call: inner, input: "${{ item }}", fail_strategy: skip}
- {id: last, call: lookup, input: {name: b}, when: "${{ 'HOUSE-condition' != '' }}"}
"""


def reply(request):
    said = [message["content"] for message in request.messages]
    if "HOUSE-prompt down" in said:
        return ModelError(f"the endpoint refused {said}")
    results = sum(message["role"] == "tool" for message in request.messages)
    turns = [call("load_skill", name="method"), call("lookup", name="b"), "Done."]
    return turns[results] if request.tools else "Done."


@pytest.fixture
def folder(tmp_path):
    (skill := tmp_path / "my HOUSE" / "skills" / "method").mkdir(parents=True)
    text = "---\nname: method\ndescription: A method.\n---\nHOUSE-skill\n"
    (skill / "SKILL.md").write_text(text)
    return skill.parents[1]


@pytest.fixture
def runtime(folder):
    @function
    def lookup(name: str) -> str:
        return name if name == "a" else (folder / name).read_text()

    runtime = runtime_with(
        lookup,
        FunctionSpec(id="script", command=[sys.executable, "-c", "raise KeyError('HOUSE')"]),
        AgentSpec(id="inner", prompt="HOUSE-prompt ${{ input.message }}"),
        AgentSpec(id="chat", instructions="HOUSE-rules", tools=["lookup"], skills=["method"]),
        workflow(STEPS),
        backend=Model(reply),
        system_prompt="HOUSE-system",
        workspace_root=folder,
        state_dir=folder / "state",
    )
    runtime.skills.add_folder(folder / "skills")
    return runtime


async def test_no_route_shows_instructions_specs_tracebacks_or_paths(runtime, folder):
    async with served(runtime, **HOOKS) as server:
        await runtime.sessions.append("s", {"role": "system", "content": "HOUSE-note"}, owner="ann")
        chat = await runtime.run("chat", "Hello", run_id="chat", session="s", owner="ann")
        main = await runtime.run("main", run_id="main", owner="ann")
        assert (chat.output, main.error_code, len(main.warnings) > 1) == (
            "Done.",
            "FUNCTION_ERROR",
            True,
        )
        routes = ["session?id=s", "session?id=none", "session-search?text=house", "skills"]
        routes += ["skill?name=method", "inspector/runs/chat/conversation?path=chat"]
        routes += ["inspector/runs/main/node?path=main/last", "runs/main/recording"]
        routes += ["runs/main/snapshot", "runs/main/snapshots"]
        for id in ("chat", "main"):
            routes += [f"runs/{id}", f"runs/{id}/events?follow=false"]
            routes += [f"runs/{id}/events?format=jsonl", f"runs/{id}/events?level=ui&after=2"]
        for route in routes:
            ann, olga = [
                (await server.http.get(f"/v1/{route}", headers=who)).text for who in (ANN, OLGA)
            ]
            assert "HOUSE" in olga or route == "session?id=none", route
            for secret in ("HOUSE", "Traceback", str(folder.parent)):
                assert secret not in ann, route

        server.http.headers.update(ANN)
        for capability in ("chat", "main"):
            message = {"id": "m", "role": "user", "content": "Hello"}
            body = {"threadId": capability, "runId": "r", "messages": [message]}
            told = (await server.http.post(f"/v1/ag-ui/{capability}", json=body)).text
            assert "FileNotFoundError" in told and "HOUSE" not in told
        outline = (await server.http.get("/v1/inspector/runs/main/outline")).json()
        assert outline["capabilities"] == {}
        talk = (await server.http.get("/v1/inspector/runs/chat/conversation?path=chat")).json()
        assert talk["entries"][0]["message"] == {"role": "user", "content": "Hello"}

        result = (await server.http.get("/v1/runs/main")).json()
        snapshot = (await server.http.get("/v1/runs/main/snapshot")).json()
        assert result["error"].endswith("No such file or directory: '[hidden]'")
        assert len(result["warnings"]) == len(main.warnings)
        assert snapshot["warnings"] == result["warnings"]


async def test_an_end_users_events_fit_the_schema_and_have_no_gaps(runtime):
    schema = jsonschema_rs.validator_for(event_schema())
    async with served(runtime, **HOOKS) as server:
        for id in ("chat", "main"):
            await runtime.run(id, "Hello", run_id=id, owner="ann")
            headers = ANN | {"last-event-id": "1"}
            heard = [item async for item in server.sse(f"/v1/runs/{id}/events", headers=headers)]
            stored = await runtime.events(id, after=1)
            assert [(int(seq), event["type"]) for seq, event in heard] == [
                (event.seq, event.type) for event in stored
            ]
            for _, event in heard:
                schema.validate(event)


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("no file /srv/app/a.csv; try again", "no file [hidden]; try again"),
        ("/srv/my app: not a file", "[hidden]: not a file"),
        (r"no file C:\Users\me\a.csv or \\share\b", "no file [hidden]"),
        ("cwd=~/app: postgresql://db.test/runs is down", "cwd=[hidden]: [hidden] is down"),
        ("cannot reach http://db.test:5432", "cannot reach [hidden]"),
        ("1/2 of a[0]/b and / or", "1/2 of a[0]/b and / or"),
    ],
)
async def test_an_error_keeps_all_but_its_paths_and_an_output_is_whole(said, shown):
    def fail():
        raise ValueError(said)

    output = {"path": said, "error": said, "error_code": "MINE"}
    runtime = runtime_with(function(fail), function(lambda: output, id="give"))
    async with served(runtime, **HOOKS) as server:
        server.http.headers.update(ANN)
        failed = await server.settled(await server.start("fail"))
        assert failed["error"].startswith(f"fail: ValueError: {shown}")
        assert (await server.settled(await server.start("give")))["output"] == output


async def test_a_store_error_is_not_explained(runtime, folder):
    async with served(runtime, **HOOKS) as server:
        await runtime.sessions.append("s", {"role": "user", "content": "Hi"}, owner="ann")
        (file,) = (folder / "state").rglob("s.jsonl")
        file.write_text(file.read_text() + "broken\n" + json.dumps({"type": "message"}) + "\n")
        ann, olga = [await server.http.get("/v1/session?id=s", headers=who) for who in (ANN, OLGA)]
    assert (ann.status_code, "s.jsonl" in ann.text, "s.jsonl" in olga.text) == (503, False, True)


async def test_an_end_user_reads_their_own_skill():
    async with served(runtime := runtime_with(), **HOOKS) as server:
        await runtime.skills.add(Skill("hers", "A method.", "The steps."), owner="ann")
        (skill,) = (await server.http.get("/v1/skills", headers=ANN)).json()
    assert skill["body"] == "The steps."
