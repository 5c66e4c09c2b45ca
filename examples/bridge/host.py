"""Runs an agent and its tool through the host's own LLM client."""

import os
import sys
from functools import partial
from typing import Any

from house_llm import Action, HouseError, HouseLLM, Line, Tool

from capability_runtime import AgentSpec, Runtime, RuntimeConfig, Usage, function
from capability_runtime.models import ChatReply, ChatRequest, ModelError


def bridge(llm: HouseLLM, request: ChatRequest) -> ChatReply:
    """One attempt at one turn. The runtime runs the tools, retries and keeps the journal."""
    lines = [to_line(message) for message in request.messages]
    tools = [to_tool(tool["function"]) for tool in request.tools]
    try:
        answer = llm.ask(request.model, lines, tools, **request.settings)
    except HouseError as error:
        raise ModelError(str(error), retryable=error.temporary) from None
    usage = Usage(model_calls=1, input_tokens=answer.tokens_in, output_tokens=answer.tokens_out)
    return ChatReply(to_message(answer.line), usage, truncated=answer.cut_off)


def to_tool(tool: dict[str, Any]) -> Tool:
    return Tool(tool["name"], tool.get("description", ""), tool["parameters"])


def to_line(message: dict[str, Any]) -> Line:
    actions = [
        Action(call["id"], call["function"]["name"], call["function"]["arguments"])
        for call in message.get("tool_calls", ())
    ]
    return Line(message["role"], message["content"] or "", actions, message.get("tool_call_id"))


def to_message(line: Line) -> dict[str, Any]:
    calls = [
        {"id": action.ref, "function": {"name": action.tool, "arguments": action.arguments}}
        for action in line.actions
    ]
    return {"role": "assistant", "content": line.text, "tool_calls": calls}


@function(read_only=True)
def count_stock(item: str) -> str:
    """How many of an item the warehouse holds."""
    stock = {"lamp": 17, "mug": 230, "chair": 4}
    return f"{stock.get(item.lower().removesuffix('s'), 0)} in stock"


clerk = AgentSpec(
    id="clerk",
    instructions="Count the stock, then answer in one sentence.",
    tools=["count_stock"],
    settings={"temperature": 0},
)


def main() -> None:
    if not (os.environ.get("CAPRT_MODEL") and os.environ.get("OPENAI_BASE_URL")):
        sys.exit("Set CAPRT_MODEL and OPENAI_BASE_URL, and OPENAI_API_KEY if it needs one.")
    llm = HouseLLM(os.environ["OPENAI_BASE_URL"], os.environ.get("OPENAI_API_KEY"))
    runtime = Runtime(RuntimeConfig(backend=partial(bridge, llm)))
    runtime.register(count_stock, clerk)

    result = runtime.run_sync("clerk", " ".join(sys.argv[1:]) or "How many lamps are in stock?")
    if result.error:
        sys.exit(result.error)
    print(result.output)
    print(f"({result.usage.model_calls} model calls, {result.usage.total_tokens} tokens)")


if __name__ == "__main__":
    main()
