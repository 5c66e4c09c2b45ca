"""Session files as another program would write them, and what a request must be like."""

import json

from capability_runtime import AgentSpec
from capability_runtime.services.sessions import open_sessions

AGENT = AgentSpec(id="helper", tools=["act", "gated", "hold", "hold_once"])


def user(text):
    return {"role": "user", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


def asks(*ids, name="act"):
    function = {"name": name, "arguments": "{}"}
    made = [{"id": id, "type": "function", "function": function} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": made}


def result(id, text="done"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def entry(n, type, payload, parent=...):
    parent = f"{n - 1:08x}" if parent is ... else parent
    head = {"time": "2026-01-02T03:04:05.000006+01:00", "type": type, "id": f"{n:08x}"}
    return {**head, "parent_id": parent, "model": "theirs", type: payload}


class Place:
    """A workspace with a state folder in it."""

    def __init__(self, path):
        self.path, self.state = path, path / "state"
        self.config = {"state_dir": self.state, "workspace_root": path}
        self.folder = self.state / "sessions" / str(path).replace("/", "-")
        self.file = self.folder / "s.jsonl"

    @property
    def sessions(self):
        """Opened anew, as by another process."""
        return open_sessions(self.state, self.path)

    def lines(self, *messages):
        header = entry(0, "session", {"id": "s", "cwd": str(self.path)}, None)
        entries = [header, *(entry(n, "message", message) for n, message in enumerate(messages, 1))]
        return [line(item) for item in entries]

    def write(self, lines):
        self.folder.mkdir(parents=True, exist_ok=True)
        self.file.write_bytes(lines if isinstance(lines, bytes) else b"".join(lines))

    def entries(self, *types):
        found = [json.loads(line) for line in self.file.read_bytes().split(b"\n") if line]
        return [item for item in found if not types or item["type"] in types]

    def stored(self):
        return words(item["message"] for item in self.entries("message"))


def line(value):
    return json.dumps(value, ensure_ascii=False).encode() + b"\n"


def words(messages):
    """Each message's text, or the tools that it calls."""
    return [
        message["content"] or "+".join(call["function"]["name"] for call in message["tool_calls"])
        for message in messages
    ]


def assert_valid(messages):
    due = []
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] == due.pop(0)
            assert isinstance(message["content"], str | list)
            continue
        assert not due and message["role"] in ("user", "assistant")
        due = [call["id"] for call in message.get("tool_calls", ())]
        assert all(due) and len(set(due)) == len(due)
        assert due or ("tool_calls" not in message and message["content"])
    assert not due
