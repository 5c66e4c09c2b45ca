import json

import pytest

from tests.model_server import call, calls, delta, plain, sse
from tests.models.support import USER, fragment, ids, made, results, streamed

f = fragment
A, B = '{"a": 1}', '{"b": 2}'
ONE, TWO = [("add", A)], [("add", A), ("get", B)]
TWICE = [("add", A), ("add", B)]

DIALECTS = {
    "interleaved by index": (
        [f(0, "x", "add"), f(1, "y", "get", '{"b"'), f(0, arguments=A), f(1, arguments=": 2}")],
        TWO,
    ),
    "no index, matched by id": (
        [f(None, "x", "add", '{"a"'), f(None, "y", "get", B), f(None, "x", arguments=": 1}")],
        TWO,
    ),
    "no index and no id": (
        [f(name="add", arguments='{"a"'), f(arguments=": 1}"), f(name="get"), f(arguments=B)],
        TWO,
    ),
    "no index and no id, one tool twice": ([f(None, "", "add", A), f(None, "", "add", B)], TWICE),
    "no index and no id, the same call twice": ([f(None, "", "add", A)] * 2, ONE * 2),
    "no index and no id, the name each time": (
        [f(name="add", arguments='{"a"'), f(name="add", arguments=": 1}")],
        ONE,
    ),
    "no index and no id, the name first and again": ([f(name="add"), f(None, "", "add", A)], ONE),
    "index 0 for all": ([f(0, "x", "add", A), f(0, "y", "add"), f(0, arguments=B)], TWICE),
    "index 0 and no ids": ([f(0, "", "add", A), f(0, "", "add", B)], TWICE),
    "index 0 and one id": ([f(0, "x", "add", A), f(0, "x", "get"), f(0, "x", None, B)], TWO),
    "index 0 and one id, after empty arguments": (
        [f(0, "x", "get", "{}"), f(0, "x", "get_weather", B)],
        [("get", "{}"), ("get_weather", B)],
    ),
    "blank id and name later": (
        [
            f(0, "x", "add", ""),
            f(0, "", "", '{"a"'),
            {"index": 0, "id": None, "type": None, "function": {"name": None, "arguments": ": 1}"}},
            {"index": 0, "function": None},
        ],
        ONE,
    ),
    "id and name in each": ([f(0, "x", "add", '{"a"'), f(0, "x", "add", ": 1}")], ONE),
    "a fresh id in each": ([f(0, "x", "add", '{"a"'), f(0, "y", None, ": 1}")], ONE),
    "the whole call once more": ([f(0, "x", "add"), f(0, arguments=A), f(0, "x", "add", A)], ONE),
    "a placeholder first": ([f(0, "x", "add", "{}"), f(0, arguments=A)], ONE),
    "a name in pieces": (
        [f(0, "x", "get"), f(0, name="_wea"), f(0, name="ther"), f(0, arguments=A)],
        [("get_weather", A)],
    ),
    "a name in equal pieces": ([f(0, "x", "a"), f(0, name="d"), f(0, None, "d", A)], ONE),
    "a growing name": ([f(0, "x", "get"), f(0, "x", "get_weather", A)], [("get_weather", A)]),
    "pieces of an unknown name never run its first": (
        [f(0, "x", "get"), f(0, None, "_secrets", A)],
        [("get_secrets", A)],
    ),
    "the name last": ([f(0, "x", None, A), f(0, name="add")], ONE),
    "arguments as an object": ([f(0, "x", "add", {"a": "é"})], [("add", '{"a":"é"}')]),
    "no arguments": ([f(0, "x", "add")], [("add", "{}")]),
    "blank arguments": ([f(0, "x", "add", " \n")], [("add", "{}")]),
    "a control token": ([f(0, "x", "add<|channel|>commentary", A)], ONE),
    "an empty call beside it": ([f(0, "x", "add", A), f(1, "", "", "")], ONE),
    "a pair split in arguments": (
        [f(0, "x", "add", '{"a": "\ud83c'), f(0, arguments='\udf89"}')],
        [("add", '{"a": "🎉"}')],
    ),
}


@pytest.mark.parametrize(("fragments", "expected"), DIALECTS.values(), ids=DIALECTS)
async def test_fragments_become_calls_that_can_be_sent_back(serve, fragments, expected):
    endpoint = serve(streamed(*fragments), "Done.")
    reply = await endpoint.ask()
    assert made(reply) == expected
    assert all(ids(reply)) and len(set(ids(reply))) == len(expected)
    await endpoint.again(reply)
    assert endpoint.sent[1]["tool_calls"] == [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, (name, arguments) in zip(ids(reply), expected, strict=True)
    ]


async def test_ids_are_kept_and_never_joined(serve):
    reply = await serve(streamed(f(0, "x", "add", "{"), f(0, "x", "add", "}"))).ask()
    assert ids(reply) == ["x"]


async def test_empty_and_repeated_ids_are_minted_the_same_each_time(serve):
    turn = streamed(f(0, "x", "add", A), f(1, "x", "add", A), f(2, "", "add", A))
    endpoint = serve(turn, turn, turn)
    first = await endpoint.ask()
    second, once_more = await endpoint.again(first), await endpoint.again(first)
    assert ids(first)[0] == "x"
    assert len({*ids(first), *ids(second)}) == 6
    assert ids(second) == ids(once_more)


async def test_a_minted_id_avoids_one_that_survived_compaction(serve):
    endpoint = serve(*[streamed(f(0, "", "add", A))] * 2)
    first = await endpoint.ask(USER, USER, USER)
    assert ids(await endpoint.again(first)) != ids(first)


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("bad", ['{"a": ', "[1]", '{"a": NaN}', '{"a": "\\ud83c"}', "{}{}"])
async def test_bad_arguments_reach_the_loop_as_they_came_and_go_back_as_json(serve, api, bad):
    endpoint = serve(calls(("add", bad)), "Sorry.", api=api, split=None)
    reply = await endpoint.ask()
    assert made(reply) == [("add", bad)]
    await endpoint.again(reply)
    sent = endpoint.sent[1] if api == "responses" else endpoint.sent[1]["tool_calls"][0]["function"]
    assert json.loads(sent["arguments"]) == {"invalid_arguments": bad}


@pytest.mark.parametrize(
    ("name", "heard", "sent"), [("rm <|x|>", "rm <|x|>", "rm___x__"), (None, "unnamed", "unnamed")]
)
async def test_an_unknown_name_reaches_the_loop_and_goes_back_valid(serve, name, heard, sent):
    endpoint = serve(streamed(f(0, "x", name, A)), "Sorry.")
    reply = await endpoint.ask()
    assert made(reply) == [(heard, A)]
    await endpoint.again(reply)
    assert endpoint.sent[1]["tool_calls"][0]["function"]["name"] == sent


async def test_a_history_from_elsewhere_is_sent_with_text_arguments(serve):
    endpoint = serve("Done.")
    made_elsewhere = [f(None, "x", "add", {"a": 1}), f(None, "y", "add", "")]
    await endpoint.ask(USER, {"role": "assistant", "tool_calls": made_elsewhere})
    sent = endpoint.sent[1]["tool_calls"]
    assert [each["function"]["arguments"] for each in sent] == ['{"a":1}', "{}"]


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "add"}</tool_call>',
        '```json\n{"name": "add", "arguments": {"a": 1}}\n```',
        "[TOOL_CALLS]add{}",
    ],
)
async def test_a_call_written_as_text_is_not_a_call_and_is_warned_of(serve, text):
    endpoint = serve(text, text)
    reply = await endpoint.ask()
    assert reply.message["content"] == text and not made(reply)
    assert "tool call as text" in reply.warnings[0]
    assert not (await endpoint.ask(tools=[])).warnings


async def test_json_that_names_no_tool_is_no_cause_for_a_warning(serve):
    assert not (await serve('{"name": "Ada", "arguments": ["sound"]}').ask()).warnings


async def test_calls_decide_and_not_the_label(serve):
    assert made(await serve(streamed(f(0, "x", "add", A), ending="stop")).ask()) == ONE
    reply = await serve(sse(delta(content="Hi."), delta("tool_calls", tool_calls=[]))).ask()
    assert "tool_calls" not in reply.message


async def test_calls_in_a_plain_body_are_never_merged(serve):
    message = {"content": None, "tool_calls": [f(0, "x", "add", A)] * 2}
    assert made(await serve(plain({"choices": [{"message": message}]})).ask()) == ONE * 2


async def test_an_extra_field_of_a_call_returns_only_to_its_endpoint(serve):
    signed = {"google": {"thought_signature": "c2ln"}}
    endpoint = serve(streamed(f(0, "x", "add", A, extra_content=signed)), call("get"))
    other = serve("Done.")
    reply = await endpoint.ask()
    stored = json.loads(json.dumps(reply.message))
    await endpoint.ask(USER, stored, *results(reply))
    await other.ask(USER, stored, *results(reply))
    assert endpoint.sent[1]["tool_calls"][0]["extra_content"] == signed
    assert set(other.sent[1]["tool_calls"][0]) == {"id", "type", "function"}
