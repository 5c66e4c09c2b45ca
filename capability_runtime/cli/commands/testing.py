"""`test`: offline cases and recordings."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from capability_runtime.cli.commands.authoring import stateless
from capability_runtime.cli.display import words
from capability_runtime.cli.invocation import Exit, Invocation, Json, flag
from capability_runtime.cli.streams import styled

if TYPE_CHECKING:
    from capability_runtime.testing import OfflineTest, Verdict


def test(
    context: typer.Context,
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATH]...", help="Files or folders. The default is this folder."),
    ] = None,
    live_functions: Annotated[
        bool, flag("--live-functions", help="Run a recording's functions for real.")
    ] = False,
    update: Annotated[
        bool, flag("--update", help="Record what has changed again, with the live model.")
    ] = False,
    coverage: Annotated[
        bool, flag("--coverage", help="List the steps, cases and tools that no test reached.")
    ] = False,
    junit: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write the verdicts as JUnit XML.")
    ] = None,
    as_json: Json = False,
) -> int:
    """Run *.test.yaml cases and *.recording.jsonl recordings, with no model."""
    from capability_runtime import testing

    cli, outcomes = stateless(context, as_json), []
    cli.streams.divert()
    for it in testing.collect(*paths or ["."], live_functions=live_functions, update=update):
        outcomes.append((it, verdict := it.run()))
        if not as_json:
            _show(cli, it, verdict)
    if junit is not None:
        testing.write_junit(outcomes, junit)
    covered = testing.coverage_of(outcomes) if coverage else None
    counts = Counter(_status(verdict) for _, verdict in outcomes)
    if as_json:
        missed = covered and {"total": covered.total, "missed": list(map(str, covered.missed))}
        cli.streams.emit_json({"tests": [_as_dict(*it) for it in outcomes], "coverage": missed})
    else:
        if covered:
            for problem in covered.missed:
                cli.streams.page.print(styled(str(problem), "yellow"))
            reached = f"{covered.total - len(covered.missed)} of {covered.total}"
            cli.streams.page.print(f"Reached {reached} steps, switch cases and tools.")
        tally = f"{counts['passed']} passed, {counts['failed']} failed"
        cli.streams.page.print(
            tally + (f", {counts['error']} could not run" if counts["error"] else "")
        )
    return Exit.USAGE if counts["error"] else Exit.FAILED if counts["failed"] else 0


def _status(verdict: "Verdict") -> str:
    return "error" if verdict.error else "failed" if verdict.failures else "passed"


def _as_dict(test: "OfflineTest", verdict: "Verdict") -> dict[str, object]:
    place = {"file": str(test.path), "line": test.line, "name": test.name}
    return {
        **place,
        "status": _status(verdict),
        "message": str(verdict),
        "updated": verdict.updated,
    }


def _show(cli: Invocation, test: "OfflineTest", verdict: "Verdict") -> None:
    page, mark = cli.streams.page, words.mark("success" if verdict.passed else "failed")
    name = "" if test.name == test.path.name else f"  {test.name}"
    paid = f"  updated, with {words.count(verdict.live_calls, 'live model call')}"
    page.print(
        Text.assemble(
            mark,
            styled(f" {test.path}", "dim"),
            styled(name),
            styled(paid * verdict.updated, "yellow"),
        )
    )
    for line in str(verdict).split("\n") if not verdict.passed else ():
        page.print(styled(f"    {line}", {"+": "green", "-": "red"}.get(line[:1], "")))
