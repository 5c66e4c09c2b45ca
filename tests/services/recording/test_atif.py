import json
import os
import stat
import subprocess

import pytest

from capability_runtime import AgentSpec, ModelSpec, StoreError
from capability_runtime.models import ContextWindowError, ModelError
from tests.helpers import Model
from tests.model_server import ModelServer, call, calls
from tests.services.recording.support import (
    HARBOR,
    Desk,
    Screen,
    acting,
    click,
    delegating,
    image_part,
    picture,
    pixels,
    script,
)
from tests.services.recording.test_going_on import TEAM, TEAMWORK

AGENT = AgentSpec(id="a", instructions="Be brief.", tools=["act", "gated"], version="2.1")
HISTORY = [
    {"role": "user", "content": "Earlier"},
    {"role": "assistant", "tool_calls": [{"id": "old", **call("act")["tool_calls"][0]}]},
    {"role": "tool", "tool_call_id": "old", "content": "Then"},
]
MEDIA = [
    {"type": "text", "text": "Look."},
    image_part(picture("blue", "JPEG"), "jpeg"),
    image_part(b"damaged"),
    {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
    {"type": "image_url", "image_url": {"url": "https://example.com/a.png?token=abc"}},
    {"type": "image_url", "image_url": {"url": "/etc/a.png"}},
    {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}},
    {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,"}},
]
WORKFLOW = """
- {id: plain, call: act, input: {value: 1}}
- {id: each, for_each: [x, y], call: aide, input: "${{ item }}"}
- {id: last, call: boss, input: Go}
"""


@pytest.fixture(scope="module")
async def exports(tmp_path_factory):
    """A folder with a document for each kind of run."""
    desk = Desk(tmp_path_factory.mktemp("atif"))

    async def export(name, id, input, *specs, history=None, then=None, **config):
        async with desk.runtime(*specs, trajectory_dir=None, state_dir=None, **config) as runtime:
            result = await runtime.run(id, input, history=history, run_id=name)
            result = await then(runtime) if then else result
            await runtime.export(result.run_id, desk.home / f"{name}.json", format="atif")

    async def fork(runtime):
        return await (await runtime.fork("fork", step="boss/turn[2]")).result()

    first = {**calls(("act", {"value": [1]}), ("act", "{")), "reasoning": "Hm."}
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    with ModelServer([{**first, "usage": usage}, {"content": "Done.", "usage": usage}]) as server:
        model = ModelSpec(id="m", base_url=server.url, price={"input": 1000, "output": 10000})
        await export("plain", "a", "Go", model, AGENT, model="m", history=HISTORY)
    await export("workflow", "main", {}, WORKFLOW, *TEAM, backend=TEAMWORK)
    await export("mock", "main", {}, WORKFLOW, *TEAM, mode="mock")
    await export("fork", "boss", "Go", *TEAM, backend=TEAMWORK, then=fork)
    boss = AgentSpec(id="boss", instructions="boss", tools=["main"])
    model = delegating(boss=script(call("main"), "Done."), aide=script("Helped."))
    await export(
        "nested", "boss", "Go", WORKFLOW.split("- {id: last")[0], boss, TEAM[1], backend=model
    )
    operator = AgentSpec(id="a", tools=["builtin.computer"])
    model, screen = Model(acting(), acting(click(1, 1)), "Done."), Screen(*[picture("green")] * 2)
    await export("media", "a", {"message": MEDIA}, operator, backend=model, computer=screen)
    await export("failed", "a", "Go", AGENT, backend=Model(call("act"), ModelError("it is down")))
    model = Model(ModelError("it is down"), "Done.")
    await export(
        "resumed", "a", "Go", AGENT, backend=model, then=lambda runtime: runtime.resume("resumed")
    )
    await export("parked", "a", "Go", AGENT, backend=Model(call("gated")))
    model = Model(call("act", value="x" * 900), ContextWindowError("too long"), "In short.", "Ok.")
    await export("compacted", "a", "Go", AGENT, backend=model)
    await export("no_agent", "main", {}, "[{id: one, call: act, input: {value: 1}}]")
    await export("no_call", "main", {}, "[{id: one, fail: No.}]")
    await export("function", "act", {"value": 1})
    return desk.home


def read(exports, name):
    return json.loads((exports / f"{name}.json").read_text())


def said(document):
    assert [step["step_id"] for step in document["steps"]] == [
        *range(1, len(document["steps"]) + 1)
    ]
    return [(step["source"], step["message"]) for step in document["steps"]]


def delegated(document):
    """For each result that has any, the paths of the embedded documents that it refers to."""
    embedded = {
        child["trajectory_id"]: child["extra"]["path"]
        for child in document["subagent_trajectories"]
    }
    results = (
        result
        for step in document["steps"]
        for result in step.get("observation", {}).get("results", ())
    )
    refs = filter(None, (result.get("subagent_trajectory_ref") for result in results))
    return [[embedded[ref["trajectory_id"]] for ref in some] for some in refs]


VALIDATE = """
import sys
from pathlib import Path
from harbor.utils.trajectory_validator import TrajectoryValidator

for file in sorted(Path(sys.argv[1]).glob("*.json")):
    (validator := TrajectoryValidator()).validate(file)
    print(file.stem, validator.errors)
"""


async def test_harbor_accepts_every_kind_of_run(exports):
    python, more = HARBOR
    command = [python, "-c", VALIDATE, exports]
    verdicts = subprocess.check_output(command, env=os.environ | more, text=True).splitlines()
    assert (len(verdicts), [verdict for verdict in verdicts if not verdict.endswith(" []")]) == (
        13,
        [],
    )


async def test_an_agents_results_are_in_the_steps_of_their_calls(exports):
    document = read(exports, "plain")
    assert (document["schema_version"], document["session_id"]) == ("ATIF-v1.8", "plain")
    assert [document["agent"][key] for key in ("name", "version", "model_name")] == [
        "a",
        "2.1",
        "m",
    ]
    assert said(document) == [
        ("system", "Be brief."),
        ("user", "Earlier"),
        ("agent", ""),
        ("user", "Go"),
        ("agent", ""),
        ("agent", "Done."),
    ]
    steps = document["steps"]
    assert [step["step_id"] for step in steps if step.get("is_copied_context")] == [2, 3]
    assert steps[2]["observation"] == {"results": [{"source_call_id": "old", "content": "Then"}]}
    (good, bad), results = steps[4]["tool_calls"], steps[4]["observation"]["results"]
    assert (good["arguments"], bad["extra"]) == ({"value": [1]}, {"raw_arguments": "{"})
    assert [result["source_call_id"] for result in results] == [
        good["tool_call_id"],
        bad["tool_call_id"],
    ]
    assert (results[0]["content"], results[1]["extra"]["status"]) == ("[1]", "failed")
    assert steps[4]["reasoning_content"] == "Hm."
    assert steps[4]["metrics"] == {"prompt_tokens": 100, "completion_tokens": 10, "cost_usd": 0.2}
    totals = document["final_metrics"]
    assert (totals["total_prompt_tokens"], totals["total_cost_usd"]) == (200, 0.4)
    assert stat.S_IMODE((exports / "plain.json").stat().st_mode) == 0o600


async def test_agents_are_embedded_in_whatever_called_them(exports):
    document = read(exports, "workflow")
    assert delegated(document) == [["main/each[0]"], ["main/each[1]"], ["main/last"]]
    assert delegated(document["subagent_trajectories"][2]) == [
        ["main/last/turn[0]/aide[0]"],
        ["main/last/turn[1]/aide[0]"],
    ]
    assert [step.get("llm_call_count") for step in document["steps"]] == [None, 0, 0, 0, 0, 0]
    assert document["final_metrics"]["extra"] == {"model_calls": 8}
    assert delegated(read(exports, "nested")) == [
        [f"boss/turn[0]/main[0]/each[{n}]" for n in (0, 1)]
    ]
    mock = read(exports, "mock")["subagent_trajectories"][0]
    assert said(mock) == [("user", "x"), ("agent", "A mock reply from aide.")]


async def test_pictures_and_sound_are_files_beside_the_document(exports):
    prompt, first, second, _ = read(exports, "media")["steps"]
    text, photo, damaged, link, signed, local, sound, file = prompt["message"]
    assert [part["text"] for part in (text, damaged, signed, local, file)] == [
        "Look.",
        "[damaged media]",
        "[image: example.com/a.png]",
        "[image: /etc/a.png]",
        "[file: a.pdf]",
    ]
    assert link["source"] == {"media_type": "image/png", "path": "https://example.com/a.png"}
    assert (exports / sound["source"]["path"]).read_bytes() == b"RIFF"
    assert pixels(exports / photo["source"]["path"]).getpixel((0, 0))[2] > 250
    (one,), (other,) = (
        document["observation"]["results"][0]["content"] for document in (first, second)
    )
    assert (exports / one["source"]["path"]).read_bytes() == picture("green")
    assert (one, len(list((exports / "media.media").iterdir()))) == (other, 3)


async def test_a_document_says_how_its_run_stands(exports):
    statuses = {
        name: read(exports, name)["extra"]["status"]
        for name in ("failed", "resumed", "parked", "no_agent", "no_call")
    }
    assert list(statuses.values()) == ["failed", "completed", "waiting", "completed", "failed"]
    assert "it is down" in read(exports, "failed")["extra"]["error"]
    assert said(read(exports, "resumed"))[1:] == [("user", "Go"), ("agent", "Done.")]
    assert "observation" not in read(exports, "parked")["steps"][-1]
    for name in ("no_agent", "function"):
        _, dispatch, output = read(exports, name)["steps"]
        assert (dispatch["tool_calls"][0]["function_name"], output["message"]) == ("act", "1")


async def test_a_forks_copied_steps_and_a_summary_are_marked(exports):
    steps = read(exports, "fork")["steps"]
    assert ["is_copied_context" in step for step in steps] == [True] * 4 + [False] * 2
    assert [len(step["observation"]["results"]) for step in steps[2:5]] == [2, 1, 1]
    *_, summary, last = read(exports, "compacted")["steps"]
    assert summary["extra"]["context_management"]["type"] == "compaction"
    assert (summary["observation"]["results"], last["message"]) == (
        [{"content": "In short."}],
        "Ok.",
    )


async def test_what_is_at_the_path_is_respected(desk):
    runtime = desk.runtime(AGENT, mode="mock")
    run_id = (await runtime.run("a", "Go")).run_id
    with pytest.raises(StoreError, match=r"cannot write .*: Is a directory"):
        await runtime.export(run_id, desk.home, format="atif")
    (link := desk.home / "link.json").symlink_to("real.json")
    os.mkfifo(pipe := desk.home / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        for path in (link, pipe):
            await runtime.export(run_id, path, format="atif")
        assert reader.read() == (desk.home / "real.json").read_bytes()
