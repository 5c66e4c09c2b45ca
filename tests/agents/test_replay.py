import json

import pytest

from capability_runtime import AgentSpec, StoreError
from tests.helpers import Model, World, answer
from tests.model_server import call

STEPS = (
    "[{id: each, for_each: '${{ input.items }}', concurrency: 12, call: a, input: '${{ item }}'}]"
)
ITEMS = {"items": [f"item\u2028{n}" for n in range(12)]}
AGENT = AgentSpec(id="a", instructions="Echo.", tools=["act"])


def echo(request):
    last = request.messages[-1]
    return last["content"] if last["role"] == "tool" else call("act", value=last["content"])


async def record(path, agent=AGENT, reply=echo, **config):
    runtime = World().runtime(STEPS, agent, backend=Model(reply), **config)
    await runtime.export((await runtime.run("main", ITEMS)).run_id, path)
    return path


async def test_a_replay_needs_no_model_and_still_runs_functions(tmp_path):
    world = World()
    result = await world.runtime(STEPS, AGENT, replay=await record(tmp_path / "r.jsonl")).run(
        "main", ITEMS
    )
    assert result.output == ITEMS["items"]
    assert sorted(world.calls) == sorted(ITEMS["items"])


async def test_the_same_run_gives_the_same_file(tmp_path):
    one, other = (
        await record(tmp_path / "1.jsonl"),
        await record(tmp_path / "2.jsonl", state_dir=tmp_path),
    )
    assert one.read_bytes() == other.read_bytes()
    lines = [json.loads(line) for line in one.read_bytes().split(b"\n")[:-1]]
    assert [line["path"] for line in lines[1:-1:3]] == [
        f"main/each[{n}]/turn[0]" for n in range(12)
    ]
    assert (lines[0]["version"], lines[-1]["output"]) == (1, ITEMS["items"])


@pytest.mark.parametrize(
    ("change", "items", "words"),
    [
        ({"instructions": "Shout."}, ITEMS["items"], "changed: instructions"),
        ({"tools": ["act", "hold"]}, ITEMS["items"], "changed: tools"),
        ({}, ["other"], "changed: prompt"),
        ({}, [*ITEMS["items"], "more"], "no turn here"),
    ],
)
async def test_a_changed_request_is_diverged_and_never_goes_live(tmp_path, change, items, words):
    live = Model(echo)
    runtime = World().runtime(
        STEPS,
        AGENT.model_copy(update=change),
        replay=await record(tmp_path / "r.jsonl"),
        backend=live,
    )
    result = await runtime.run("main", {"items": items})
    assert (result.error_code, words in result.error, live.requests) == ("DIVERGED", True, [])


async def test_a_run_keeps_replaying_when_another_runtime_resumes_it(tmp_path):
    agent = AgentSpec(id="a", tools=["gated"])
    live = World().runtime(agent, backend=Model(call("gated"), "Done."))
    result = await answer(live, await live.run("a", "Go"), True)
    await live.export(result.run_id, tmp_path / "r.jsonl")
    parked = (
        await World().runtime(agent, replay=tmp_path / "r.jsonl", state_dir=tmp_path).run("a", "Go")
    )
    assert (await answer(World().runtime(state_dir=tmp_path), parked, True)).output == "Done."


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_recording_as_windows_saves_it(tmp_path, encoding):
    path = await record(tmp_path / "r.jsonl")
    path.write_text(path.read_text("utf-8") + "\n", encoding, newline="\r\n")
    assert (await World().runtime(STEPS, AGENT, replay=path).run("main", ITEMS)).status == "success"


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[:-30], r"r\.jsonl:38: this line is damaged"),
        (
            lambda text: text[: text.rindex('{"type": "result"')],
            r"r\.jsonl:37: the recording is cut off",
        ),
        (
            lambda text: text.replace('"version": 1', '"version": 2'),
            r"r\.jsonl:1: it has format 2, newer",
        ),
        (
            lambda text: text.replace('"hash"', '"hush"'),
            r"r\.jsonl:2: this line is incomplete",
        ),
        (lambda text: "", "not a recording"),
    ],
)
async def test_a_bad_recording_is_refused_with_its_line(tmp_path, spoil, words):
    path = await record(tmp_path / "r.jsonl")
    path.write_text(spoil(path.read_text("utf-8")), "utf-8")
    with pytest.raises(StoreError, match=words):
        await World().runtime(STEPS, AGENT, replay=path).run("main", ITEMS)
