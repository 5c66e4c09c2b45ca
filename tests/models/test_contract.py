from contextlib import asynccontextmanager

import openai

from capability_runtime.models import ChatCompletionsBackend, Profile, ResponsesBackend
from capability_runtime.testing.backend_contract import ChatBackendContract, Served
from tests.model_server import ModelServer, Raw, calls, error

FAILURES = {
    "overloaded": error(503),
    "rejected": error(400),
    "too_long": error(400, code="context_length_exceeded"),
    "silence": Raw(then="hang"),
}


def scripted(turn):
    if turn.failure:
        return FAILURES[turn.failure]
    usage = turn.tokens and {"prompt_tokens": turn.tokens[0], "completion_tokens": turn.tokens[1]}
    ending = {"finish_reason": "length"} if turn.truncated else {}
    return {**calls(*turn.calls), "content": turn.text, "usage": usage, **ending}


class OverHttp(ChatBackendContract):
    profile = None

    @asynccontextmanager
    async def serving(self, *turns):
        with ModelServer(map(scripted, turns), split=5) as server:
            async with openai.AsyncOpenAI(base_url=server.url, api_key="test") as client:
                yield Served(self.backend(client, self.profile), server.requests)


class TestChatCompletions(OverHttp):
    backend = ChatCompletionsBackend


class TestResponses(OverHttp):
    backend = ResponsesBackend


class TestChatCompletionsUnstreamed(TestChatCompletions):
    profile = Profile(stream=False)


class TestResponsesUnstreamed(TestResponses):
    profile = Profile(stream=False)
