import json

import pytest

from tests.model_server import delta, sse


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_reasoning_returns_under_its_name_to_the_endpoint_that_made_it(serve, field):
    endpoint, other = serve({field: "Let me see.", "content": "Hi."}, "Bye."), serve("Bye.")
    reply = await endpoint.ask()
    assert reply.message[field] == endpoint.ear.thought == "Let me see."
    assert "127.0.0.1" not in json.dumps(reply.message)
    await endpoint.again(reply)
    await other.again(reply)
    assert endpoint.sent[1] == {"role": "assistant", "content": "Hi.", field: "Let me see."}
    assert other.sent[1] == {"role": "assistant", "content": "Hi."}


@pytest.mark.parametrize(
    ("profile", "returned"), [("cerebras", {}), ("deepseek", {"reasoning_content": "Hm."})]
)
@pytest.mark.parametrize(
    "message", [{"reasoning": "Hm.", "content": "Hi."}, "<think>Hm.</think>Hi."]
)
async def test_a_profile_drops_or_renames_reasoning(serve, profile, returned, message):
    endpoint = serve(message, "Bye.", profile=profile)
    await endpoint.again(await endpoint.ask())
    assert endpoint.sent[1] == {"role": "assistant", "content": "Hi.", **returned}


async def test_reasoning_in_both_fields_is_heard_once(serve):
    endpoint = serve(sse(delta(reasoning="Hm.", reasoning_content="Hm.", content="Hi.")))
    await endpoint.ask()
    assert endpoint.ear.thought == "Hm."


async def test_reasoning_details_are_merged_by_index_in_order(serve):
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted"}
    fragments = [
        {**text, "text": "Let ", "signature": ""},
        {**text, "index": 1, "text": "Next"},
        {**text, "text": "me see.", "signature": "c2ln"},
        {**text, "signature": None},
        {**sealed, "index": 0, "data": "one"},
        {**sealed, "index": 0, "data": "two"},
    ]
    endpoint = serve(
        sse(*(delta(reasoning_details=[f]) for f in fragments), delta(content="Hi.")), "Bye."
    )
    await endpoint.again(await endpoint.ask())
    merged = {**text, "text": "Let me see.", "signature": "c2ln"}
    assert endpoint.sent[1]["reasoning_details"] == [merged, fragments[1], *fragments[4:]]


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_leading_think_block_is_reasoning(serve, api):
    endpoint = serve("\n<think>Is 1 < 2? </t></think>\n\nYes, <think> so.", api=api)
    reply = await endpoint.ask()
    assert reply.message["content"] == "Yes, <think> so."
    assert reply.message["reasoning"] == endpoint.ear.thought == "Is 1 < 2? </t>"


async def test_a_think_block_goes_back_as_it_came(serve):
    endpoint, other = serve("<think>Hm.</think>Hi.", "Bye."), serve("Bye.")
    reply = await endpoint.ask()
    await endpoint.again(reply)
    await other.again(reply)
    assert endpoint.sent[1] == {"role": "assistant", "content": "<think>Hm.</think>Hi."}
    assert other.sent[1] == {"role": "assistant", "content": "Hi."}


@pytest.mark.parametrize("text", ["<thin", " <thing>", "<think>Hm.</think><think>Yes.</think>"])
async def test_only_one_leading_block_is_taken(serve, text):
    assert (await serve(text).ask()).message["content"] == text.removeprefix("<think>Hm.</think>")


async def test_content_may_be_a_list_of_parts(serve):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    chunks = [[thinking], [{"type": "text", "text": "H"}, {"type": "reference"}], None, "i."]
    endpoint = serve(sse(*(delta(content=chunk) for chunk in chunks)), "Bye.", profile="mistral")
    reply = await endpoint.ask()
    assert (reply.message["content"], endpoint.ear.thought) == ("Hi.", "Hm.")
    await endpoint.again(reply)
    parts = [thinking, {"type": "text", "text": "Hi."}]
    assert endpoint.sent[1] == {"role": "assistant", "content": parts}
