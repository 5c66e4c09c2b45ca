"""What every `ChatBackend` must do, as tests that you can run against your own."""

import json
from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Literal

import anyio

from capability_runtime.errors import ContextWindowError, ModelError
from capability_runtime.protocol.chat import ChatBackend, ChatReply, ChatRequest
from capability_runtime.specs.values import JsonObject, clone, to_json

_ADD: JsonObject = {
    "type": "function",
    "function": {
        "name": "add_numbers",
        "description": "Gives the sum of two numbers.",
        "parameters": {
            "type": "object",
            "properties": {"augend": {"type": "number"}, "addend": {"type": "number"}},
        },
    },
}


@dataclass(frozen=True, slots=True)
class Turn:
    """What the provider behind the backend is to do with one request."""

    text: str | None = None
    calls: tuple[tuple[str, JsonObject], ...] = ()
    """The name and arguments of each tool call."""
    tokens: tuple[int, int] | None = None
    """Input and output tokens to report, or `None` to report none."""
    truncated: bool = False
    failure: Literal["overloaded", "rejected", "too_long", "silence"] | None = None
    """In place of a reply: a transient error, a bad request, too long a prompt, or no answer."""


@dataclass(frozen=True, slots=True)
class Served:
    """A backend under test, and what its stand-in provider has received."""

    backend: ChatBackend
    received: list[JsonObject]
    """The requests that have reached the provider so far, in whatever shape it takes them."""


@dataclass(slots=True)
class _Listener:
    deltas: list[str] = field(default_factory=list)

    def text(self, delta: str) -> None:
        self.deltas.append(delta)

    def reasoning(self, delta: str) -> None:
        pass

    def restart(self) -> None:
        self.deltas.clear()


class ChatBackendContract(ABC):
    """Tests that every `ChatBackend` must pass.

    Subclass it under a name that pytest collects, and implement `serving`. The tests are
    coroutines, so run them with anyio's or pytest-asyncio's plugin in auto mode.
    """

    model = "scripted"
    """The model's name in every request."""

    @abstractmethod
    def serving(self, *turns: Turn) -> AbstractAsyncContextManager[Served]:
        """Open your backend, connected to a stand-in provider that plays `turns` in order."""

    def _request(self, *tools: JsonObject, **settings: object) -> ChatRequest:
        messages = [
            {"role": "system", "content": "Answer briefly."},
            {"role": "user", "content": "What is two and three?"},
        ]
        return ChatRequest(messages, list(tools), self.model, settings)

    async def _reply(self, turn: Turn) -> ChatReply:
        async with self.serving(turn) as served:
            return await served.backend.complete(self._request(_ADD), _Listener())

    async def _failure(self, turn: Turn) -> ModelError:
        async with self.serving(turn, Turn("Five.")) as served:
            try:
                await served.backend.complete(self._request(), _Listener())
            except ModelError as error:
                assert len(served.received) == 1, "a backend makes one attempt"
                return error
        raise AssertionError("the backend must raise ModelError, and leave retries to the runtime")

    async def test_text_is_returned_and_what_is_streamed_matches_it(self) -> None:
        text, listener = 'Five, 五, 5️⃣ 🎉\u2028"done"\n', _Listener()
        async with self.serving(Turn(text)) as served:
            reply = await served.backend.complete(self._request(), listener)
        assert reply.message["role"] == "assistant"
        assert reply.message["content"] == text
        assert not reply.message.get("tool_calls")
        assert not reply.truncated
        assert "".join(listener.deltas) in (text, ""), "stream all of the text, or none"

    async def test_messages_tools_and_settings_reach_the_provider(self) -> None:
        async with self.serving(Turn("Five.")) as served:
            await served.backend.complete(self._request(_ADD, temperature=0.375), _Listener())
            sent = json.dumps(served.received)
        for part in ("Answer briefly.", "two and three", "add_numbers", "augend", "0.375"):
            assert part in sent

    async def test_a_response_format_reaches_the_provider(self) -> None:
        schema = {"type": "object", "properties": {"grand_total": {"type": "number"}}}
        shape = {"type": "json_schema", "json_schema": {"name": "sum", "schema": schema}}
        async with self.serving(Turn('{"grand_total": 5}')) as served:
            reply = await served.backend.complete(self._request(response_format=shape), _Listener())
            assert "grand_total" in json.dumps(served.received)
        assert json.loads(reply.message["content"]) == {"grand_total": 5}

    async def test_calls_come_in_order_in_a_message_that_is_json(self) -> None:
        asked = (("add_numbers", {"augend": 2, "addend": 3}), ("add_numbers", {"augend": "é"}))
        reply = await self._reply(Turn(calls=asked))
        functions = [call["function"] for call in reply.message["tool_calls"]]
        assert tuple((f["name"], json.loads(f["arguments"])) for f in functions) == asked
        assert to_json(reply.message) == reply.message

    async def test_a_reply_can_be_sent_back_with_its_result_and_is_not_changed(self) -> None:
        turns = Turn("Adding.", (("add_numbers", {"augend": 20481}),)), Turn("Done.")
        async with self.serving(*turns) as served:
            request = self._request(_ADD, max_tokens=99)
            message = to_json((await served.backend.complete(request, _Listener())).message)
            id = message["tool_calls"][0]["id"]
            request.messages.append(message)
            request.messages.append({"role": "tool", "tool_call_id": id, "content": "sum-77713"})
            before = clone([request.messages, request.tools, request.settings])
            reply = await served.backend.complete(request, _Listener())
            sent = json.dumps(served.received[1])
        assert reply.message["content"] == "Done."
        assert [request.messages, request.tools, request.settings] == before
        for part in ("Adding.", "20481", "sum-77713"):
            assert part in sent

    async def test_keys_that_start_with_an_underscore_stay_private(self) -> None:
        request = self._request()
        request.messages.append({"role": "assistant", "content": "Five.", "_mine": "private-note"})
        request.messages.append({"role": "user", "content": "Sure?"})
        async with self.serving(Turn("Yes.")) as served:
            await served.backend.complete(request, _Listener())
            assert "private-note" not in json.dumps(served.received)

    async def test_usage_is_reported(self) -> None:
        usage = (await self._reply(Turn("Five.", tokens=(31, 7)))).usage
        assert (usage.model_calls, usage.input_tokens, usage.output_tokens) == (1, 31, 7)

    async def test_no_usage_is_unknown_and_not_zero(self) -> None:
        usage = (await self._reply(Turn("Five."))).usage
        assert (usage.model_calls, usage.input_tokens, usage.output_tokens) == (1, None, None)

    async def test_a_reply_cut_at_the_cap_says_so(self) -> None:
        assert (await self._reply(Turn("The answer is", truncated=True))).truncated

    async def test_a_transient_error_is_retryable(self) -> None:
        assert (await self._failure(Turn(failure="overloaded"))).retryable

    async def test_a_rejected_request_is_not_retryable(self) -> None:
        error = await self._failure(Turn(failure="rejected"))
        assert not error.retryable
        assert not isinstance(error, ContextWindowError)

    async def test_too_long_a_prompt_is_a_context_window_error(self) -> None:
        assert isinstance(await self._failure(Turn(failure="too_long")), ContextWindowError)

    async def test_a_request_can_be_cancelled_and_the_backend_used_again(self) -> None:
        async with self.serving(Turn(failure="silence"), Turn("Five.")) as served:
            with anyio.fail_after(30):
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(served.backend.complete, self._request(), _Listener())
                    while not served.received:
                        await anyio.sleep(0.005)
                    tasks.cancel_scope.cancel()
                reply = await served.backend.complete(self._request(), _Listener())
        assert reply.message["content"] == "Five."

    async def test_concurrent_requests_do_not_mix(self) -> None:
        texts = [f"Reply number {n}, long enough to come in pieces." for n in range(5)]
        got: list[str] = []

        async def ask(backend: ChatBackend) -> None:
            got.append((await backend.complete(self._request(), _Listener())).message["content"])

        async with self.serving(*map(Turn, texts)) as served, anyio.create_task_group() as tasks:
            for _ in texts:
                tasks.start_soon(ask, served.backend)
        assert sorted(got) == texts
