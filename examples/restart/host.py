"""A host that exits while a payment waits for approval, and finishes it in a new process."""

import argparse
import asyncio
from dataclasses import dataclass
from pathlib import Path

from capability_runtime import (
    CapabilityResult,
    ExecutionContext,
    Runtime,
    RuntimeConfig,
    Step,
    WorkflowSpec,
    function,
)

STATE = Path(".caprt/restart")


@dataclass
class Books:
    """Stands for what no journal can hold, such as one tenant's database connection."""

    owner: str | None

    def note(self, line: str) -> None:
        with (STATE / "books.txt").open("a", encoding="utf-8") as file:
            file.write(f"{self.owner}: {line}\n")


@function
def reserve(amount: int, context: ExecutionContext) -> None:
    """Set the money aside."""
    context.deps.note(f"reserved {amount}")


@function(approval=True)
def pay(amount: int, context: ExecutionContext) -> str:
    """Send the money."""
    context.deps.note(f"paid {amount}")
    return f"Paid {amount}."


payment = WorkflowSpec(
    id="payment",
    input_schema={"amount": "integer"},
    steps=[
        Step(id="reserved", call="reserve", input={"amount": "${{ input.amount }}"}),
        Step(id="paid", call="pay", input={"amount": "${{ input.amount }}"}),
    ],
)


async def start(runtime: Runtime, owner: str) -> None:
    show(await runtime.run("payment", {"amount": 250}, owner=owner))


async def approve(runtime: Runtime, owner: str) -> None:
    # A host does this once as it starts, for any run that a crash cut short.
    for run in await runtime.recover(owner=owner):
        show(await run.result())

    waits = [wait for wait in await runtime.waits(owner=owner) if wait.kind == "approval"]
    if not waits:
        print(f"No approval is waiting for {owner}.")
    for wait in waits:
        print(f"Approving: {wait.prompt}")
        run = await runtime.answer(wait.run_id, wait.id, True, by="finance", owner=owner)
        show(await run.result())


def show(result: CapabilityResult) -> None:
    detail = result.waits[0].prompt if result.waits else result.error or result.output
    print(f"{result.status}: {detail}")


async def main() -> None:
    actions = {"start": start, "approve": approve}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("owner", help="the tenant whose runs these are")
    arguments = parser.parse_args()

    config = RuntimeConfig(state_dir=STATE, deps_factory=lambda owner, run_id: Books(owner))
    async with Runtime(config) as runtime:
        runtime.register(reserve, pay, payment)
        await actions[arguments.action](runtime, arguments.owner)


if __name__ == "__main__":
    asyncio.run(main())
