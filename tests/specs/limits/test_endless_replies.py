"""A model that never stops is cut off, and the work until then grows no faster than its reply."""

from itertools import chain, count, repeat

import pytest

from tests.model_server import ModelServer, Raw, delta, frame
from tests.specs.limits import child

WORDS = "la " * 300
PROFILE = {"max_reply_bytes": 12 * 1024 * 1024}


def frames(event, *opening):
    """`event` without end. It may be a function of a count."""
    events = map(event, count()) if callable(event) else repeat(event)
    batches = iter(lambda: b"".join(frame(next(events)) for _ in range(64)), None)
    return chain(map(frame, opening), batches)


def arguments(text, index=0, **more):
    return delta(tool_calls=[{"index": index, "function": {"arguments": text, **more}}])


def piece(kind):
    return {"type": f"response.{kind}.delta", "item_id": "i", "delta": WORDS}


CALL = {"type": "response.output_item.added", "item": {"id": "i", "type": "function_call"}}
STREAMS = {
    "text": ("chat", delta(content=WORDS)),
    "blanks": ("chat", delta(content="\n" * 500)),
    "reasoning": ("chat", delta(reasoning=WORDS)),
    "an open think tag": ("chat", delta(content=WORDS), delta(content="<think>")),
    "reasoning details": ("chat", delta(reasoning_details=[{"index": 0, "text": WORDS}])),
    "new reasoning details": (
        "chat",
        lambda n: delta(reasoning_details=[{"index": n, "text": WORDS}]),
    ),
    "a refusal": ("chat", delta(refusal=WORDS)),
    "arguments": ("chat", arguments(WORDS)),
    "objects as arguments": ("chat", lambda n: arguments(f'{{"{n}": "{WORDS}"}}')),
    "new calls": ("chat", lambda n: arguments(WORDS, n, name="f")),
    "comments": ("chat", f": {WORDS}\n\n".encode()),
    "blank lines": ("chat", b" " * 999 + b"\n"),
    "one line": ("chat", WORDS.encode(), b"data: "),
    "one event": ("chat", f"data: {WORDS}\n".encode()),
    "one body": ("chat", WORDS.encode(), b'{"choices": "'),
    "responses: text": ("responses", piece("output_text")),
    "responses: reasoning": ("responses", piece("reasoning_summary_text")),
    "responses: arguments": ("responses", piece("function_call_arguments"), CALL),
    "responses: comments": ("responses", f": {WORDS}\n\n".encode()),
    "responses: one line": ("responses", WORDS.encode(), b"data: "),
}


@pytest.mark.parametrize("how", STREAMS)
def test_an_endless_stream(capped, how):
    api, *events = STREAMS[how]
    with ModelServer([Raw(frames(*events))]) as server:
        error = capped(child.ask, base_url=server.url, api=api, profile=PROFILE)
    assert error.startswith("MODEL_ERROR") and "max_reply_bytes" in error


def test_an_endless_stream_through_the_hosts_client(capped):
    with ModelServer([Raw(frames(delta(content=WORDS)))]) as server:
        assert "max_reply_bytes" in capped(child.ask_through_client, server.url, profile=PROFILE)


@pytest.mark.parametrize("channel", ["text", "reasoning"])
def test_a_hosts_backend_that_streams_without_end(capped, channel):
    assert "max_reply_bytes" in capped(child.ask, child.Babbler(channel, WORDS * 20))
