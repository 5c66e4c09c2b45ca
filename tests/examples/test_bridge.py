from tests.examples.support import EXAMPLES, execute
from tests.model_server import calls, error

HOST = EXAMPLES / "bridge/host.py"


def test_tools_usage_and_retries_pass_through_the_hosts_client(model):
    usage = {"usage": {"prompt_tokens": 40, "completion_tokens": 2}}
    counts = calls(("count_stock", {"item": "Lamps"}), ("count_stock", {"item": "mug"}))
    server = model([error(503), counts | usage, {"content": "17 and 230."} | usage])

    done = execute("python", HOST, "Lamps and mugs?", env={"OPENAI_API_KEY": "house-key"})

    assert done.stdout == "17 and 230.\n(2 model calls, 84 tokens)\n"
    request = server.requests[-1]
    _, question, asked, *results = request["messages"]
    assert (request["model"], request["temperature"]) == ("scripted", 0)
    assert request["tools"][0]["function"]["parameters"]["required"] == ["item"]
    assert question == {"role": "user", "content": "Lamps and mugs?"}
    assert [it["content"] for it in results] == ["17 in stock", "230 in stock"]
    assert [it["tool_call_id"] for it in results] == [it["id"] for it in asked["tool_calls"]]
    assert server.headers[-1]["authorization"] == "Bearer house-key"
    assert all(headers["user-agent"].startswith("Python-urllib") for headers in server.headers)


def test_a_lasting_error_is_one_line_and_is_not_retried(model):
    server = model([error(401, "Wrong key.")])
    [line] = execute("python", HOST, status=1).stderr.splitlines()
    assert "HTTP 401" in line and "Wrong key." in line
    assert len(server.requests) == 1


def test_it_says_what_to_set():
    assert "Set CAPRT_MODEL and OPENAI_BASE_URL" in execute("python", HOST, status=1).stderr
