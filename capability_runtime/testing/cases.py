"""Runs one case of a `*.test.yaml`. Agents are mocked, and functions run for real."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from capability_runtime.config import RuntimeConfig
from capability_runtime.errors import InvalidInputError
from capability_runtime.execution.answers import accept_answer
from capability_runtime.journal import CallStarted, Event
from capability_runtime.registry.capability import Origin
from capability_runtime.specs.diffs import diff, equal
from capability_runtime.specs.results import FAILED, SUCCESS, CapabilityResult, Wait
from capability_runtime.specs.values import JsonValue, Location
from capability_runtime.testing.case_files import Case, Expect
from capability_runtime.testing.offline import Verdict, run_offline


async def run_case(case: Case, origin: Origin, manifest: Path, specs: Sequence[object]) -> Verdict:
    errors: list[str] = []

    async def test_case(wait: Wait) -> JsonValue:
        step = wait.path.rpartition("/")[2].partition("[")[0]
        key = next(
            (it for it in (step, wait.capability, f"builtin.{step}") if it in case.answers), None
        )
        try:
            return None if key is None else accept_answer(wait, case.answers[key])
        except InvalidInputError as error:
            errors.append(str(origin.problem(str(error), ("answers", str(key)))))
            return None

    config = RuntimeConfig(
        mode="mock",
        stubs=case.stubs,
        custom_tools=specs,
        approval_provider=test_case,
        human_io=test_case,
        park_after_s=1,
    )
    result, events = await run_offline(config, [manifest], case.run, case.input)
    missed = _misses(case.expect, result, events)
    failures = [str(origin.problem(message, ("expect", *at))) for at, message in missed]
    return Verdict(failures, "\n".join(dict.fromkeys(errors)) or None, events=events)


def _misses(
    expect: Expect, result: CapabilityResult, events: list[Event]
) -> Iterator[tuple[Location, str]]:
    status = expect.status or (FAILED if expect.error_code else SUCCESS)
    if result.status is not status:
        waits = (
            f"\nit waits at {wait.path}: {wait.prompt} (see `answers`)" for wait in result.waits
        )
        why = f"\n{result.error}" if result.error else "".join(waits)
        yield ("status",), f"expected {status}, but the run is {result.status}{why}"
    elif expect.error_code and result.error_code != expect.error_code:
        yield (
            ("error_code",),
            f"expected {expect.error_code}, not {result.error_code}\n{result.error}",
        )
    elif "output" in expect.model_fields_set and not equal(expect.output, result.output):
        yield (
            ("output",),
            f"the output differs\n{diff(expect.output, result.output, ('expected', 'got'))}",
        )
    # Each attempt is a call. One that was refused, or denied, has no hash and is none.
    calls = Counter(it.capability for it in events if isinstance(it, CallStarted) and it.hash)
    for id, count in expect.calls.items():
        if calls[id] != count:
            yield ("calls", id), f"expected {count} calls of {id}, but there were {calls[id]}"
