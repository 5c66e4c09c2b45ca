"""`caprt skills`: look at skills, and decide which of them agents are offered."""

from dataclasses import asdict
from typing import Annotated, Literal

import typer
from rich.text import Text

from capability_runtime import Runtime
from capability_runtime.cli import lookup
from capability_runtime.cli.display import words
from capability_runtime.cli.display.words import table
from capability_runtime.cli.invocation import (
    STATE,
    Exit,
    Invocation,
    as_utf8,
    flag,
    subcommand,
)
from capability_runtime.cli.streams import styled
from capability_runtime.services.skills import Skill, Skills, SkillStats

app = typer.Typer(help="List, judge, publish and remove skills.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="A skill's name.", callback=as_utf8)]
Manifest = Annotated[
    str | None,
    typer.Option("--manifest", metavar="FILE", help="Take in its `skill_folders` and `models`."),
]
_STYLES = {"published": "green", "keep": "green", "draft": "yellow", "demote": "red"}
_SHOWN_RECORDS = 10


@app.command("list")
@subcommand(*STATE, "as_json")
async def list_(
    cli: Invocation,
    status: Annotated[
        Literal["published", "draft"] | None, typer.Option(help="Only these.")
    ] = None,
    manifest: Manifest = None,
) -> None:
    """List skills, with how their runs have ended."""
    async with await _open(cli, manifest) as runtime:
        found = await runtime.skills.list(owner=cli.scope, status=status)
        await _print(cli, runtime.skills, found, f"No {status + ' ' if status else ''}skills")


@app.command()
@subcommand(*STATE, "as_json")
async def search(
    cli: Invocation,
    text: Annotated[list[str], typer.Argument(metavar="TEXT", help="Words, as in a prompt.")],
    limit: Annotated[int, typer.Option(min=1, max=2**31, metavar="N", help="At most N.")] = 10,
    manifest: Manifest = None,
) -> None:
    """Find skills as `skills: auto` does, drafts too, the best first."""
    async with await _open(cli, manifest) as runtime:
        found = await runtime.skills.search(as_utf8(" ".join(text)), owner=cli.scope, limit=limit)
        await _print(cli, runtime.skills, found, "No such skills")


@app.command()
@subcommand(*STATE, "as_json")
async def show(cli: Invocation, name: Name, manifest: Manifest = None) -> None:
    """Show a skill, where it came from, and its latest runs."""
    async with await _open(cli, manifest) as runtime:
        skill = await runtime.skills.get(name, owner=cli.scope)
        records = await runtime.skills.records(skill, owner=cli.scope)
        stats = await runtime.skills.stats(skill, owner=cli.scope)
    if cli.as_json:
        more = {"stats": asdict(stats), "records": list(map(asdict, records))}
        cli.streams.emit_json(skill.to_dict() | more)
        return
    facts = {
        "name": skill.name,
        "status": skill.status,
        "description": skill.description,
        "tags": ", ".join(skill.tags),
        "owner": skill.owner,
        "source": skill.source,
        "folder": str(skill.folder or ""),
        "uses": f"{stats.uses:,} ({stats.successes:,} succeeded, {stats.failures:,} failed)",
        "evidence": words.count(stats.evidence, "further run") if stats.evidence else None,
    }
    for key, value in (*facts.items(), *skill.metadata.items()):
        if value:
            label = styled(f"{words.one_line(key):11}  ", "dim")
            cli.streams.page.print(Text.assemble(label, styled(words.one_line(value, 2000))))
    if skill.body:
        cli.streams.page.print(styled(f"\n{skill.body}"))
    if rows := [
        (
            words.moment(record.at),
            record.kind,
            _styled_state(record.value),
            record.run_id,
            record.reason,
        )
        for record in records[-_SHOWN_RECORDS:]
    ]:
        cli.streams.page.print()
        table(cli.streams, ("WHEN", "WHAT", "OUTCOME", "RUN", "REASON"), rows)


@app.command()
@subcommand(*STATE, "as_json")
async def publish(cli: Invocation, name: Name) -> None:
    """Let agents be offered a draft."""
    async with await _open(cli) as runtime:
        _report_change(cli, await runtime.skills.publish(name, owner=cli.scope), "is published")


@app.command()
@subcommand(*STATE, "as_json")
async def demote(cli: Invocation, name: Name) -> None:
    """Make a skill a draft, which no agent is offered."""
    async with await _open(cli) as runtime:
        _report_change(cli, await runtime.skills.demote(name, owner=cli.scope), "is a draft")


@app.command()
@subcommand(*STATE, "as_json")
async def audit(
    cli: Invocation,
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Default: every learned skill.")
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="Default: CAPRT_MODEL.")
    ] = None,
    dry_run: Annotated[bool, flag("--dry-run", help="Give the verdicts, and demote none.")] = False,
    manifest: Manifest = None,
) -> Exit:
    """Have a model judge skills against their runs, and demote the bad ones."""
    async with await _open(cli, manifest) as runtime:
        verdicts = await runtime.skills.audit(
            name and as_utf8(name), owner=cli.scope, model=model, demote=not dry_run
        )
    if cli.as_json:
        cli.streams.emit_json(list(map(asdict, verdicts)))
    elif verdicts:
        rows = [
            (each.name, each.owner, _styled_state(each.verdict), each.reason) for each in verdicts
        ]
        table(cli.streams, ("SKILL", "OWNER", "VERDICT", "REASON"), rows)
        cli.streams.say(f"Demoted {words.count(sum(each.demoted for each in verdicts), 'skill')}.")
    else:
        cli.streams.say(f"No learned skills in {lookup.memory_place(cli)}.")
    return Exit.FAILED if any(each.verdict == "unclear" for each in verdicts) else Exit.SUCCESS


@app.command()
@subcommand(*STATE, "as_json")
async def delete(cli: Invocation, name: Name) -> None:
    """Remove a skill, with its files and its counts."""
    async with await _open(cli) as runtime:
        _report_change(cli, await runtime.skills.delete(name, owner=cli.scope), "is deleted")


async def _open(cli: Invocation, manifest: str | None = None) -> Runtime:
    runtime = cli.runtime()
    if manifest:
        lookup.load(cli, runtime, manifest)
    for problem in await runtime.skills.problems(owner=cli.scope):
        cli.streams.say(f"warning: skipped {problem}", "yellow")
    return runtime


def _report_change(cli: Invocation, skill: Skill, outcome: str) -> None:
    cli.streams.say(f"Skill {skill.name} {outcome}.")
    if cli.as_json:
        cli.streams.emit_json(skill.to_dict())


async def _print(cli: Invocation, skills: Skills, found: list[Skill], none: str) -> None:
    pairs = [(skill, await skills.stats(skill, owner=cli.scope)) for skill in found]
    if cli.as_json:
        cli.streams.emit_json(
            [skill.to_dict() | {"stats": asdict(stats)} for skill, stats in pairs]
        )
    elif found:
        heads = ("SKILL", "STATUS", "SOURCE", "USES", "FAILED", "OWNER", "DESCRIPTION")
        table(cli.streams, heads, [_row(*pair) for pair in pairs])
    else:
        cli.streams.say(f"{none} in {lookup.memory_place(cli)}.")


def _row(skill: Skill, stats: SkillStats) -> list[Text | str | None]:
    counts = (f"{stats.uses:,}", f"{stats.failures:,}")
    return [
        skill.name,
        _styled_state(skill.status),
        skill.source,
        *counts,
        skill.owner,
        skill.description,
    ]


def _styled_state(state: str) -> Text:
    return styled(state, _STYLES.get(state, ""))
