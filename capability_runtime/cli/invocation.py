"""One use of the command: its shared options, its streams, and the runtime that they describe."""

import os
import shlex
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from capability_runtime import ConfigError, Runtime, RuntimeConfig
from capability_runtime.cli.streams import Streams
from capability_runtime.cli.tracing import tracing_from_environment
from capability_runtime.cli.values import as_utf8
from capability_runtime.config import limits_from_environment
from capability_runtime.specs.owners import ANY_OWNER, OwnerFilter

if TYPE_CHECKING:
    from capability_runtime.temporal import TemporalScheduler

DEFAULT_STATE_DIR = ".caprt"


class Exit(IntEnum):
    SUCCESS = 0
    FAILED = 1
    USAGE = 2
    PENDING = 3
    CANCELLED = 4
    INTERRUPTED = 130


def flag(*names: str, help: str, **more: Any) -> Any:
    """An option that takes no value, and whose help does not suggest one."""
    return typer.Option(*names, help=help, metavar="", **more)


def _shared(name: str, metavar: str, help: str, callback: Any = None) -> Any:
    return typer.Option(
        name, metavar=metavar, help=help, rich_help_panel="State", callback=callback
    )


StateDir = Annotated[
    str | None,
    _shared("--state-dir", "DIR", "Where state is kept. Default: CAPRT_STATE_DIR, or .caprt."),
]
StoreUrl = Annotated[
    str | None, _shared("--store", "URL", "A PostgreSQL or SQLite URL. Default: CAPRT_STORE.")
]


def _keep(context: typer.Context, option: typer.CallbackParam, value: str | None) -> None:
    if value == "":
        raise ConfigError(f"{option.opts[0]} is empty; give it a value, or leave it out")
    if value:
        setattr(context.obj, str(option.name), value)


# These two put themselves in the invocation, so that a command has only to list them.
Temporal = Annotated[
    str | None,
    _shared("--temporal", "HOST:PORT", "Have workers drive runs. Default: CAPRT_TEMPORAL.", _keep),
]
Queue = Annotated[
    str | None,
    _shared("--task-queue", "NAME", "Which workers. Default: CAPRT_TASK_QUEUE, or caprt.", _keep),
]
Owner = Annotated[
    str | None, _shared("--owner", "NAME", "Act as this owner, and see nothing of anybody else's.")
]
Json = Annotated[bool, flag("--json", help="Print exactly one JSON value, even on errors.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or a unique prefix of it.")]
Manifest = Annotated[str, typer.Argument(metavar="MANIFEST", help="A YAML or JSON manifest.")]


@dataclass
class Invocation:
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
        """Whose stored things the command finds: everybody's, unless `--owner` is given."""
        return ANY_OWNER if self.owner is None else self.owner

    def runtime(self, **config: Any) -> Runtime:
        config |= {"store": self._place()[0], "tracing": tracing_from_environment()}
        config |= {"scheduler": self._scheduler(), **limits_from_environment()}
        return Runtime(RuntimeConfig(state_dir=self.state_folder, **config))

    def _scheduler(self) -> "TemporalScheduler | None":
        """`--state-dir` means runs of this machine's own, whatever the variables say."""
        usual = None if self.state_dir else os.environ.get("CAPRT_TEMPORAL")
        if not (address := self.temporal or usual):
            if self.queue:
                raise ConfigError("--task-queue needs --temporal, or CAPRT_TEMPORAL")
            return None
        if not self._place()[0]:
            raise ConfigError("workers need a store that all can reach; set CAPRT_STORE or --store")
        from capability_runtime.temporal import TemporalScheduler

        queue = self.queue or os.environ.get("CAPRT_TASK_QUEUE") or "caprt"
        return TemporalScheduler(address, queue=queue)

    @property
    def state_folder(self) -> str:
        """It holds sessions and skills, unless the store is PostgreSQL."""
        return self.state_dir or os.environ.get("CAPRT_STATE_DIR") or DEFAULT_STATE_DIR

    @property
    def place(self) -> str:
        """Where runs are kept, in words that hold no password."""
        store, state_dir = self._place()
        return state_dir or (store if store and _is_public(store) else "the store")

    def command(self, *words: str) -> str:
        """A command line that reaches the same runs, whatever the next shell's settings are."""
        store, state_dir = self._place()
        line = [*self.program, *words]
        if self.owner is not None:
            line += ["--owner", self.owner]
        if self.temporal:
            line += ["--temporal", self.temporal]
        if store and not _is_public(store):
            return shlex.join(line) + (" --store URL" if self.store else "")
        if store:
            line += ["--store", store]
        elif state_dir and (self.state_dir or state_dir != DEFAULT_STATE_DIR):
            line += ["--state-dir", str(Path(state_dir).absolute())]
        return shlex.join(line)

    def _place(self) -> tuple[str | None, str | None]:
        """A store's URL, or else a folder. Either flag beats both variables."""
        if self.store and self.state_dir:
            raise ConfigError("--store and --state-dir both say where runs are kept; give one")
        if not self.state_dir and (store := self.store or os.environ.get("CAPRT_STORE")):
            return store, None
        return None, self.state_folder


def invocation(
    context: typer.Context,
    state_dir: str | None = None,
    store: str | None = None,
    owner: str | None = None,
    as_json: bool = False,
) -> Invocation:
    """Takes in the shared options, which may stand before or after the command's name."""
    cli: Invocation = context.obj
    for name, value in {"--state-dir": state_dir, "--store": store, "--owner": owner}.items():
        if value == "":  # most likely a variable that was not set
            raise ConfigError(f"{name} is empty; give it a value, or leave it out")
    cli.state_dir, cli.store = state_dir or cli.state_dir, store or cli.store
    cli.owner, cli.as_json = as_utf8(owner) if owner else cli.owner, as_json
    return cli


def _is_public(url: str) -> bool:
    return url.startswith("sqlite:") or not ("@" in url or "password" in url)
