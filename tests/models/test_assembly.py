"""However a stream is cut, it gives the same reply; whatever it holds, it crashes nothing."""

import json
from contextlib import suppress
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from capability_runtime.models import ChatRequest, ModelError, Profile
from capability_runtime.models.chat import ChatParser
from capability_runtime.models.history import chat_history
from capability_runtime.models.replies import assign_call_ids, normalize
from capability_runtime.models.responses import ResponsesParser, input_items
from capability_runtime.models.sse import EventDecoder
from capability_runtime.models.streaming import RedactingListener
from tests.model_server import delta, frame
from tests.models.support import IMAGE, TOOLS, USER, Ear, fragment, made

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=80)
REQUEST = ChatRequest([USER], TOOLS)
SECRET = "sk-sk-12345"
WORDS = ["a", " ", "\n", "\r", "é", "🎉", "\u2028", "\x85", "<", "</th", "{", "}", "{}", '"', "sk-"]
texts = st.lists(st.sampled_from(WORDS), max_size=8).map("".join)


def cut(data, whole):
    places = data.draw(st.lists(st.integers(0, len(whole)), max_size=8))
    return [whole[start:end] for start, end in pairwise([0, *sorted(places), len(whole)])]


def in_utf16_units(text):
    units = text.encode("utf-16-le")
    return "".join(chr(int.from_bytes(units[n : n + 2], "little")) for n in range(0, len(units), 2))


@seeded
@given(st.data(), st.lists(texts, max_size=4), st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_bytes_cut_anywhere_give_the_same_events(data, contents, newline):
    events = [delta(content=content) for content in contents]
    body = b": ping\n\n".join(map(frame, events)).replace(b"\n", newline)
    decoder = EventDecoder()
    read = [event for chunk in cut(data, body) for event in decoder.feed(chunk)]
    assert [*read, *decoder.close()] == events


@seeded
@given(st.data(), texts, texts, texts)
def test_text_cut_anywhere_is_heard_as_it_is_stored(data, thought, before, after):
    ear = Ear()
    relay = RedactingListener(ear, lambda: (SECRET,))
    reader = ChatParser(REQUEST, relay)
    whole = f"<think>{thought}{SECRET}</think>A{before}{SECRET}{after}"
    for piece in cut(data, in_utf16_units(whole)):
        reader.parse_event(delta(content=piece))
    message = normalize(reader.reply().message, REQUEST, (SECRET,), False)
    relay.finish(message)
    assert message["content"] == ear.said == f"A{before}[secret]{after}"
    assert message["reasoning"] == ear.thought == f"{thought}[secret]"


arguments = st.recursive(
    texts, lambda inner: st.dictionaries(texts, inner, max_size=2), max_leaves=3
)
asked_calls = st.lists(
    st.tuples(
        st.sampled_from(["get", "get_weather", "add"]),
        st.dictionaries(texts, arguments, max_size=2).map(json.dumps),
    ),
    min_size=1,
    max_size=4,
)


@seeded
@given(
    st.data(), asked_calls, st.sampled_from(["own", "zero", "none"]), st.booleans(), st.booleans()
)
def test_calls_survive_any_labelling(data, asked, indexing, repeat_id, repeat_name):
    reader = ChatParser(REQUEST, Ear())
    for n, (name, text) in enumerate(asked):
        index = {"own": n, "zero": 0, "none": None}[indexing]
        first, *rest = cut(data, text)
        if index is None and repeat_name and not repeat_id:
            rest = filter(None, rest)  # a name and nothing else is a call with no arguments
        for position, piece in enumerate([first, *rest]):
            id = f"id{n}" if repeat_id or not position else ""
            said = name if repeat_name or not position else None
            reader.parse_event(delta(tool_calls=[fragment(index, id, said, piece)]))
    assert made(reader.reply()) == asked


junk = st.sampled_from([None, True, 0, 1.5, "", "add", "{", "\ud83c", [], [None], {}, {"a": []}])


def shaped(**fields):
    """An object in which any field may be missing or hold junk."""
    return st.fixed_dictionaries({}, optional={key: good | junk for key, good in fields.items()})


def some(strategy):
    return st.lists(strategy | junk, max_size=3)


part = shaped(type=st.sampled_from(["text", "thinking", "refusal"]), text=texts, thinking=junk)
chat_call = shaped(index=junk, id=texts, function=shaped(name=texts, arguments=texts))
chat_delta = shaped(
    content=some(part),
    reasoning=texts,
    tool_calls=some(chat_call),
    reasoning_details=some(shaped(index=junk, text=texts, data=texts)),
)
chat_events = shaped(
    choices=some(shaped(delta=chat_delta, message=chat_delta, finish_reason=junk)),
    usage=shaped(prompt_tokens=junk, prompt_tokens_details=junk),
    model=junk,
)
items = shaped(
    type=st.sampled_from(["message", "reasoning", "function_call", "computer_call"]),
    **dict.fromkeys(["id", "call_id", "name", "arguments", "summary", "action", "actions"], junk),
    content=some(part),
)


def can_be_stored_and_sent_back(reader):
    with suppress(ModelError):
        message = normalize(reader.reply().message, REQUEST, (), False)
        assign_call_ids(message, REQUEST, None)
        message["_notes"] = {**message.get("_notes", {}), "origin": "here"}
        calls = message.get("tool_calls", [])
        shots = [{"role": "tool", "tool_call_id": c["id"], "content": [IMAGE]} for c in calls]
        history = [message, *shots]
        sent = (
            chat_history(history, Profile(), "here"),
            input_items(history, Profile(), "here", True),
        )
        json.dumps([message, sent], ensure_ascii=False, allow_nan=False).encode()
        assert len({call["id"] for call in calls}) == len(calls)


@seeded
@given(st.lists(chat_events, max_size=3))
def test_junk_in_chat_chunks_is_a_reply_or_a_model_error(events):
    reader = ChatParser(REQUEST, RedactingListener(Ear(), tuple))
    for event in [*events, delta(content="Hi.")]:
        reader.parse_event(event)
    can_be_stored_and_sent_back(reader)


@seeded
@given(some(items))
def test_junk_in_response_items_is_a_reply_or_a_model_error(output):
    reader = ResponsesParser(RedactingListener(Ear(), tuple))
    reader.parse_body({"output": [*output, {"type": "message", "content": "Hi."}]})
    can_be_stored_and_sent_back(reader)
