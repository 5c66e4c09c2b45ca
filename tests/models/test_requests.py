import re

import pytest
from pydantic import ValidationError

from capability_runtime.models import ModelError
from capability_runtime.specs.models import PROFILES, ModelSpec, profile_for
from tests.model_server import call, calls
from tests.models.support import IMAGE, USER, ids, results

TEXT = {"type": "text", "text": "Taken."}


async def test_only_what_was_set_is_sent(serve):
    endpoint = serve("Hi.")
    await endpoint.ask(tools=[], top_k=3, tool_choice="auto", parallel_tool_calls=False)
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    assert endpoint.requests == [{"model": "m-1", "messages": [USER], "top_k": 3, **streaming}]


async def test_a_profile_renames_and_drops_settings_on_top_of_the_one_it_extends(serve):
    endpoint = serve("Hi.", profile={"extends": "mistral", "rename": {"user": None}})
    await endpoint.ask(tools=[], seed=1, max_completion_tokens=9, user="ada")
    renamed = {"random_seed": 1, "max_tokens": 9}
    assert endpoint.requests == [{"model": "m-1", "messages": [USER], "stream": True, **renamed}]


async def test_settings_cannot_replace_the_conversation(serve):
    with pytest.raises(ModelError, match="`settings` cannot hold 'model'"):
        await serve().ask(model="other")


async def test_mistral_gets_short_ids_and_no_user_message_after_a_tool(serve):
    endpoint = serve(calls(("add", {}), ("get", {})), "Done.", profile="mistral")
    reply = await endpoint.ask()
    await endpoint.again(reply, *results(reply), USER)
    roles = [message["role"] for message in endpoint.sent]
    assert roles == ["user", "assistant", "tool", "tool", "assistant", "user"]
    sent = [each["id"] for each in endpoint.sent[1]["tool_calls"]]
    assert sent == [message["tool_call_id"] for message in endpoint.sent[2:4]]
    assert len(set(sent)) == 2 and all(re.fullmatch("[A-Za-z0-9]{9}", id) for id in sent)


@pytest.mark.parametrize(
    ("profile", "content"), [(None, None), ("ollama", ""), ({"empty_content": " "}, " ")]
)
async def test_empty_assistant_content_is_sent_by_profile(serve, profile, content):
    endpoint = serve(call("add"), "Done.", profile=profile)
    await endpoint.again(await endpoint.ask())
    assert endpoint.sent[1]["content"] == content


@pytest.mark.parametrize("after", [[], [{"role": "assistant", "content": "Seen."}, USER]])
async def test_images_follow_all_results_in_one_user_message(serve, after):
    endpoint = serve(calls(("get", {}), ("get", {}), ("add", {})), "Done.")
    reply = await endpoint.ask()
    contents = [[TEXT, IMAGE], [IMAGE], [TEXT, TEXT]]
    given = [{**r, "content": c} for r, c in zip(results(reply), contents, strict=True)]
    await endpoint.again(reply, *given, *after)
    texts = [message["content"] for message in endpoint.sent[2:5]]
    assert texts == ["Taken.", "The result is attached below.", "Taken.\nTaken."]
    first, image, second, other = endpoint.sent[5]["content"]
    assert endpoint.sent[5]["role"] == "user" and image == other == IMAGE
    assert ids(reply)[0] in first["text"] and ids(reply)[1] in second["text"]
    assert endpoint.sent[6:] == after


def counted(tokens, **message):
    return {"content": "Hi.", **message, "usage": {"prompt_tokens": tokens, "completion_tokens": 1}}


LONG = {"role": "user", "content": "word " * 100}


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_prompt_tokens_that_stop_growing_are_warned_of(serve, api):
    endpoint = serve(counted(2048), counted(2150), counted(2048), counted(2048), api=api)
    first = await endpoint.ask()
    assert not (await endpoint.again(first, LONG)).warnings
    assert "cut the prompt" in (await endpoint.again(first, LONG)).warnings[0]
    assert not (await endpoint.ask(LONG)).warnings, "another conversation is judged by itself"


async def test_a_first_prompt_with_far_more_words_than_tokens_is_warned_of(serve):
    endpoint = serve(counted(2048), counted(2048))
    assert (await endpoint.ask(*[LONG] * 100)).warnings
    assert not (await endpoint.ask({"role": "user", "content": "-" * 50_000})).warnings


async def test_a_prompt_that_shrank_for_a_reason_is_not_warned_of(serve):
    endpoint = serve(counted(900), counted(500), counted(900, reasoning="Hm."), *[counted(500)] * 2)
    assert not (await endpoint.again(await endpoint.ask(LONG, LONG))).warnings, "compacted"
    thoughtful = await endpoint.ask()
    assert not (await endpoint.again(thoughtful, LONG)).warnings, "old reasoning left out"


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://api.mistral.ai/v1", "mistral"),
        ("https://eu.api.openai.com/v1", "openai"),
        ("https://mine.openai.azure.com/openai", "azure"),
        ("http://localhost:11434/v1", "ollama"),
        ("https://notapi.openai.com.example/v1", "generic"),
    ],
)
def test_a_profile_that_extends_nothing_lies_over_that_of_its_host(url, name):
    profile = profile_for(ModelSpec(id="m", profile={"attempts": 9}).profile, url)
    assert (profile.attempts, profile.rename) == (9, PROFILES[name].get("rename", {}))


@pytest.mark.parametrize("options", [{}, {"exclude_defaults": True}, {"exclude_none": True}])
@pytest.mark.parametrize("name", PROFILES)
def test_a_stored_profile_means_the_same(name, options):
    spec = ModelSpec(id="m", profile={"extends": name, "stream_usage": True, "after_tools": None})
    stored = ModelSpec.model_validate_json(spec.model_dump_json(**options))
    assert profile_for(stored.profile) == profile_for(spec.profile)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"profile": "mistal"}, "did you mean 'mistral'"),
        ({"profile": {"extends": "olama"}}, "did you mean 'ollama'"),
        ({"profile": {"atempts": 2}}, "profile.atempts"),
        ({"profile": {"attempts": 0}}, "profile.attempts"),
        ({"base_url": "localhost:11434"}, "http or https URL"),
        ({"base_url": "http://localhost:port"}, "http or https URL"),
        ({"base_url": "http://me:password@localhost/v1"}, "no credentials"),
        ({"api_key_env": "sk-12345"}, "not the key itself"),
    ],
)
def test_a_bad_entry_is_refused(entry, message):
    with pytest.raises(ValidationError, match=message):
        ModelSpec(id="m", **entry)
