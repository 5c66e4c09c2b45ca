"""One use of the command: its shared options, its streams, and the runtime that they describe."""

import inspect
import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from capability_runtime import ConfigError, Runtime, RuntimeConfig
from capability_runtime.cli.process import run_coroutine
from capability_runtime.cli.streams import Streams
from capability_runtime.cli.tracing import tracing_from_environment
from capability_runtime.config import limits_from_environment
from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter

if TYPE_CHECKING:
    from capability_runtime.temporal import TemporalScheduler

DEFAULT_STATE_DIR = ".caprt"


class Exit(IntEnum):
    """The command's exit statuses."""

    SUCCESS = 0
    FAILED = 1
    USAGE = 2
    PENDING = 3
    CANCELLED = 4
    INTERRUPTED = 130


def flag(*names: str, help: str, **more: Any) -> Any:
    """Declare an option that takes no value, and whose help does not suggest one."""
    return typer.Option(*names, help=help, metavar="", **more)


def as_utf8(argument: str) -> str:
    """Decode an argument as UTF-8. Under the C locale, Python may have decoded it as ASCII."""
    with suppress(UnicodeError):
        return os.fsencode(argument).decode()
    return argument


def _keep(context: typer.Context, option: typer.CallbackParam, value: str | bool | None) -> None:
    """Store a shared option, which may stand before or after the command's name."""
    if value == "":  # most likely a variable that was not set
        raise ConfigError(f"{option.opts[0]} is empty; give it a value, or leave it out")
    if value:
        name = str(option.name)
        setattr(context.obj, name, as_utf8(str(value)) if name == "owner" else value)


def _shared(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel="State", callback=_keep)


StateDir = Annotated[
    str | None,
    _shared("--state-dir", "DIR", "Where state is kept. Default: CAPRT_STATE_DIR, or .caprt."),
]
StoreUrl = Annotated[
    str | None, _shared("--store", "URL", "A PostgreSQL or SQLite URL. Default: CAPRT_STORE.")
]
Temporal = Annotated[
    str | None,
    _shared("--temporal", "HOST:PORT", "Have workers drive runs. Default: CAPRT_TEMPORAL."),
]
Queue = Annotated[
    str | None,
    _shared("--task-queue", "NAME", "Which workers. Default: CAPRT_TASK_QUEUE, or caprt."),
]
Owner = Annotated[
    str | None, _shared("--owner", "NAME", "Act as this owner, and see nothing of anybody else's.")
]
Json = Annotated[
    bool, flag("--json", help="Print exactly one JSON value, even on errors.", callback=_keep)
]
_SHARED = {
    "as_json": Json,
    "state_dir": StateDir,
    "store": StoreUrl,
    "temporal": Temporal,
    "queue": Queue,
    "owner": Owner,
}
STATE = ("state_dir", "store", "owner")
"""The shared options of a command that looks at stored runs, sessions or skills."""

Mock = Annotated[bool, flag("--mock", help="Agents give samples, with no model. Functions run.")]
TrajectoryDir = Annotated[
    str | None,
    typer.Option("--trajectory-dir", metavar="DIR", help="Record each agent call there."),
]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or a unique prefix of it.")]
Manifest = Annotated[str, typer.Argument(metavar="MANIFEST", help="A YAML or JSON manifest.")]


@dataclass
class Invocation:
    """One use of the command, with the values of its shared options."""

    streams: Streams
    program: list[str]
    """The words that start this program again."""
    arguments: list[str]
    as_json: bool = False
    state_dir: str | None = None
    store: str | None = None
    owner: str | None = None
    temporal: str | None = None
    queue: str | None = None
    run_id: str | None = None
    """The run that is being driven, once there is one."""

    @property
    def scope(self) -> OwnerFilter:
        """The owner whose data the command sees: everybody, unless `--owner` is given."""
        return ANY_OWNER if self.owner is None else self.owner

    def runtime(self, **config: Any) -> Runtime:
        """Create a runtime from the options, the environment and these further settings."""
        config |= {"store": self._store_or_folder()[0], "tracing": tracing_from_environment()}
        config |= {"scheduler": self._scheduler(), **limits_from_environment()}
        return Runtime(RuntimeConfig(state_dir=self.state_folder, **config))

    def _scheduler(self) -> "TemporalScheduler | None":
        """Return the scheduler, if any. `--state-dir` overrides CAPRT_TEMPORAL with local runs."""
        usual = None if self.state_dir else os.environ.get("CAPRT_TEMPORAL")
        if not (address := self.temporal or usual):
            if self.queue:
                raise ConfigError("--task-queue needs --temporal, or CAPRT_TEMPORAL")
            return None
        if not self._store_or_folder()[0]:
            raise ConfigError("workers need a store that all can reach; set CAPRT_STORE or --store")
        from capability_runtime.temporal import TemporalScheduler

        queue = self.queue or os.environ.get("CAPRT_TASK_QUEUE") or "caprt"
        return TemporalScheduler(address, queue=queue)

    @property
    def state_folder(self) -> str:
        """The folder that holds sessions and skills, unless the store is PostgreSQL."""
        return self.state_dir or os.environ.get("CAPRT_STATE_DIR") or DEFAULT_STATE_DIR

    @property
    def place(self) -> str:
        """Where runs are kept, for use in messages. It never includes a password."""
        store, state_dir = self._store_or_folder()
        return state_dir or (store if store and _has_no_password(store) else "the store")

    def command(self, *words: str) -> str:
        """Return a command line that reaches the same runs from any shell."""
        store, state_dir = self._store_or_folder()
        line = [*self.program, *words]
        if self.owner is not None:
            line += ["--owner", self.owner]
        if self.temporal:
            line += ["--temporal", self.temporal]
        if store and not _has_no_password(store):
            return shlex.join(line) + (" --store URL" if self.store else "")
        if store:
            line += ["--store", store]
        elif state_dir and (self.state_dir or state_dir != DEFAULT_STATE_DIR):
            line += ["--state-dir", str(Path(state_dir).absolute())]
        return shlex.join(line)

    def _store_or_folder(self) -> tuple[str | None, str | None]:
        """Return a store's URL, or else a folder. Either flag overrides both variables."""
        if self.store and self.state_dir:
            raise ConfigError("--store and --state-dir both say where runs are kept; give one")
        if not self.state_dir and (store := self.store or os.environ.get("CAPRT_STORE")):
            return store, None
        return None, self.state_folder


def subcommand(*shared: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a Typer command of a function, sync or async, that first takes the `Invocation`.

    `shared` names the shared options that the command accepts. They arrive in the invocation.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def command(context: typer.Context, **given: Any) -> Any:
            cli: Invocation = context.obj
            if "store" not in shared and (cli.state_dir or cli.store or cli.owner):
                raise ConfigError(
                    f"`{context.info_name}` looks at no run; "
                    "leave out --state-dir, --store and --owner"
                )
            result = function(cli, **{name: given[name] for name in given if name not in shared})
            return run_coroutine(result) if inspect.iscoroutine(result) else result

        first, *own = inspect.signature(function).parameters.values()
        parameters = [first.replace(name="context", annotation=typer.Context), *own]
        for name in sorted(shared, key=list(_SHARED).index):
            default = False if name == "as_json" else None
            parameters.append(first.replace(name=name, annotation=_SHARED[name], default=default))
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate


def _has_no_password(url: str) -> bool:
    return url.startswith("sqlite:") or not ("@" in url or "password" in url)
