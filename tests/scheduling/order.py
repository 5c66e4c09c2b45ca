"""A workflow with every kind of concurrency and wait, whose effects are lines in a file.

As a program it takes one run as far as it can: `python -m tests.scheduling.order FOLDER RUN_ID`.
"""

import asyncio
import json
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from capability_runtime import AgentSpec, ConflictError, ExecutionContext, function
from tests.helpers import runtime_with, workflow
from tests.model_server import calls

STEPS = """
- {id: open, call: effect, input: {name: open}}
- id: prepare
  parallel:
    stock:
      - id: items
        for_each: [a, b, c]
        concurrency: 2
        steps:
          - {id: pick, call: effect, input: {name: "pick ${{ item }}"}}
          - {id: price, call: lookup, input: {name: "${{ item }}"}}
    money:
      - {id: clerk, call: clerk, input: Settle it.}
    address:
      - {id: where, ask: "Where to?"}
      - {id: label, call: effect, input: {name: "label ${{ steps.where }}"}}
- {id: rest, sleep: 0.001}
- {id: ship, call: effect, input: {name: ship}}
"""
EFFECTS = Counter(
    ["open", "pick a", "pick b", "pick c", "charge", "receipt", "audit", "label home", "ship"]
)


async def model(request):
    if request.messages[-1]["role"] == "tool":
        return " and ".join(
            message["content"] for message in request.messages if message["role"] == "tool"
        )
    if request.messages[-1]["content"] == "Audit it.":
        return calls(("effect", {"name": "audit"}))
    return calls(
        ("charge", {"name": "charge"}),
        ("effect", {"name": "receipt"}),
        ("auditor", {"message": "Audit it."}),
    )


def effects_of(folder, run_id):
    log = Path(folder) / f"{run_id}.log"
    return Counter(log.read_text().splitlines() if log.exists() else ())


def order_runtime(folder, pause_s=0, engine=None, **config):
    async def effect(name: str, context: ExecutionContext):
        await asyncio.sleep(pause_s)
        with open(Path(folder) / f"{context.run_id}.log", "a") as log:
            log.write(name + "\n")
        await asyncio.sleep(pause_s)
        return name.upper()

    return runtime_with(
        effect,
        function(effect, id="charge", approval=True),
        function(lambda name: ord(name), id="lookup", idempotent=True),
        AgentSpec(id="clerk", tools=["charge", "effect", "auditor"]),
        AgentSpec(id="auditor", tools=["effect"]),
        workflow(STEPS, output="${{ steps }}", engine=engine),
        backend=model,
        **config,
    )


def careful_answer(folder, wait):
    """What a careful operator would say, who looks at the outside world before settling a doubt."""
    if wait.kind != "in_doubt":
        return {"approval": True, "question": "home"}[wait.kind]
    name = wait.input["name"]
    return {"output": name.upper()} if effects_of(folder, wait.run_id)[name] else "retry"


async def see_through(runtime, folder, run_id):
    result = await runtime.run("main", run_id=run_id)
    while result.status == "pending":
        wait = result.waits[-1]
        value = careful_answer(folder, wait)
        with suppress(ConflictError):  # another process was quicker
            await runtime.answer(run_id, wait.id, value)
        result = await runtime.resume(run_id)
    return result


async def main(folder, *run_ids):
    async with order_runtime(folder, pause_s=0.005, state_dir=folder) as runtime:
        await runtime.run("lookup", {"name": "a"})
        runtime.validate()
        print("ready", flush=True)
        sys.stdin.readline()
        for result in await asyncio.gather(*(see_through(runtime, folder, id) for id in run_ids)):
            print(json.dumps([result.status, result.error, result.output]))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
