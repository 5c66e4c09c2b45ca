"""LangGraph's graphs, and LangChain's agent on top of them.

Its functional API is no faster in memory, and starts a task before the last one's result is stored.
"""

import operator
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Self, TypedDict

from langchain.agents import AgentState, create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langgraph.channels import DeltaChannel
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import _messages_delta_reducer
from langgraph.types import Send

from benchmarks.overhead import work
from benchmarks.overhead.work import Countdown, Run


@asynccontextmanager
async def _checkpointer(folder: Path | None) -> AsyncIterator[Any]:
    """In memory there is none, so nothing is recorded."""
    if not folder:
        yield None
        return
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async with AsyncSqliteSaver.from_conn_string(str(folder / "langgraph.db")) as saver:
        await saver.setup()  # which turns WAL on
        await saver.conn.execute("PRAGMA synchronous=FULL")
        yield saver


async def _invoke(graph: Any, input: object) -> Any:
    if not graph.checkpointer:
        return await graph.ainvoke(input, {"recursion_limit": 10**6})
    config = {"recursion_limit": 10**6, "configurable": {"thread_id": uuid.uuid4().hex}}
    return await graph.ainvoke(input, config, durability="sync")


class Number(TypedDict):
    x: int


@asynccontextmanager
async def chain(steps: int, folder: Path | None) -> AsyncIterator[Run]:
    async def increment(state: Number) -> Number:
        return {"x": work.increment(state["x"])}

    builder, names = StateGraph(Number), [f"s{n}" for n in range(steps)]
    for name in names:
        builder.add_node(name, increment)
    for source, target in pairwise([START, *names, END]):
        builder.add_edge(source, target)
    async with _checkpointer(folder) as saver:
        graph = builder.compile(checkpointer=saver)

        async def run() -> Any:
            return (await _invoke(graph, {"x": 0}))["x"]

        yield run


class Batch(TypedDict):
    numbers: list[int]
    results: Annotated[list[int], operator.add]


@asynccontextmanager
async def fan_out(items: int, folder: Path | None) -> AsyncIterator[Run]:
    async def increment(state: Number) -> dict[str, list[int]]:
        return {"results": [work.increment(state["x"])]}

    async def spread(state: Batch) -> list[Send]:
        return [Send("increment", {"x": x}) for x in state["numbers"]]

    builder = StateGraph(Batch).add_node(increment).add_conditional_edges(START, spread)
    async with _checkpointer(folder) as saver:
        graph = builder.compile(checkpointer=saver)

        async def run(numbers: list[int]) -> Any:
            return (await _invoke(graph, {"numbers": numbers}))["results"]

        yield run


class Scripted(BaseChatModel):
    countdown: Countdown = Countdown()

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *args: Any, **kwargs: Any) -> Self:
        return self

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        raise NotImplementedError("this model is async only")

    async def _agenerate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> Any:
        if n := await self.countdown.reply(messages[-1].content):
            call = {"id": f"call_{n}", "name": "count", "args": {"n": n}}
            message = AIMessage("", tool_calls=[call])
        else:
            message = AIMessage(work.ANSWER)
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _astream(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> Any:
        async for chunk in work.chunks(messages[-1].content):
            yield ChatGenerationChunk(message=AIMessageChunk(chunk))


class Deltas(AgentState):
    """A channel in beta. Without it each checkpoint holds the whole conversation."""

    messages: Annotated[list, DeltaChannel(_messages_delta_reducer, snapshot_frequency=10**6)]


@asynccontextmanager
async def agent(model: Countdown, folder: Path | None, url: str | None) -> AsyncIterator[Run]:
    if url:
        from langchain_openai import ChatOpenAI

        chat = ChatOpenAI(model="m", base_url=url, api_key="none")
    else:
        chat = Scripted(countdown=model)
    async with _checkpointer(folder) as saver:
        graph = create_agent(
            chat,
            [model.tool()],
            system_prompt=work.INSTRUCTIONS,
            state_schema=Deltas,
            checkpointer=saver,
        )

        async def run(prompt: str) -> Any:
            return (await _invoke(graph, {"messages": [("user", prompt)]}))["messages"][-1].content

        yield run


@asynccontextmanager
async def stream() -> AsyncIterator[Run]:
    graph = create_agent(Scripted(), system_prompt=work.INSTRUCTIONS)

    async def run(prompt: str) -> list[str]:
        heard = graph.astream({"messages": [("user", prompt)]}, stream_mode="messages")
        return [chunk.content async for chunk, _ in heard if chunk.content]

    yield run
