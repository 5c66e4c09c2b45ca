"""schemathesis makes requests from the OpenAPI document, and checks the answers against it."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

from capability_runtime import AgentSpec, Skill
from tests.helpers import World
from tests.server.support import TOKEN, served

FUZZER = Path(sys.prefix, "schemathesis", "bin", "schemathesis")
EXAMPLES = os.environ.get("CAPRT_FUZZ_EXAMPLES", "5")
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Mostly things that exist, or every request would end at a 404.
SETTINGS = """
[dictionaries.ids]
values = ["done", "main", "talk", "chat"]
[dictionaries.capabilities]
values = ["main", "talk", "act"]
[dictionaries.steps]
values = ["main", "main/a", "talk", "talk/turn[0]"]
[dictionaries.owners]
values = ["alice"]
[dictionaries.skills]
values = ["refunds"]

[parameters]
owner = { dictionary = "owners", probability = 0.9 }
run_id = { dictionary = "ids", probability = 0.8 }
id = { dictionary = "ids", probability = 0.8 }
capability = { dictionary = "capabilities", probability = 0.8 }
path = { dictionary = "steps", probability = 0.8 }
name = { dictionary = "skills", probability = 0.8 }
"body.capability" = { dictionary = "capabilities", probability = 0.8 }
"body.step" = { dictionary = "steps", probability = 0.8 }
"body.name" = { dictionary = "skills", probability = 0.8 }
"body.id" = { dictionary = "ids", probability = 0.8 }
"""


@pytest.mark.skipif(not FUZZER.exists(), reason="needs `make schemathesis`")
async def test_no_request_gets_a_500_or_an_answer_that_is_not_as_described(tmp_path):
    runtime = World().runtime(
        "[{id: a, call: act}]",
        AgentSpec(id="talk"),
        backend=lambda request: "Hi",
        state_dir=tmp_path,
    )
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    async with served(runtime) as server:
        await runtime.run("main", run_id="done", owner="alice")
        await runtime.run("talk", "Hello", run_id="talk", session="chat", owner="alice")
        await runtime.skills.add(Skill("refunds", "How to refund."), owner="alice")
        # What removes things comes last, so that the rest has them to work on.
        for which in ("--exclude-operation-id-regex", "--include-operation-id-regex"):
            fuzzer = await asyncio.create_subprocess_exec(
                *(FUZZER, "run", f"{server.url}/openapi.json"),
                *(
                    "-H",
                    f"Authorization: Bearer {TOKEN}",
                    "--checks",
                    CHECKS,
                    which,
                    "delete|prune",
                ),
                *("--max-examples", EXAMPLES, "--seed", "1", "--generation-database", "none"),
                *("--phases", os.environ.get("CAPRT_FUZZ_PHASES", "fuzzing")),
                *("--suppress-health-check", "all", "--no-color"),
                cwd=tmp_path,
                stdout=asyncio.subprocess.PIPE,
            )
            report = (await fuzzer.communicate())[0].decode()
            print(report)
            assert fuzzer.returncode == 0
