"""The commands that read a manifest and run nothing: `check` and `list`."""

from collections import Counter
from typing import Annotated

import typer
from rich.text import Text

from capability_runtime import ConfigError, ManifestError, Problem, Runtime, RuntimeConfig
from capability_runtime.cli import lookup
from capability_runtime.cli.display import words
from capability_runtime.cli.display.outcome import skipped_skills
from capability_runtime.cli.invocation import Invocation, Json, Manifest, invocation
from capability_runtime.cli.process import blocking
from capability_runtime.cli.streams import styled
from capability_runtime.config import limits_from_environment


@blocking
async def check(
    context: typer.Context,
    manifests: Annotated[
        list[str], typer.Argument(metavar="MANIFEST...", help="Each is checked on its own.")
    ],
    as_json: Json = False,
) -> None:
    """Report every problem of a manifest, with its position."""
    cli = stateless(context, as_json)
    problems: list[Problem] = []
    for manifest in manifests:
        try:
            runtime = loaded(cli, manifest)
        except ManifestError as error:
            problems += error.problems
        else:
            for warning in await skipped_skills(cli, runtime):
                cli.streams.say(Text.assemble(("warning: ", "yellow"), styled(warning)))
            kinds = Counter(it.kind for it in runtime.list_capabilities())
            held = ", ".join(words.count(n, kind) for kind, n in kinds.items()) or "no capabilities"
            if not as_json:
                cli.streams.page.print(words.mark("success") + styled(f" {manifest}: ok ({held})"))
    if problems:
        raise ManifestError(dict.fromkeys(problems))
    if as_json:
        cli.streams.emit_json({"error": None, "problems": []})


def list_(context: typer.Context, manifest: Manifest, as_json: Json = False) -> None:
    """List a manifest's capabilities and their inputs."""
    cli = stateless(context, as_json)
    capabilities = loaded(cli, manifest).list_capabilities()
    if as_json:
        cli.streams.emit_json([it.to_dict() for it in capabilities])
        return
    entry, page = lookup.obvious_entry(capabilities), cli.streams.page
    for it in sorted(capabilities, key=lambda it: ["workflow", "agent", "function"].index(it.kind)):
        traits = {
            it.kind: True,
            "runs by default": it.id == entry,
            "internal": it.visibility != "public",
            "needs approval" if it.approval is True else "may need approval": it.approval,
            "idempotent": it.idempotent,
        }
        said = ", ".join(trait for trait, holds in traits.items() if holds)
        page.print(Text.assemble((it.id, "bold"), (f"  {said}", "dim")))
        if it.description.strip():
            page.print(styled(words.indented(it.description.strip().splitlines()[0])))
        schema = it.input_schema or {}
        for name, field in schema.get("properties", {}).items():
            rule = "" if name in schema.get("required", ()) else ", optional"
            if isinstance(field, dict) and "default" in field:
                rule = f", default {words.brief(field['default'])}"
            kind = styled(f"  {words.type_name(field)}{rule}", "dim")
            page.print(Text.assemble(styled(f"  -i {name}", "cyan"), kind))


def loaded(cli: Invocation, manifest: str) -> Runtime:
    runtime = Runtime(RuntimeConfig(**limits_from_environment()))
    lookup.load(cli, runtime, manifest)
    return runtime


def stateless(context: typer.Context, as_json: bool) -> Invocation:
    cli = invocation(context, as_json=as_json)
    if cli.state_dir or cli.store or cli.owner:
        raise ConfigError(
            f"`{context.info_name}` looks at no run; leave out --state-dir, --store and --owner"
        )
    return cli
