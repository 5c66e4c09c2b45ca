"""Lists all that a program can depend on, one fact to a line.

`python -m tests.released.surface` rewrites `surface.txt`. Add to that file, and never take from it.
"""

import enum
import importlib
import inspect
import re
from pathlib import Path

import typer
from pydantic import BaseModel

from capability_runtime import Event, Runtime
from capability_runtime.cli.app import app
from capability_runtime.server import create_app
from capability_runtime.services.ui import event_schema

FILE = Path(__file__).with_name("surface.txt")
MODULES = ["", ".engines", ".journal", ".models", ".server", ".temporal", ".testing", ".tools"]
MODULES += [f".services.{it}" for it in ("recording", "sessions", "skills", "ui")]
# The package's own parts call these on one another. No page of the manual names them.
INTERNAL = re.compile(
    r"\(_|/v1/inspector/|(RunHandle|OfflineTest|Skills)\(|\.(with_)?bounds|\.(to_artifact|known)\b"
    r"|Sessions\.(hold|let_go)|Skills\.count_use|PostgresStore\.(feed|publish)"
)


def facts():
    found = {*_python(), *_commands(typer.main.get_command(app), "caprt"), *_http()}
    return sorted(fact for fact in found if not INTERNAL.search(fact))


def _python():
    for module in (importlib.import_module(f"capability_runtime{it}") for it in MODULES):
        for name in module.__all__:
            yield f"name {module.__name__}.{name}"
            if inspect.isclass(it := getattr(module, name)):
                yield from _class(it)
            elif inspect.isfunction(it):
                yield from _parameters(name, it)


def _class(kind):
    name, own = (
        kind.__name__,
        [it for it in kind.__mro__ if it.__module__.startswith("capability_")],
    )
    if issubclass(kind, enum.Enum):
        yield from (f"value {name}.{it.name} {it.value}" for it in kind)
    elif issubclass(kind, BaseModel):
        yield from (f"key {name}.{it}" for it in kind.model_fields)
    elif issubclass(kind, Exception):
        yield from (f"error {name} is {it.__name__}" for it in own[1:])
    elif not name.endswith("Contract"):  # whose tests grow
        has_fields = issubclass(kind, Event) or any("__init__" in vars(it) for it in own)
        if has_fields and not vars(kind).get("_is_protocol"):
            yield from _parameters(name, kind)
        bases = [kind] if issubclass(kind, Event) else reversed(own)
        members = {key: it for base in bases for key, it in vars(base).items()}
        for key in (key for key in members if not key.startswith("_")):
            if inspect.isfunction(method := getattr(kind, key)):
                yield f"{'async ' * inspect.iscoroutinefunction(method)}method {name}.{key}"
                yield from _parameters(f"{name}.{key}", method)
            elif isinstance(members[key], property):
                yield f"property {name}.{key}"


def _parameters(name, code):
    parameters = [it for it in inspect.signature(code).parameters.values() if it.name != "self"]
    for n, it in enumerate(parameters):
        if options := getattr(
            next(iter(getattr(it.annotation, "__args__", ())), None), "__optional_keys__", ()
        ):
            yield from (f"parameter {name}({key}=)" for key in options)
        elif it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD):
            yield f"parameter {name}({'*' if it.kind is it.VAR_POSITIONAL else '**'})"
        else:
            place = "" if it.kind is it.KEYWORD_ONLY else f" at {n}"
            yield f"parameter {name}({it.name}{'' if it.default is it.empty else '='}){place}"


def _commands(command, name):
    yield f"command {name}"
    arguments = [it for it in command.params if it.param_type_name == "argument"]
    yield from (f"command {name} {it.name.upper()} at {n}" for n, it in enumerate(arguments))
    for option in (it for it in command.params if it not in arguments):
        yield from (f"command {name} {flag}" for flag in (*option.opts, *option.secondary_opts))
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{name} {word}")


def _http():
    document = create_app(Runtime(), token="any").openapi()

    def fields(part):
        if isinstance(part, dict) and "$ref" in part:
            return document["components"]["schemas"][part["$ref"].split("/")[-1]].get(
                "properties", ()
            )
        inside = part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
        return [field for it in inside for field in fields(it)]

    for path, operations in document["paths"].items():
        for method, it in operations.items():
            yield (route := f"route {method.upper()} {path}")
            yield from (f"{route} {one['in']} {one['name']}" for one in it.get("parameters", ()))
            yield from (f"{route} takes {field}" for field in fields(it.get("requestBody")))
            for status, answer in it["responses"].items():
                if status.startswith("2"):
                    yield from (f"{route} gives {status} {field}" for field in fields(answer))
    for kind in event_schema()["oneOf"]:
        yield (event := f"event {kind['properties']['type']['const']}")
        yield f"{event} at {kind['x-level']}"
        yield from (f"{event} has {it}" for it in kind["properties"]["data"]["properties"])


if __name__ == "__main__":
    FILE.write_text("".join(f"{fact}\n" for fact in facts()), "utf-8")
