"""`caprt chat`, on a real pseudo-terminal and on pipes."""

import re
import signal
from pathlib import Path

import pytest

from tests.cli.support import effects, finish, until
from tests.model_server import Raw, call, delta, error, frame
from tests.services.sessions.support import words

PROMPT = r"(?m)^> ?"


@pytest.fixture(autouse=True)
def clerk(project, monkeypatch):
    monkeypatch.setenv("PROMPT_TOOLKIT_NO_CPR", "1")  # nothing here would answer
    functions = "{refund: {run: 'tools.py:refund', approval: true}}"
    Path("c.yaml").write_text(f"{{functions: {functions}, agents: {{clerk: {{tools: [refund]}}}}}}")


def say(screen, keys):
    """Types once the editor, and not the terminal itself, is reading."""
    screen.expect(PROMPT)
    until(screen.is_raw)
    screen.press(keys)


def told(server):
    return words(server.requests[-1]["messages"])


def test_a_chat_streams_asks_stops_and_is_taken_up_again(terminal, model):
    started = frame(delta(content="So **far** [red]\x1b]0;x\x07"))
    server = model(
        [call("refund", order="A1", amount=5), "Paid.", Raw([started], then="hang"), "ok"]
    )
    screen = terminal("chat", "c.yaml")
    say(screen, "ay me\x01P\r")  # Ctrl-A goes to the line's start
    screen.reply("ater", "y")
    screen.expect(r'(?s)✓ refund\(order: "A1", amount: 5\).*└ refunded 5 on A1.*Paid.*tokens')
    say(screen, "two\x1b\rlines\r")
    screen.expect(re.escape(r"So far [red]\u001b]0;x\u0007"))
    screen.press("\x03")
    screen.expect("stopped")
    say(screen, "\x04")
    session = screen.expect(r"chat c.yaml clerk --session (\S+)\n")[1]
    assert (screen.wait(), screen.echoes, b"\x1b]" in screen.raw) == (0, True, False)

    again = terminal("chat", "c.yaml", "--continue")
    again.expect(rf"(?s){session}.*> Pay me\n.*✓ refund.*Paid.\n\n> two\n  lines\n")
    say(again, "more\r")
    again.expect("tokens")
    assert told(server) == ["Pay me", "refund", "refunded 5 on A1", "Paid.", "two\nlines", "more"]
    again.process.send_signal(signal.SIGTERM)
    assert (again.wait(), again.echoes) == (130, True)


def test_a_turn_can_be_resumed_or_taken_back(terminal, model):
    server = model([error(400, "Not now."), call("refund", order="A1", amount=5), "b", "d", "f"])
    screen = terminal("chat", "c.yaml", "--session", "s")
    say(screen, "a\r")
    screen.expect(r"(?s)Not now.*/resume tries again")
    say(screen, "/resume\r")
    screen.reply("ater", "l")
    screen.expect("/resume asks again")
    say(screen, "/resume\r")
    screen.reply("ater", "y")
    screen.expect("tokens")
    say(screen, "c\r")
    screen.expect("tokens")
    say(screen, "/undo\r")
    screen.expect("taken back")
    say(screen, "e\r")
    screen.expect("tokens")
    say(screen, "/exit\r")
    assert (screen.wait(), effects()) == (0, ["refund A1 5"])
    assert told(server) == ["a", "refund", "refunded 5 on A1", "b", "ce"]


def test_taking_back_a_turn_that_waits_cancels_it(terminal, model, caprt):
    model([call("refund", order="A1", amount=5)])
    screen = terminal("chat", "c.yaml", "--session", "s")
    say(screen, "a\r")
    screen.reply("ater", "l")
    screen.expect("/resume asks again")
    say(screen, "/undo\r")
    screen.expect("taken back")
    say(screen, "\x15/exit\r")
    assert screen.wait() == 0
    assert [run["status"] for run in caprt("runs", "--json").json] == ["cancelled"]


def test_on_pipes_each_line_is_a_turn_until_one_waits(spawn, model):
    server = model(["b", call("refund", order="A1", amount=5)])
    ran = finish(spawn("chat", "c.yaml"), b"\xef\xbb\xbf42\r\n\n/exit\nnever\n")
    assert (ran.status, ran.out, told(server)) == (3, "b\n", ["42", "b", "/exit"])
    assert ran.offered("answer")[-1] == "true"
