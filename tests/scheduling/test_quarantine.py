"""A run that kills its process fails alone."""

import subprocess
import sys
from collections import Counter

import pytest

from tests.helpers import runtime_with

HOST = """
import asyncio, os, signal, sys
from capability_runtime import *

@function(idempotent=True)
async def poison():
    await asyncio.sleep(0.05)
    while len(await runtime.runs()) < 6:
        await asyncio.sleep(0.01)
    os.kill(os.getpid(), signal.SIGKILL)

@function(idempotent=True)
async def slow():
    await asyncio.sleep(0.3 if await runtime.runs(status="failed") or lives > 2 else 60)

async def model(request):
    return await slow() or "fine"

runtime, lives = Runtime(RuntimeConfig(state_dir="state", backend=model)), int(sys.argv[1])
@function(idempotent=True)
async def item(n: int):
    await (asyncio.sleep(0.01) if n else poison())

items = {"id": "l", "for_each": list(range(2000)), "concurrency": 2, "call": "item"}
batch = WorkflowSpec(id="batch", steps=[items | {"input": {"n": "${{ item }}"}}])
runtime.register(poison, slow, item, batch, AgentSpec(id="agent"))

async def main():
    async with runtime:
        if lives == 1:
            runs = [await runtime.start(id) for id in [sys.argv[2]] * 5 + [sys.argv[3]]]
        else:
            runs = await runtime.recover()
        for run in runs:
            await run.result()

asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("healthy", "culprit"), [("agent", "poison"), ("slow", "poison"), ("slow", "batch")]
)
async def test_only_the_run_that_kills_its_process_is_failed(tmp_path, healthy, culprit):
    lives = (
        subprocess.run(
            [sys.executable, "-c", HOST, str(n), healthy, culprit], cwd=tmp_path, check=False
        )
        for n in range(1, 9)
    )
    assert any(life.returncode == 0 for life in lives)
    runtime = runtime_with(state_dir=tmp_path / "state")
    runs = await runtime.runs()
    assert Counter((run.capability, run.status) for run in runs) == {
        (healthy, "success"): 5,
        (culprit, "failed"): 1,
    }
    assert "its process died" in (await runtime.result(runs[0].run_id)).error
