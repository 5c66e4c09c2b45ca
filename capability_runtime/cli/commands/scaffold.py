"""`init`: writes the starter project."""

import json
import os
import shlex
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from capability_runtime import ConfigError, Runtime
from capability_runtime.cli.commands.authoring import stateless

_NEEDED = ("feedback.yaml", "tools.py", "feedback.test.yaml")
_NEXT = {
    "check feedback.yaml": "find mistakes before they cost a token",
    "run feedback.yaml --mock": "run it with no model",
    "test .": "run its tests, offline",
}


def init(
    context: typer.Context,
    folder: Annotated[str, typer.Argument(metavar="DIR", help="It is made if it is missing.")],
) -> None:
    """Start a project: a manifest, its functions and its tests."""
    cli = stateless(context, as_json=False)
    if not folder:
        raise ConfigError("DIR is empty; name a folder, or . for this one")
    place, starter = Path(folder), _starter()
    there = [name for name in starter if os.path.lexists(place / name)]
    if clashes := [name for name in there if name in _NEEDED]:
        raise ConfigError(
            f"{folder} already has {', '.join(clashes)}, so nothing was written; "
            "choose another folder"
        )
    _write(place, {name: content for name, content in starter.items() if name not in there})

    say = cli.streams.say
    for name in starter:
        say(f"{'kept your' if name in there else 'wrote'} {place / name}")
    say("\nNext:", "bold")
    if not place.samefile("."):
        say(f"  cd {shlex.quote(f'./{place}' if str(place).startswith('-') else str(place))}")
    for words, purpose in _NEXT.items():
        say(f"  {shlex.join(cli.program)} {words:{max(map(len, _NEXT))}}  # {purpose}")


def _starter() -> dict[str, bytes]:
    source = files("capability_runtime.cli") / "starter"
    return {
        **{name: (source / name).read_bytes() for name in (*_NEEDED, "README.md")},
        ".gitignore": (source / "gitignore").read_bytes(),  # with its dot it would apply here
        "manifest.schema.json": (json.dumps(Runtime.manifest_schema(), indent=2) + "\n").encode(),
    }


def _write(place: Path, contents: dict[str, bytes]) -> None:
    """All or none, since half a project would stand in the way of the next try."""
    if os.path.lexists(place) and not os.path.isdir(place):
        raise ConfigError(f"{place} is not a folder; choose another name")
    try:
        with ExitStack() as undo:
            place.mkdir(parents=True, exist_ok=True)
            for name, content in contents.items():
                with (place / name).open("xb") as file:
                    undo.callback((place / name).unlink)
                    file.write(content)
            undo.pop_all()
    except OSError as error:
        raise ConfigError(f"cannot write to {place}: {error.strerror}") from None
