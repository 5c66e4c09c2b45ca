"""What matching costs among many skills, and how many files it reads.

python benchmarks/skills.py [SKILLS]
"""

import asyncio
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from capability_runtime import AgentSpec, Runtime, RuntimeConfig
from capability_runtime.protocol.chat import ChatRequest

RUNS = 200
_random = random.Random(1)
_WORDS = ["".join(_random.choices("bcdfghklmnprtvaiou", k=6)) for _ in range(5000)]
_ZIPF = [1 / rank for rank in range(1, len(_WORDS) + 1)]


def words(count: int) -> str:
    return " ".join(_random.choices(_WORDS, _ZIPF, k=count))


def write_skills(state: Path, count: int) -> None:
    for n in range(count):
        (folder := state / "skills" / f"skill-{n}").mkdir(parents=True)
        header = f"name: skill-{n}\ndescription: {words(30)}"
        (folder / "SKILL.md").write_text(f"---\n{header}\n---\n{words(120)}\n")


async def model(request: ChatRequest) -> str:
    return str(request.messages[-1]["content"].count("\n- skill-"))


async def measure(state: Path, label: str, skills: bool) -> None:
    opened = Counter[str]()

    def count_opens(event: str, arguments: tuple[object, ...]) -> None:
        if event == "open" and str(state / "skills") in str(arguments[0]):
            opened["skill" if str(arguments[0]).endswith("SKILL.md") else "other"] += 1

    sys.addaudithook(count_opens)
    async with Runtime(RuntimeConfig(state_dir=state, backend=model)) as runtime:
        runtime.register(AgentSpec(id="agent", skills="auto" if skills else []))
        times = []
        for n in range(1 + RUNS):
            prompt, start = words(20), time.perf_counter()
            result = await runtime.run("agent", prompt)
            times.append((time.perf_counter() - start) * 1000)
            assert result.output == ("3" if skills else "0"), result
            if n == 0:
                first, opened = opened, Counter()
    print(
        f"{label:22} first run {times[0]:7,.0f} ms, {first['skill']:5,} SKILL.md read; "
        f"next {RUNS}: median {statistics.median(times[1:]):5.1f} ms, "
        f"{opened['skill']} SKILL.md and {opened['other'] / RUNS:.1f} other files a run"
    )
    assert not opened["skill"]


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as state:
        write_skills(Path(state), count)
        print(f"{count:,} skills; each line is a process of its own", flush=True)
        for label in ("without skills", "never seen before", "seen before"):
            subprocess.run([sys.executable, __file__, state, label], check=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [state, label]:
            asyncio.run(measure(Path(state), label, skills=label != "without skills"))
        case given:
            main(int(given[0]) if given else 5000)
