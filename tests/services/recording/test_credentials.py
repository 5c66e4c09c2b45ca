"""What a label gives away reaches neither a trajectory nor the extraction model."""

import json

import pytest

from capability_runtime import function
from capability_runtime.services.credentials import without_credentials
from tests.model_server import calls
from tests.services.skills.support import TASK, Cast, agent

FIELDS = {"password": "a planted", "Authorization": ["Bearer planted", "planted"], "kept": 1}
LABELLED = [
    "SECRET_KEY=planted AWS_SECRET_ACCESS_KEY=planted SECRET_KEY_BASE=planted",
    "API key: planted\npassword  = it's-planted\nhttps://a.test/?token=planted",
    'Authorization: Token planted\nauthorization: Digest a=1, b=planted\npasswd: "a\\"planted',
    "curl -H 'Authorization: planted' -H 'X-Api-Key: planted'",
    repr({"Authorization": "Bearer planted", "api_key": "planted"}),
    {"OPENAI_API_KEY": "planted", "token": "planted", "clientSecret": "planted", **FIELDS},
    json.dumps({"body": json.dumps(FIELDS, indent=1)}),
    "Send Bearer planted123 or sk-planted-planted-planted.",
]


async def test_a_labelled_secret_is_neither_recorded_nor_learned_from(tmp_path):
    def read(n: int):
        return LABELLED[n]

    cast = Cast([calls(*(("read", {"n": n}) for n in range(len(LABELLED)))), "Done."], "null")
    spec = agent(learn=True, tools=["read"])
    runtime = cast.runtime(function(read), spec, trajectory_dir=tmp_path)
    result = await runtime.run("clerk", TASK)
    await runtime.export(result.run_id, tmp_path / "run.json", format="atif")
    written = "".join(path.read_text() for path in tmp_path.rglob("*.json"))
    for text in (written, cast.asked["extracts"][0].messages[1]["content"]):
        assert "planted" not in text and "X-Api-Key: [secret]" in text


def test_nested_json_stays_json():
    def nested(fields):
        return json.dumps({"body": json.dumps({"body": json.dumps(fields)})})

    hidden = {"password": "[secret]", "Authorization": ["[secret]"], "kept": 1}
    assert without_credentials(nested(FIELDS)) == nested(hidden)


@pytest.mark.parametrize(
    "text",
    [
        '{"max_tokens": 7, "token_url": "/a", "token": null, "password": {"type": "string"}}',
        "The secretary: Ann, a bearer instrument. if token == other: Token::new()",
        'password: [secret], "secret": ""',
    ],
)
def test_what_is_no_secret_stays(text):
    assert without_credentials(text) == text


@pytest.mark.parametrize("unit", ["token", "token: ", "\\", " ", 'token:["', "bearer ", "sk-"])
def test_a_very_long_text_is_still_read(unit):
    assert "planted" not in without_credentials(f"token{unit * 50_000}]\n.\ntoken=planted")
