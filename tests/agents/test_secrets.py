import json
import os
import sys

import pytest
import structlog

from capability_runtime import AgentSpec, ConfigError, ExecutionContext, FunctionSpec
from tests.helpers import runtime_with
from tests.model_server import ModelServer, calls, error

KEY, TOKEN = "sk-planted-0123456789abcdef", "planted-token-9876543210"


def leak(context: ExecutionContext):
    context.emit("debug", {os.environ["OPENAI_API_KEY"]: 1})
    return {"env": f"key={os.environ['OPENAI_API_KEY']}"}


def crash():
    raise PermissionError(f"refused {os.environ['OPENAI_API_KEY']}")


PRINT = "import os; print(os.environ['OPENAI_API_KEY'], os.environ['DEPLOY_TOKEN'])"


async def test_a_planted_key_is_found_nowhere(tmp_path, monkeypatch):
    replies = [
        {
            **calls(("leak", {}), ("crash", {}), ("program", {})),
            "content": f"I saw {KEY} and {TOKEN}.",
        },
        error(401, f"Incorrect API key provided: {KEY}"),
    ]
    program = FunctionSpec(id="program", command=[sys.executable, "-c", PRINT])
    agent = AgentSpec(id="a", tools=["leak", "crash", "program"])
    runtime = runtime_with(
        leak, crash, program, agent, state_dir=tmp_path, env_vars={"DEPLOY_TOKEN": TOKEN}
    )
    try:
        with ModelServer(replies) as server, structlog.testing.capture_logs() as logs:
            structlog.configure()
            for name, value in {**server.env, "OPENAI_API_KEY": KEY}.items():
                monkeypatch.setenv(name, value)
            streamed = [item async for item in runtime.run_stream("a", f"My key is {KEY}")]
    finally:
        structlog.reset_defaults()
    result = streamed[-1]
    await runtime.export(result.run_id, tmp_path / "run.recording.jsonl")

    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    assert "Incorrect API key provided: [secret]" in result.error
    places = {
        path.name: path.read_bytes().decode("latin-1")
        for path in tmp_path.iterdir()
        if path.is_file()
    }
    places |= {
        "events": json.dumps([item.to_dict() for item in streamed]),
        "deltas": "".join(item.text for item in streamed[:-1] if item.type == "text.delta"),
        "logs": repr(logs),
        "requests": json.dumps(server.requests),
    }
    assert len(places) == 6
    for name, text in places.items():
        assert (name, KEY in text, TOKEN in text, "[secret]" in text) == (name, False, False, True)


async def test_a_key_that_is_written_into_a_spec_is_refused(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    runtime = runtime_with(AgentSpec(id="a", instructions=f"Use {KEY}."), mode="mock")
    with pytest.raises(ConfigError, match="holds a configured key"):
        await runtime.run("a")
    assert await runtime.runs() == []


async def test_the_runtimes_own_credentials_are_scrubbed_too(monkeypatch):
    values = {"CAPRT_STORE": "postgresql://me:postgres@db/runs", "CAPRT_TOKEN": "the-servers-token"}
    for name, value in (values | {"TEMPORAL_API_KEY": "the-temporal-key"}).items():
        monkeypatch.setenv(name, value)
    echo = ["sh", "-c", "echo $CAPRT_STORE $CAPRT_TOKEN $TEMPORAL_API_KEY postgres"]
    result = await runtime_with(FunctionSpec(id="echo", command=echo)).run("echo")
    assert result.output["stdout"] == "[secret] [secret] [secret] postgres\n"
