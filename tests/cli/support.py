"""A small project to run, and three ways to run the command: here, as a process, on a terminal."""

import json
import os
import pty
import re
import select
import shlex
import subprocess
import sys
import termios
import time
from dataclasses import dataclass
from pathlib import Path

PROGRAM = [sys.executable, "-m", "capability_runtime"]
PATIENCE_S = 30

TOOLS = '''
import asyncio, os, pathlib, subprocess, sys, time

def note(line):
    with open("effects.txt", "a") as file:
        print(line, file=file)

def double(x: int) -> int:
    """Double a number."""
    note(f"double {x}")
    return 2 * x

async def numbers(n: int) -> list[int]:
    return list(range(n))

async def picky(x: int) -> int:
    if x % 3 == 1 and not os.path.exists("mended"):
        raise ValueError(f"cannot take {x}")
    return x

def refund(order: str, amount: int) -> str:
    note(f"refund {order} {amount}")
    return f"refunded {amount} on {order}"

def echo(text: str) -> str:
    return text

def noisy() -> dict:
    print("from print \\x1b]0;title\\x07")
    subprocess.run([sys.executable, "-c", "print('from a child')"])
    return {"ok": True}

def hold() -> str:
    """Blocks its thread until a file says go."""
    note("hold")
    while not os.path.exists("go"):
        time.sleep(0.01)
    return "let go"

async def gate(x: int = 99) -> int:
    while x >= 3 and not os.path.exists("go"):
        pathlib.Path("at_gate").touch()
        await asyncio.sleep(0.01)
    return x

async def in_executor():
    await asyncio.to_thread(hold)

async def jam():
    hold()
'''

MANIFEST = """
functions:
  double: tools.py:double
  numbers: {run: "tools.py:numbers", visibility: internal}
  picky: tools.py:picky
  refund: {run: "tools.py:refund", approval: true}
  echo: tools.py:echo
  noisy: tools.py:noisy
  hold: tools.py:hold
  gate: {run: "tools.py:gate", idempotent: true}
  in_executor: tools.py:in_executor
  jam: tools.py:jam
agents:
  helper: {instructions: Help., tools: [double]}
workflows:
  twice:
    input_schema: {x: integer}
    steps:
      - {id: a, call: double, input: {x: "${{ input.x }}"}}
      - {id: b, call: double, input: {x: "${{ steps.a }}"}}
  batch:
    input_schema: {n: integer}
    steps:
      - {id: all, call: numbers, input: {n: "${{ input.n }}"}}
      - id: each
        for_each: ${{ steps.all }}
        fail_strategy: skip
        call: picky
        input: {x: "${{ item }}"}
  gated:
    steps:
      - {id: first, call: double, input: {x: 1}}
      - {id: each, for_each: [0, 1, 2, 3, 4], call: gate, input: {x: "${{ item }}"}}
  pay:
    steps:
      - {id: first, call: double, input: {x: 1}}
      - {id: paid, call: refund, input: {order: A1, amount: 5}}
      - {id: said, call: helper, input: {message: hi}}
  pay_all:
    steps:
      - id: each
        for_each: [A1, A2, A3]
        concurrency: 3
        call: refund
        input: {order: "${{ item }}", amount: 5}
  survey:
    steps:
      - {id: name, ask: "Name?"}
      - {id: age, ask: "Age?", answer: integer}
      - {id: sure, ask: "Sure?", answer: boolean}
    output: ["${{ steps.name }}", "${{ steps.age }}", "${{ steps.sure }}"]
  nap:
    input_schema: {s: number}
    steps:
      - {id: rest, sleep: "${{ input.s }}"}
      - {id: up, value: awake}
"""


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def offered(self, verb):
        """The arguments of the first such command that it printed."""
        line = next(
            line
            for line in (self.err + self.out).splitlines()
            if re.search(rf"^ +.*(caprt|capability_runtime) {verb} ", line)
        )
        words = shlex.split(line)
        return words[words.index(verb) :]


def effects():
    path = Path("effects.txt")
    return path.read_text().splitlines() if path.exists() else []


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def finish(process, input=None):
    out, err = process.communicate(input, timeout=PATIENCE_S)
    return Ran(process.returncode, (out or b"").decode(), (err or b"").decode())


class Terminal:
    """The command on a pseudo-terminal, which is also its controlling one."""

    def __init__(self, *arguments):
        self.fd, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, 100))
        env = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "NO_COLOR")}
        self.process = subprocess.Popen(
            [*PROGRAM, *arguments],
            env=env | {"TERM": "xterm", "PYTHONUTF8": "1"},
            preexec_fn=lambda: os.login_tty(theirs),
        )
        os.close(theirs)
        self.raw, self._seen = b"", 0

    @property
    def text(self):
        """All that was written, less colours and cursor movements."""
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\r", "", self.raw.decode(errors="ignore"))

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self.fd)[3] & termios.ECHO)

    def is_raw(self):
        return not termios.tcgetattr(self.fd)[3] & termios.ICANON

    def _read(self, deadline):
        assert time.monotonic() < deadline, self.text[-2000:]
        if not select.select([self.fd], [], [], 0.1)[0]:
            return True
        try:
            data = os.read(self.fd, 65536)
        except OSError:
            return False
        self.raw += data
        return bool(data)

    def expect(self, pattern):
        deadline = time.monotonic() + PATIENCE_S
        while not (match := re.compile(pattern).search(self.text, self._seen)):
            assert self._read(deadline), f"it ended without {pattern!r}:\n{self.text[-2000:]}"
        self._seen = match.end()
        return match

    def press(self, keys):
        os.write(self.fd, keys.encode())

    def reply(self, prompt, line):
        self.expect(rf"{prompt}[^\n]* > ")
        self.press(line + "\n")

    def wait(self):
        deadline = time.monotonic() + PATIENCE_S
        while self._read(deadline):
            pass
        return self.process.wait(PATIENCE_S)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)
