"""Sends three reminders, of which about half are shown to you first."""

import asyncio

from spot_checks import SpotChecks

from capability_runtime import LoopStep, Runtime, RuntimeConfig, Step, ValueStep, WorkflowSpec


def send(text: str) -> None:
    print(f"Sent: {text}")


REMIND = WorkflowSpec(
    id="remind",
    steps=[
        LoopStep(
            id="each",
            for_each="${{ input.invoices }}",
            steps=[
                ValueStep(id="draft", value="Invoice ${{ item }} is due."),
                Step(id="sent", call="send", input={"text": "${{ steps.draft }}"}),
            ],
        )
    ],
)


async def main() -> None:
    engine = SpotChecks(step_ids={"draft"}, share=0.5)
    async with Runtime(RuntimeConfig(workflow_engine=engine)) as runtime:
        runtime.register(send, REMIND)
        result = await runtime.run("remind", {"invoices": [101, 102, 103]})
        while result.waits:
            wait = result.waits[0]
            said = await asyncio.to_thread(input, f"{wait.prompt} [y/n] ")
            run = await runtime.answer(result.run_id, wait.id, said.lower().startswith("y"))
            result = await run.result()
    print(result.error or result.status)


if __name__ == "__main__":
    asyncio.run(main())
