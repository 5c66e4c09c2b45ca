"""`caprt skills`: look at skills, and decide which of them agents are offered."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Literal

import typer
from rich.text import Text

from capability_runtime import Runtime
from capability_runtime.cli import lookup
from capability_runtime.cli.display import words
from capability_runtime.cli.invocation import (
    Exit,
    Invocation,
    Json,
    Owner,
    StateDir,
    StoreUrl,
    flag,
    invocation,
)
from capability_runtime.cli.process import blocking
from capability_runtime.cli.streams import styled
from capability_runtime.cli.values import as_utf8
from capability_runtime.services.skills import Skill, Skills

app = typer.Typer(help="List, judge, publish and remove skills.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="A skill's name.", callback=as_utf8)]
Manifest = Annotated[
    str | None,
    typer.Option("--manifest", metavar="FILE", help="Take in its `skill_folders` and `models`."),
]
_STYLES = {"published": "green", "keep": "green", "draft": "yellow", "demote": "red"}
_SHOWN_RECORDS = 10


@app.command("list")
@blocking
async def list_(
    context: typer.Context,
    status: Annotated[
        Literal["published", "draft"] | None, typer.Option(help="Only these.")
    ] = None,
    manifest: Manifest = None,
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    owner: Owner = None,
) -> None:
    """List skills, with how their runs have ended."""
    cli = invocation(context, state_dir, store, owner, as_json)
    async with await _open(cli, manifest) as runtime:
        found = await runtime.skills.list(owner=cli.owner, status=status)
        await _print(cli, runtime.skills, found, f"No {status + ' ' if status else ''}skills")


@app.command()
@blocking
async def search(
    context: typer.Context,
    text: Annotated[list[str], typer.Argument(metavar="TEXT", help="Words, as in a prompt.")],
    limit: Annotated[int, typer.Option(min=1, max=2**31, metavar="N", help="At most N.")] = 10,
    manifest: Manifest = None,
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    owner: Owner = None,
) -> None:
    """Find skills as `skills: auto` does, drafts too, the best first."""
    cli = invocation(context, state_dir, store, owner, as_json)
    async with await _open(cli, manifest) as runtime:
        found = await runtime.skills.search(as_utf8(" ".join(text)), owner=cli.owner, limit=limit)
        await _print(cli, runtime.skills, found, "No such skills")


@app.command()
@blocking
async def show(
    context: typer.Context,
    name: Name,
    manifest: Manifest = None,
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    owner: Owner = None,
) -> None:
    """Show a skill, where it came from, and its latest runs."""
    cli = invocation(context, state_dir, store, owner, as_json)
    async with await _open(cli, manifest) as runtime:
        skill = await runtime.skills.get(name, owner=cli.owner)
        records = await runtime.skills.records(skill, owner=cli.owner)
        stats = await runtime.skills.stats(skill, owner=cli.owner)
    if as_json:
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
        "folder": skill.folder and str(skill.folder),
        "uses": f"{stats.uses:,} ({stats.successes:,} succeeded, {stats.failures:,} failed)",
        "evidence": stats.evidence and f"found again in {words.count(stats.evidence, 'run')}",
    }
    pairs = [*facts.items(), *skill.metadata.items()]
    _table(cli, [[_cell(key, "dim"), _cell(value, limit=2000)] for key, value in pairs if value])
    if skill.body:
        cli.streams.page.print(styled(f"\n{skill.body}"))
    if records:
        cli.streams.page.print()
    rows = [
        [_cell(words.moment(it.at), "dim"), *map(_cell, (it.kind, it.value, it.run_id, it.reason))]
        for it in records[-_SHOWN_RECORDS:]
    ]
    _table(cli, rows)


@app.command()
@blocking
async def publish(
    context: typer.Context,
    name: Name,
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    owner: Owner = None,
) -> None:
    """Let agents be offered a draft."""
    cli = invocation(context, state_dir, store, owner, as_json)
    async with await _open(cli) as runtime:
        _done(cli, await runtime.skills.publish(name, owner=cli.owner), "is published")


@app.command()
@blocking
async def demote(
    context: typer.Context,
    name: Name,
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    owner: Owner = None,
) -> None:
    """Make a skill a draft, which no agent is offered."""
    cli = invocation(context, state_dir, store, owner, as_json)
    async with await _open(cli) as runtime:
        _done(cli, await runtime.skills.demote(name, owner=cli.owner), "is a draft")


@app.command()
@blocking
async def audit(
    context: typer.Context,
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Default: every learned skill.")
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="Default: CAPRT_MODEL.")
    ] = None,
    dry_run: Annotated[bool, flag("--dry-run", help="Give the verdicts, and demote none.")] = False,
    manifest: Manifest = None,
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    owner: Owner = None,
) -> Exit:
    """Have a model judge skills against their runs, and demote the bad ones."""
    cli = invocation(context, state_dir, store, owner, as_json)
    async with await _open(cli, manifest) as runtime:
        verdicts = await runtime.skills.audit(
            name and as_utf8(name), owner=cli.owner, model=model, demote=not dry_run
        )
    if as_json:
        cli.streams.emit_json(list(map(asdict, verdicts)))
    elif verdicts:
        rows = [(it.name, it.verdict, it.reason, it.owner) for it in verdicts]
        _columns(cli, ("SKILL", "VERDICT", "REASON", "OWNER"), rows, limit=600)
        cli.streams.say(f"Demoted {words.count(sum(it.demoted for it in verdicts), 'skill')}.")
    else:
        cli.streams.say(f"No learned skills in {cli.place}.")
    return Exit.FAILED if any(it.verdict == "unclear" for it in verdicts) else Exit.SUCCESS


@app.command()
@blocking
async def delete(
    context: typer.Context,
    name: Name,
    as_json: Json = False,
    state_dir: StateDir = None,
    store: StoreUrl = None,
    owner: Owner = None,
) -> None:
    """Remove a skill, with its files and its counts."""
    cli = invocation(context, state_dir, store, owner, as_json)
    async with await _open(cli) as runtime:
        _done(cli, await runtime.skills.delete(name, owner=cli.owner), "is deleted")


async def _open(cli: Invocation, manifest: str | None = None) -> Runtime:
    runtime = cli.runtime()
    if manifest:
        lookup.load(cli, runtime, manifest)
    for problem in await runtime.skills.problems(owner=cli.owner):
        cli.streams.say(f"warning: skipped {problem}", "yellow")
    return runtime


def _done(cli: Invocation, skill: Skill, outcome: str) -> None:
    cli.streams.say(f"Skill {skill.name} {outcome}.")
    if cli.as_json:
        cli.streams.emit_json(skill.to_dict())


async def _print(cli: Invocation, skills: Skills, found: list[Skill], none: str) -> None:
    pairs = [(skill, await skills.stats(skill, owner=cli.owner)) for skill in found]
    if cli.as_json:
        cli.streams.emit_json([it.to_dict() | {"stats": asdict(stats)} for it, stats in pairs])
    elif found:
        heads = ("SKILL", "STATUS", "SOURCE", "USES", "FAILED", "OWNER", "DESCRIPTION")
        rows = [
            (it.name, it.status, it.source, stats.uses, stats.failures, it.owner, it.description)
            for it, stats in pairs
        ]
        _columns(cli, heads, rows, limit=64)
    else:
        cli.streams.say(f"{none} in {cli.place}.")


def _cell(value: object, style: str = "", *, limit: int = 200) -> Text:
    text = words.one_line("" if value is None else str(value), limit)
    return styled(text, style or _STYLES.get(text, ""))


def _columns(
    cli: Invocation, heads: Sequence[str], rows: Sequence[Sequence[object]], *, limit: int
) -> None:
    """Leaves out a column that no row has a value for."""
    shown = [n for n in range(len(heads)) if any(row[n] is not None for row in rows)]
    cells = [[_cell(row[n], limit=limit) for n in shown] for row in rows]
    _table(cli, [[_cell(heads[n], "dim") for n in shown], *cells])


def _table(cli: Invocation, rows: list[list[Text]]) -> None:
    widths = [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        for cell, width in zip(row, widths, strict=True):
            cell.pad_right(width - cell.cell_len)
        (line := Text("  ").join(row)).rstrip()
        cli.streams.page.print(line)
