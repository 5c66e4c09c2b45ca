import base64
import json
import re

import pytest

from capability_runtime import AgentSpec, Limits, ModelSpec, function
from capability_runtime.models import ContextWindowError
from tests.helpers import Model, World, answer, events_of, runtime_with
from tests.model_server import ModelServer, call, error

PNG = b"\x89PNG\r\n\x1a\n" + bytes(3000)


async def test_an_agent_pages_through_an_oversized_result():
    text, pages = "".join(f"{n:06} " for n in range(20_000)), []

    def reply(request):
        if request.messages[-1]["role"] != "tool":
            return call("dump")
        pages.append(request.messages[-1]["content"])
        more = re.search(r'id "(\w+)" and offset (\d+)\]$', pages[-1])
        return call("read_artifact", id=more[1], offset=int(more[2])) if more else "Read it all."

    model = Model(reply)
    result = await runtime_with(
        function(lambda: text, id="dump"), AgentSpec(id="a", tools=["dump"]), backend=model
    ).run("a", "Go")
    assert ([len(it.tools) for it in model.requests], max(map(len, pages)) <= 50_000) == (
        [1, 2, 2, 2],
        True,
    )
    assert "".join(page.split("\n[")[0] for page in pages) == text
    (artifact,) = result.artifacts
    assert (result.node_report.artifacts, result.node_report.find(artifact["path"]).output) == (
        [artifact],
        text,
    )


async def test_one_agent_cannot_read_anothers_artifact():
    def reply(request):
        last = request.messages[-1]["content"]
        if last == "Go":
            return call("dump")
        if len(request.messages) == 1:
            return call("read_artifact", id=re.search(r'id "(\w+)"', last)[1], offset=0)
        return last

    steps = "[{id: a, call: first, input: Go}, {id: b, call: second, input: '${{ steps.a }}'}]"
    specs = (
        AgentSpec(id="first", tools=["dump"]),
        AgentSpec(id="second", tools=["builtin.read_artifact"]),
    )
    runtime = runtime_with(
        steps,
        function(lambda: "x" * 999, id="dump"),
        *specs,
        backend=Model(reply),
        limits=Limits(tool_result_chars=400),
    )
    assert "there is no artifact" in (await runtime.run("main")).output


async def test_only_the_newest_screenshots_are_sent():
    def look(n: int):
        return [
            {"type": "text", "text": f"view {n}"},
            {"type": "image_url", "image_url": {"url": f"data:{n}"}},
        ]

    model = Model(*[call("look", n=n) for n in range(5)], "Seen.")
    result = await runtime_with(look, AgentSpec(id="a", tools=["look"]), backend=model).run(
        "a", "Go"
    )
    assert re.findall(r"data:(\d)", json.dumps(model.requests[5].messages)) == ["2", "3", "4"]
    assert re.findall(r"view (\d)", json.dumps(model.requests[5].messages)) == [
        "0",
        "1",
        "2",
        "3",
        "4",
    ]
    assert re.findall(r"data:(\d)", json.dumps(model.requests[3].messages)) == ["0", "1", "2"]
    assert result.node_report.find("a/turn[0]/look[0]").output == look(0)


class Reader:
    """An endpoint with a real window, whose model reads pages until it has seen twelve."""

    def __init__(self, window_chars):
        self.window_chars, self.refused, self.summaries, self.pages = window_chars, 0, 0, 0

    def __call__(self, body):
        messages = body["messages"]
        if len(json.dumps(messages)) > self.window_chars:
            self.refused += 1
            return error(400, "Too long.", "context_length_exceeded")
        asked = [it["id"] for message in messages for it in message.get("tool_calls", ())]
        assert asked == [
            message["tool_call_id"] for message in messages if message["role"] == "tool"
        ]
        if "tools" not in body:
            self.summaries += 1
            return f"Pages up to {self.pages} were read."
        assert messages[0]["content"].startswith("Read the book.")
        self.pages += 1
        return (
            call("page", n=self.pages)
            if self.pages <= 12
            else call("gated")
            if self.pages == 13
            else "The end."
        )


@pytest.mark.parametrize("declared", [True, False])
async def test_compaction_keeps_a_long_run_going_and_deletes_nothing(tmp_path, declared):
    def runtime(**config):
        model = ModelSpec(
            id="m", model="m-1", base_url=server.url, context_window=1500 if declared else None
        )
        page = function(lambda n: f"Page {n}. " + "word " * 200, id="page")
        return World().runtime(
            page, model, AgentSpec(id="a", model="m", tools=["page", "gated"]), **config
        )

    with ModelServer(reader := Reader(6000)) as server:
        parked = await runtime(state_dir=tmp_path).run("a", "Read the book.")
        asked = len(server.requests)
        result = await answer(resumed := runtime(state_dir=tmp_path), parked, True)
    assert (result.output, reader.summaries >= 2, reader.refused == 0) == (
        "The end.",
        True,
        declared,
    )
    assert len(server.requests) - asked <= 3  # nothing before the wait was asked again
    assert "were read." in server.requests[-1]["messages"][0]["content"]
    assert len(await events_of(resumed, result.run_id, "tool.finished")) == 13

    await resumed.export(result.run_id, tmp_path / "book.jsonl")
    replaying = runtime(replay=tmp_path / "book.jsonl")
    assert (
        await answer(replaying, await replaying.run("a", "Read the book."), True)
    ).output == "The end."


async def test_a_prompt_that_cannot_fit_is_a_clear_error():
    model = Model(lambda request: ContextWindowError("too long"))
    result = await runtime_with(AgentSpec(id="a"), backend=model).run("a", "A long question")
    assert (result.error_code, "larger window" in result.error, len(model.requests)) == (
        "MODEL_ERROR",
        True,
        1,
    )


async def test_attachments_are_sent_and_a_later_edit_does_not_change_the_run(tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    (tmp_path / "b.pdf").write_bytes(b"%PDF-1.7")
    model = Model(call("gated"), "Seen.")
    agent = AgentSpec(
        id="a", prompt="Look.", attachments=["a.png", "${{ input.more }}"], tools=["gated"]
    )
    runtime = World().runtime(agent, backend=model, workspace_root=tmp_path)
    parked = await runtime.run("a", {"more": ["b.pdf"]})
    (tmp_path / "a.png").unlink()
    assert (await answer(runtime, parked, True)).output == "Seen."
    text, image, file = model.requests[1].messages[0]["content"]
    assert (text["text"], file["file"]["filename"]) == ("Look.", "b.pdf")
    assert image["image_url"]["url"] == f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    stored = json.dumps([event.to_dict() for event in await events_of(runtime, parked.run_id)])
    assert stored.count("data:image/png") == 1


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("../outside.png", "outside"),
        ("link.png", "outside"),
        ("absent.png", "not a file"),
        ("notes.txt", "not a PNG"),
        ("a\0b", "not a valid path"),
        (3, "path of a file"),
    ],
)
async def test_a_bad_attachment(tmp_path, name, words):
    (workspace := tmp_path / "work").mkdir()
    (tmp_path / "outside.png").write_bytes(PNG)
    (workspace / "link.png").symlink_to(tmp_path / "outside.png")
    (workspace / "notes.txt").write_text("text")
    runtime = runtime_with(
        AgentSpec(id="a", attachments="${{ input.file }}"),
        backend=(model := Model()),
        workspace_root=workspace,
    )
    result = await runtime.run("a", {"file": name})
    assert (result.error_code, words in result.error, model.requests) == ("INVALID_INPUT", True, [])


async def test_a_run_keeps_the_limits_that_shaped_its_requests(tmp_path):
    specs = function(lambda: "x" * 999, id="dump"), AgentSpec(id="a", tools=["dump", "gated"])
    config = {"backend": Model(call("dump"), call("gated"), "Done."), "state_dir": tmp_path}
    parked = (
        await World().runtime(*specs, limits=Limits(tool_result_chars=400), **config).run("a", "Go")
    )
    assert (await answer(World().runtime(*specs, **config), parked, True)).output == "Done."


async def test_a_summary_with_no_text_replaces_nothing():
    model = Model(call("act"), ContextWindowError("too long"), call("act"))
    result = await World().runtime(AgentSpec(id="a", tools=["act"]), backend=model).run("a", "Go")
    assert result.error == "a/compaction[0]: the summary has no text"
