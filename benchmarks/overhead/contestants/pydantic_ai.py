"""Pydantic AI, which is durable on DBOS."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from pydantic_ai import Agent, ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models import Model
from pydantic_ai.models.function import AgentInfo, FunctionModel
from pydantic_ai.usage import RequestUsage, UsageLimits

from benchmarks.overhead import work
from benchmarks.overhead.work import Countdown, Run

NO_LIMITS = UsageLimits(request_limit=None)


def _scripted(model: Countdown) -> Model:
    async def reply(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
        n = await model.reply(messages[-1].parts[-1].content)
        part = ToolCallPart("count", {"n": n}, f"call_{n}") if n else TextPart(work.ANSWER)
        # With no usage, it would be estimated from the whole conversation at each turn.
        return ModelResponse([part], usage=RequestUsage(input_tokens=1, output_tokens=1))

    return FunctionModel(reply)


def _served(url: str) -> Model:
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="none"))


def _runner(model: Model, **options: Any) -> Run:
    main = Agent(model, name="main", instructions=work.INSTRUCTIONS, **options)

    async def run(prompt: str) -> str:
        return (await main.run(prompt, usage_limits=NO_LIMITS)).output

    return run


@asynccontextmanager
async def agent(model: Countdown, folder: Path | None, url: str | None) -> AsyncIterator[Run]:
    chat = _served(url) if url else _scripted(model)
    if not folder:
        yield _runner(chat, tools=[model.tool()])
        return
    from dbos import DBOS
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    from benchmarks.overhead.contestants.dbos import launched

    tool = DBOS.step()(model.tool())  # a tool's result is recorded only if it is a step
    run = DBOS.workflow()(_runner(chat, tools=[tool], capabilities=[DBOSDurability()]))
    with launched(folder):
        yield run


@asynccontextmanager
async def stream() -> AsyncIterator[Run]:
    def reply(messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[str]:
        return work.chunks(messages[-1].parts[-1].content)

    main = Agent(FunctionModel(stream_function=reply), name="main", instructions=work.INSTRUCTIONS)

    async def run(prompt: str) -> list[str]:
        async with main.run_stream(prompt) as result:
            return [text async for text in result.stream_text(delta=True, debounce_by=None)]

    yield run
