"""The hardware and the versions that the figures hold for."""

import os
import platform
import re
import sqlite3
from importlib.metadata import version
from pathlib import Path

from benchmarks.overhead.processes import python

VERSIONS = """
import sys
from importlib.metadata import version
print(", ".join(f"{name} {version(name)}" for name in sys.argv[1:]))
"""


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = info.exists() and re.search(r"model name\s*: (.+)", info.read_text())
    return named[1] if named else platform.machine()


def describe(*, with_peers: bool) -> str:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    lines = [
        f"{os.cpu_count()} cores of {_processor()}, {memory / 2**30:.0f} GiB, {platform.system()}; "
        f"load {os.getloadavg()[0]:.1f} at the start",
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
        f"capability-runtime {version('capability-runtime')}",
    ]
    if with_peers:
        pins = Path(__file__).with_name("peers.txt").read_text()
        lines.append(python("peers", "-c", VERSIONS, *re.findall(r"^[\w-]+", pins, re.MULTILINE)))
    return "\n".join(f"- {line}" for line in lines)
