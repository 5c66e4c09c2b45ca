"""Stands for the LLM client that a host already has. It knows nothing of the runtime."""

import json
from dataclasses import dataclass, field
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen


@dataclass
class Tool:
    name: str
    purpose: str
    parameters: dict[str, Any]


@dataclass
class Action:
    """The model's wish to use a tool. The arguments are JSON text, as the model wrote it."""

    ref: str
    tool: str
    arguments: str


@dataclass
class Line:
    """One thing that was said. A tool's line names the action that it answers."""

    speaker: str
    text: str
    actions: list[Action] = field(default_factory=list)
    answers: str | None = None


@dataclass
class Answer:
    line: Line
    cut_off: bool
    tokens_in: int | None
    tokens_out: int | None


class HouseError(Exception):
    def __init__(self, message: str, *, temporary: bool) -> None:
        super().__init__(message)
        self.temporary = temporary


class HouseLLM:
    def __init__(self, url: str, key: str | None = None) -> None:
        self._url = f"{url.rstrip('/')}/chat/completions"
        self._headers = {"Content-Type": "application/json"}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"

    def ask(self, model: str, lines: list[Line], tools: list[Tool], **options: Any) -> Answer:
        body = {"model": model, "messages": [_message(line) for line in lines], **options}
        if tools:
            body["tools"] = [_tool(tool) for tool in tools]
        reply = self._post(body)
        choice, usage = reply["choices"][0], reply.get("usage") or {}
        actions = [
            Action(call["id"], call["function"]["name"], call["function"]["arguments"])
            for call in choice["message"].get("tool_calls") or ()
        ]
        return Answer(
            Line("assistant", choice["message"].get("content") or "", actions),
            cut_off=choice.get("finish_reason") == "length",
            tokens_in=usage.get("prompt_tokens"),
            tokens_out=usage.get("completion_tokens"),
        )

    def _post(self, body: dict[str, Any]) -> Any:
        request = Request(self._url, json.dumps(body).encode(), self._headers)
        try:
            with urlopen(request, timeout=300) as response:
                return json.load(response)
        except HTTPError as error:
            with error:
                message = f"HTTP {error.code}: {error.read(300).decode(errors='replace')}"
            raise HouseError(message, temporary=error.code == 429 or error.code >= 500) from None
        except OSError as error:
            raise HouseError(f"no reply from {self._url}: {error}", temporary=True) from None


def _message(line: Line) -> dict[str, Any]:
    message: dict[str, Any] = {"role": line.speaker, "content": line.text}
    if line.answers:
        message["tool_call_id"] = line.answers
    if line.actions:
        message["tool_calls"] = [
            {
                "id": a.ref,
                "type": "function",
                "function": {"name": a.tool, "arguments": a.arguments},
            }
            for a in line.actions
        ]
    return message


def _tool(tool: Tool) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.purpose, "parameters": tool.parameters}
    return {"type": "function", "function": function}
