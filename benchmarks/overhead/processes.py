"""Gives each measurement a fresh process, with the same environment for everyone."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.overhead.meter import Figures
from benchmarks.overhead.workloads import IMPORTS, OURS, Workload

ROOT = Path(__file__).parents[2]
PEERS_PYTHON = ROOT / ".venv/peers/bin/python"
PEER_LIMIT_S = 120

# Nothing else is passed on: no key, proxy or exporter, and no ban on bytecode caches.
INHERITED = ("PATH", "HOME", "LANG", "LD_LIBRARY_PATH")
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
TIMED_IMPORT = """
import time
began = time.perf_counter()
{}
print('{{"seconds": %f}}' % (time.perf_counter() - began))
"""


class TrialError(Exception):
    """A contestant crashed, or its result was wrong."""


def python(contestant: str, *args: str) -> str:
    """The last line that it prints. A peer that takes too long raises `TimeoutExpired`."""
    program, limit = (sys.executable, None) if contestant == OURS else (PEERS_PYTHON, PEER_LIMIT_S)
    env = {name: os.environ[name] for name in INHERITED if name in os.environ} | NO_TELEMETRY
    # Not in /tmp, which is often memory, where a commit costs nothing.
    (parent := ROOT / ".venv").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=parent) as scratch:
        done = subprocess.run(
            [program, *args],
            cwd=ROOT,
            env=env | {"TMPDIR": scratch},
            capture_output=True,
            text=True,
            timeout=limit,
        )
    if done.returncode:
        raise TrialError(f"{contestant} failed in `python {' '.join(args)}`:\n{done.stderr}")
    return done.stdout.splitlines()[-1]


def measure(workload: Workload, contestant: str, size: int, *options: str) -> Figures:
    if workload.trial:
        args = ["-m", "benchmarks.overhead.once", workload.name, f"--size={size}"]
        args += [f"--contestant={contestant}", *options]
    else:
        args = ["-c", TIMED_IMPORT.format(IMPORTS[contestant])]
    began = time.monotonic()
    figures: Figures = json.loads(python(contestant, *args))
    figures["process_seconds"] = time.monotonic() - began
    return figures


def fill_bytecode_cache() -> None:
    """Ours may be a fresh checkout, while pip has compiled the peers."""
    python(OURS, "-m", "compileall", "capability_runtime", "benchmarks/overhead")
