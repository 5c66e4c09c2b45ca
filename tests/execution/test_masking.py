"""Credentials are masked wherever in the environment they are, and ordinary data never is."""

import json
import os
from urllib.parse import quote_plus

import pytest

from capability_runtime import AgentSpec, FunctionSpec, McpServerSpec
from capability_runtime.testing import tool_call
from tests.helpers import Model, World, runtime_with

TOKEN = "made-up-Zk3q9Lw2Xv7Rt5Nb"


@pytest.mark.parametrize("where", ["environment", "env_vars"])
@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("AWS_SECRET_ACCESS_KEY", "/adeUp3Kq9/ZxLw2Xv7Rt5NbY8mC4hJ6sD1fG0aP", True),
        ("PGPASSWORD", "hunter2hunter2", True),
        ("SMTP_PASS", "correct horse battery staple", True),
        ("GITHUB_TOKEN", "ghp_madeupmadeupmadeup", True),
        ("STRIPE_KEY", "sk_test_madeupmadeup", True),
        ("stripe_key_live", TOKEN, True),
        ("DATABASE_URL", "postgresql://shop:shop@localhost/shop", True),
        ("SORT_KEY", "created_at", False),
        ("KMS_KEY_ID", "1234abcd-12ab-34cd-56ef-1234567890ab", False),
        ("IDEMPOTENCY_KEY", TOKEN, False),
        ("PARTITION_KEY", "customer_id_2024_v2", False),
        ("S3_KEY", "reports/2024/summary.csv", False),
        ("TOKENIZER", "bert-base-uncased", False),
        ("MAX_TOKENS", "10000000", False),
        ("EOS_TOKEN", "<|endoftext|>", False),
        ("POSTGRES_PASSWORD", "postgres", False),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/keys/account.json", False),
        ("TOKEN_URL", "https://example.com/oauth2/token", False),
        ("COMMIT", "3f786850e387550fdab836ed7e6dc881de23001b", False),
        ("OPENAI_API_KEY", "anything", False),
        ("OPENAI_API_KEY", "not-needed", False),
    ],
)
async def test_a_value_is_masked_only_if_its_name_and_it_look_like_a_credential(
    monkeypatch, where, name, value, is_secret
):
    config = {"env_vars": {name: value}} if where == "env_vars" else {}
    if not config:
        monkeypatch.setenv(name, value)
    result = await runtime_with(FunctionSpec(id="f", run=lambda: f"a {value} b"), **config).run("f")
    assert result.output == ("a [secret] b" if is_secret else f"a {value} b")
    assert [warning.path for warning in result.warnings] == ["f"] * is_secret


async def test_a_token_reaches_neither_the_model_nor_any_file(monkeypatch, tmp_path):
    def late():
        monkeypatch.setenv("LATE_TOKEN", TOKEN[::-1])  # as a function that loads a .env file does
        raise PermissionError(f"{os.environ['LATE_TOKEN']} was refused")

    monkeypatch.setenv("CRM_TOKEN", TOKEN)
    model = Model(tool_call("show"), tool_call("late"), "Done.")
    specs = FunctionSpec(id="show", command=["printenv", "CRM_TOKEN"]), late
    config = {"backend": model, "state_dir": tmp_path, "trajectory_dir": tmp_path / "paths"}
    async with runtime_with(*specs, AgentSpec(id="a", tools=["show", "late"]), **config) as runtime:
        result = await runtime.run("a", "go", session="s")
        await runtime.export(result.run_id, tmp_path / "run.jsonl")
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for secret in (TOKEN, TOKEN[::-1]):
        assert secret not in str(model.requests) and secret.encode() not in stored
    masked = [warning.path for warning in result.warnings if "credential" in warning.message]
    assert masked == ["a/turn[0]/show[0]", "a/turn[1]/late[0]"]


async def test_a_masked_input_is_a_warning_and_its_keys_stay_apart():
    config = {"env_vars": {"ONE_TOKEN": TOKEN, "TWO_TOKEN": TOKEN[::-1]}}
    result = await World().runtime(**config).run("act", {"value": {TOKEN: 1, TOKEN[::-1]: 2}})
    assert result.output == {"[secret]": 1, "[secret] 2": 2}
    assert ["was given" in warning.message for warning in result.warnings] == [True]


@pytest.mark.parametrize(("value", "shown"), [(TOKEN, "[secret]"), ("ap-southeast-2-staging",) * 2])
async def test_what_is_passed_to_an_mcp_server_is_judged_by_its_value(monkeypatch, value, shown):
    monkeypatch.setenv("SHOP_LOGIN", value)
    server = McpServerSpec(id="shop", command=["shop"], env_from=["SHOP_LOGIN"])
    assert (
        await runtime_with(server, FunctionSpec(id="f", run=lambda: value)).run("f")
    ).output == shown


@pytest.mark.parametrize("show", [repr, json.dumps, quote_plus, lambda key: key.splitlines()[1]])
async def test_a_credential_is_masked_when_it_is_escaped_or_shown_in_part(monkeypatch, show):
    monkeypatch.setenv("APP_PRIVATE_KEY", key := f"-----BEGIN-----\n{TOKEN}\nend\\{TOKEN[::-1]}")

    def sign():
        raise ValueError(f"bad key {show(key)}")

    runtime = runtime_with(FunctionSpec(id="sign", run=sign))
    result = await runtime.run("sign")
    assert "[secret]" in result.error
    assert TOKEN not in repr(await runtime.events(result.run_id))
