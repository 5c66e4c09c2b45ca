"""Runs one case of a `*.test.yaml`. Agents are mocked, and functions run for real."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from capability_runtime.config import RuntimeConfig, limits_from_environment
from capability_runtime.errors import InvalidInputError
from capability_runtime.journal import CallStarted, Event
from capability_runtime.registry.capability import Origin
from capability_runtime.specs.answers import accept_answer
from capability_runtime.specs.results import FAILED, SUCCESS, CapabilityResult, Wait
from capability_runtime.specs.values import JsonObject, JsonValue, Location, diff, equal, short_repr
from capability_runtime.testing.case_files import Case, Expect
from capability_runtime.testing.offline import Verdict, run_offline


async def run_case(case: Case, origin: Origin, manifest: Path, specs: Sequence[object]) -> Verdict:
    """Run a case, and compare its result with what it expects."""
    errors: list[str] = []
    unused = dict(case.answers)

    async def test_case(wait: Wait) -> JsonValue:
        if (key := _key_for(wait, case.answers)) is None:
            return None
        unused.pop(key, None)
        try:
            return accept_answer(wait, case.answers[key])
        except InvalidInputError as error:
            message = str(error).replace(f"wait {wait.id}", f"this {wait.kind}")
            errors.append(str(origin.problem(message, ("answers", key))))
            return None

    config = RuntimeConfig(
        mode="mock",
        stubs=case.stubs,
        custom_tools=specs,
        approval_provider=test_case,
        human_io=test_case,
        park_after_s=1,
        **limits_from_environment(),
    )
    result, events = await run_offline(config, [manifest], case.run, case.input)
    missed = _misses(case.expect, result, events)
    failures = [str(origin.problem(message, ("expect", *at))) for at, message in missed]
    # Or a case would go on passing after the approval that it is there to test had been removed.
    for key in () if failures else unused:
        message = f"nothing asked for the answer '{key}'"
        failures.append(str(origin.problem(message, ("answers", key), key=True)))
    return Verdict(failures, "\n".join(dict.fromkeys(errors)) or None, events=events)


def _key_for(wait: Wait, answers: JsonObject) -> str | None:
    """The longest end of the wait's path that has an answer, or else its capability."""
    parts = wait.path.split("/")
    name = parts[-1].partition("[")[0]
    ends = ("/".join(parts[n:]) for n in range(len(parts)))
    keys = (*ends, name, wait.capability, f"builtin.{name}")
    return next((key for key in keys if key in answers), None)


def _misses(
    expect: Expect, result: CapabilityResult, events: list[Event]
) -> Iterator[tuple[Location, str]]:
    status = expect.status or (FAILED if expect.error_code or expect.error else SUCCESS)
    if result.status != status:
        wanted = expect.error_code or status
        yield ("status",), f"expected {wanted}, but the run ended as {result.status}{_how(result)}"
    elif expect.error and expect.error not in (result.error or ""):
        yield ("error",), f"the error does not say {short_repr(expect.error)}\n{result.error}"
    elif expect.error_code and result.error_code != expect.error_code:
        message = f"expected {expect.error_code}, not {result.error_code}\n{result.error}"
        yield ("error_code",), message
    elif "output" in expect.model_fields_set and not equal(expect.output, result.output):
        changes = diff(expect.output, result.output, ("expected", "got"))
        yield ("output",), f"the output differs\n{changes}"
    # Each attempt is a call. One that was refused, or denied, has no hash and is none.
    calls = Counter(one.capability for one in events if isinstance(one, CallStarted) and one.hash)
    for id, count in expect.calls.items():
        if calls[id] != count:
            yield ("calls", id), f"calls of {id}: expected {count}, got {calls[id]}"


def _how(result: CapabilityResult) -> str:
    if result.waits:
        places = (f"{wait.path}: {wait.prompt}" for wait in result.waits)
        return "".join(f"\nit waits at {place} (see `answers`)" for place in places)
    if not (result.error and result.node_report):
        return f", with {short_repr(result.output, 200)}"
    nodes = result.node_report.walk()
    traces = (node.traceback for node in nodes if node.traceback and node.error == result.error)
    return f"\n{result.error}\n{next(traces, '')}".rstrip()
