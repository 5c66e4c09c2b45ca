"""The OpenAI Agents SDK. On disk it has a session, which keeps the conversation but not the run."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from agents import (
    Agent,
    Model,
    ModelResponse,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    Usage,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
    ResponseTextDeltaEvent,
)

from benchmarks.overhead import work
from benchmarks.overhead.work import Countdown, Run

set_tracing_disabled(True)


def _message(text: str) -> ResponseOutputMessage:
    content = [ResponseOutputText(type="output_text", text=text, annotations=[])]
    return ResponseOutputMessage(
        id="message", type="message", role="assistant", status="completed", content=content
    )


class Scripted(Model):
    def __init__(self, model: Countdown) -> None:
        self._model = model

    async def get_response(self, system_instructions: str, input: Any, *_: Any, **__: Any) -> Any:
        if n := await self._model.reply(input[-1].get("output") or input[-1]["content"]):
            item = ResponseFunctionToolCall(
                type="function_call", call_id=f"call_{n}", **work.tool_call(n)["function"]
            )
        else:
            item = _message(work.ANSWER)
        return ModelResponse([item], Usage(requests=1), response_id=None)

    async def stream_response(
        self, system_instructions: str, input: Any, *_: Any, **__: Any
    ) -> AsyncIterator[Any]:
        said: list[str] = []
        async for chunk in work.chunks(input[-1]["content"]):
            yield ResponseTextDeltaEvent(
                type="response.output_text.delta",
                delta=chunk,
                item_id="message",
                output_index=0,
                content_index=0,
                logprobs=[],
                sequence_number=len(said),
            )
            said.append(chunk)
        response = Response.model_construct(id="response", output=[_message("".join(said))])
        yield ResponseCompletedEvent(
            type="response.completed", response=response, sequence_number=len(said)
        )


@asynccontextmanager
async def agent(model: Countdown, folder: Path | None, url: str | None) -> AsyncIterator[Run]:
    if url:
        chat = OpenAIChatCompletionsModel("m", AsyncOpenAI(base_url=url, api_key="none"))
    else:
        chat = Scripted(model)
    tools = [function_tool(model.tool())]
    main = Agent("main", instructions=work.INSTRUCTIONS, model=chat, tools=tools)
    session = SQLiteSession("main", folder / "session.db") if folder else None

    async def run(prompt: str) -> Any:
        return (await Runner.run(main, prompt, max_turns=10**6, session=session)).final_output

    yield run
    if session:
        session.close()


@asynccontextmanager
async def stream() -> AsyncIterator[Run]:
    main = Agent("main", instructions=work.INSTRUCTIONS, model=Scripted(Countdown()))

    async def run(prompt: str) -> list[str]:
        return [
            event.data.delta
            async for event in Runner.run_streamed(main, prompt).stream_events()
            if event.type == "raw_response_event"
            and event.data.type == "response.output_text.delta"
        ]

    yield run
