"""What is said when a run stops: its output, what it passed over, and how to go on."""

import re
from collections.abc import Iterator

from rich.text import Text

from capability_runtime import CapabilityResult, CapabilityStatus, ErrorCode, Runtime, Wait
from capability_runtime.cli.display import words
from capability_runtime.cli.display.progress import Progress
from capability_runtime.cli.invocation import Exit, Invocation
from capability_runtime.cli.lookup import stored
from capability_runtime.cli.streams import styled
from capability_runtime.cli.values import json_or_text
from capability_runtime.journal import RunInfo
from capability_runtime.journal.warnings import FAILED_ITEM
from capability_runtime.specs.paths import without_indexes
from capability_runtime.specs.results import RunWarning

_MAX_LISTED = 10
_VERDICTS = {
    "approval": ["true", "false"],
    "in_doubt": ["retry", "fail", '{"output": null}'],
    "timer": [],
}
# These follow from the specs and from outputs that a plain resume reuses.
_WOULD_RECUR = {
    ErrorCode.WORKFLOW_FAILED,
    ErrorCode.EXPRESSION_ERROR,
    ErrorCode.NO_MATCHING_CASE,
    ErrorCode.INVALID_LOOP_INPUT,
    ErrorCode.MAX_ITERATIONS,
}
_PLACEHOLDERS = {"string": "TEXT", "integer": "INTEGER", "number": "NUMBER", "array": "JSON_LIST"}


async def conclude(
    cli: Invocation,
    runtime: Runtime,
    result: CapabilityResult,
    progress: Progress,
    is_interrupted: bool,
) -> Exit:
    say, status = cli.streams.say, result.status
    is_open = status in (CapabilityStatus.RUNNING, CapabilityStatus.PENDING)
    is_interrupted = status is CapabilityStatus.RUNNING or (is_interrupted and is_open)
    info = await stored(cli, runtime, result.run_id)  # nothing may fail once there is output
    skipped = await skipped_skills(cli, runtime) if progress.has_skills else []
    if cli.as_json:
        cli.streams.emit_json(result.to_dict())
    elif status is CapabilityStatus.SUCCESS:
        cli.streams.emit(result.output)
    for warning in (*skipped, *warnings(cli, result)):
        say(Text.assemble(("warning: ", "yellow"), styled(warning)))
    state = "interrupted" if is_interrupted else status.value
    mode = [progress.mode] if progress.mode else []
    session = [f"session {progress.session}"] if progress.session else []
    facts = [f"run {result.run_id}", *session, *mode, words.duration(result.duration_ms / 1000)]
    facts += words.spending(result.usage, in_full=True)
    word = "waiting" if state == "pending" else state
    say(
        Text.assemble((word, f"bold {words.style(state)}"), styled(" · ".join(["", *facts]), "dim"))
    )
    if status is CapabilityStatus.FAILED:
        say(Text.assemble(("error: ", "bold red"), styled(words.failure(result))))
    if runtime.config.scheduler and info and (info.active or info.due):
        say(_offer("The workers go on with it. To follow it:", cli.command("resume", info.run_id)))
        say(_offer("To stop it:", cli.command("cancel", info.run_id)))
    else:
        for line in next_steps(cli, info, result) if info else ():
            say(line)
    if status is CapabilityStatus.FAILED:
        say(_offer("To see more:", cli.command("show", result.run_id)))
    return Exit[state.upper()]


async def skipped_skills(cli: Invocation, runtime: Runtime) -> list[str]:
    return [str(problem) for problem in await runtime.skills.problems(owner=cli.scope)]


def warnings(cli: Invocation, result: CapabilityResult, *, whole: bool = False) -> Iterator[str]:
    """Unless `whole`, the same warning about many items or turns is given once, with a count."""
    alike: dict[object, list[RunWarning]] = {}
    for n, warning in enumerate(result.warnings):
        kind = without_indexes(warning.path), warning.message.partition(":")[0]
        alike.setdefault(n if whole else kind, []).append(warning)
    shown = list(alike.values())[: None if whole else _MAX_LISTED]
    for first, *others in shown:
        more = f" (and {len(others):,} more like it)" if others else ""
        yield f"{first.path}: {words.one_line(first.message, 500)}{more}"
    if len(shown) < len(alike):
        yield f"to see the others: {cli.command('show', result.run_id, '--all')}"
    has_failed_items = any(one.message.startswith(FAILED_ITEM) for one in result.warnings)
    if has_failed_items and result.status is CapabilityStatus.SUCCESS:
        yield f"to try failed items again: {cli.command('resume', result.run_id, '--retry-failed')}"


def next_steps(
    cli: Invocation, info: RunInfo, result: CapabilityResult, *, whole: bool = False
) -> Iterator[Text]:
    """The open waits, and the exact commands that take the run further."""
    waits = result.waits if whole else result.waits[:_MAX_LISTED]
    for wait in waits:
        yield from words.wait_lines(wait, whole=whole)
        for value in _answers(wait):
            yield styled(f"  {cli.command('answer', info.run_id, wait.id, value)}", "bold")
    if more := len(result.waits) - len(waits):
        yield _offer(
            f"To see {words.count(more, 'more wait')}:", cli.command("show", info.run_id, "--all")
        )
    resume = cli.command("resume", info.run_id)
    if result.error_code is ErrorCode.BUDGET_EXCEEDED:
        spent = re.search(r"budget of (\w+)=", result.error or "")
        larger = f"{resume} --budget {spent[1] if spent else 'KEY'}=VALUE"
        yield _offer("To go on with a larger budget, which counts what is spent:", larger)
    elif result.error_code in _WOULD_RECUR:
        yield _offer("To go on once you have changed the manifest:", f"{resume} --latest")
    elif result.status is CapabilityStatus.FAILED:
        yield _offer("To try again (add --latest if you change the manifest):", resume)
    elif info.active:
        yield Text("A process is driving this run.", "dim")
    elif result.status in (CapabilityStatus.RUNNING, CapabilityStatus.PENDING) and (
        info.due or all(wait.kind == "timer" for wait in result.waits)
    ):
        yield _offer("To go on:", resume)


def _answers(wait: Wait) -> list[str]:
    """Every answer, where there are few; or else a placeholder."""
    if wait.kind != "question":
        return _VERDICTS[wait.kind]
    schema = wait.schema or {}
    kind = schema.get("type")
    choices = [True, False] if kind == "boolean" else schema.get("enum", [])
    if 0 < len(choices) <= 5:
        return [str(it) if _is_a_word(it) else words.brief(it, None) for it in choices]
    if fields := schema.get("properties"):
        blanks = {name: words.type_name(field).upper() for name, field in fields.items()}
        return [words.brief(blanks, None)]
    return [_PLACEHOLDERS.get(str(kind), "VALUE")]


def _is_a_word(choice: object) -> bool:
    return isinstance(choice, str) and choice.isalpha() and json_or_text(choice) == choice


def _offer(lead: str, command: str) -> Text:
    return Text.assemble(lead, "\n  ", styled(command, "bold"))
