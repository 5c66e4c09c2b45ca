"""Puts a runtime's parts together from its configuration."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from capability_runtime.agents import run_agent
from capability_runtime.agents.artifacts import pager
from capability_runtime.config import RuntimeConfig
from capability_runtime.engines import DataflowEngine, SequentialEngine
from capability_runtime.errors import ConfigError
from capability_runtime.execution.driving.control import Control
from capability_runtime.execution.driving.recovery import Recovery
from capability_runtime.execution.driving.scheduler import LocalScheduler
from capability_runtime.execution.environment import RuntimeEnv
from capability_runtime.execution.resources import Resources
from capability_runtime.execution.workflows import Workflows
from capability_runtime.journal import MemoryStore, PostgresStore, SQLiteStore, Store
from capability_runtime.models.gateway import Gateway
from capability_runtime.protocol.engine import WorkflowEngine
from capability_runtime.registry.registry import Registry
from capability_runtime.services.attendant import attend
from capability_runtime.services.observers import Observers
from capability_runtime.services.recorders import Recorders
from capability_runtime.services.retention import Retention
from capability_runtime.services.sessions import Sessions, open_sessions
from capability_runtime.services.sessions.service import SessionService
from capability_runtime.services.skills import Skills, open_skills
from capability_runtime.services.skills.service import SkillService
from capability_runtime.tools.builtins import BUILTINS
from capability_runtime.tools.servers import Connections

JOURNAL_FILE = "journal.db"


@dataclass(frozen=True, slots=True)
class Parts:
    host: RuntimeEnv
    control: Control
    recovery: Recovery
    sessions: Sessions
    skills: Skills
    retention: Retention


def assemble(config: RuntimeConfig) -> Parts:
    root = None if callable(config.workspace_root) else config.workspace_root
    workspace = Path(root or ".").resolve()
    store = _store(config)
    sessions, skills = _kept_beside(store, config, workspace)
    session_service, skill_service = SessionService(sessions, store), SkillService(skills)
    builtins = {**BUILTINS, "read_artifact": pager}
    builtins |= session_service.builtins | skill_service.builtins
    trajectory_dir = Path(config.trajectory_dir).absolute() if config.trajectory_dir else None
    recorders, resources = Recorders(trajectory_dir), Resources()
    host = RuntimeEnv(
        config=config,
        registry=Registry(builtins, skills.catalog, config.limits),
        store=store,
        gateway=Gateway(config.backend, config.model),
        executors={"agent": run_agent, "workflow": _workflows(config)},
        workspace=workspace,
        trajectory_dir=trajectory_dir,
        resources=resources,
        tool_servers=Connections(resources, config.env_vars),
        services=[session_service, skill_service, recorders],
    )

    if config.tracing:
        from capability_runtime.services.tracing.service import Tracer

        host.services.append(Tracer(config.tracing))

    closers = [resources.aclose, host.gateway.aclose]
    closers += [] if store is config.store else [store.close]  # the host's is the host's to close
    control = Control(host, LocalScheduler(host, closers))
    host.services.insert(0, Observers(control.scheduler.attended))
    session_service.connect(control)
    skill_service.connect(control)
    if control.dispatcher:
        control.dispatcher.attend = partial(attend, host, control)
    retention = Retention(control, store, sessions, skills, recorders)
    return Parts(host, control, Recovery(host, control), sessions, skills, retention)


def _workflows(config: RuntimeConfig) -> Workflows:
    sequential = SequentialEngine()
    engines: dict[str | None, WorkflowEngine] = {
        None: config.workflow_engine or sequential,
        "sequential": sequential,
        "dataflow": DataflowEngine(),
    }
    return Workflows(engines, sequential.run_block)


def _kept_beside(store: Store, config: RuntimeConfig, workspace: Path) -> tuple[Sessions, Skills]:
    """In PostgreSQL if the runs are, so that processes need share no folder."""
    skills = config.skills_config, config.in_memory_skills
    # A deploy may rename the current folder, so only a path that the host names parts sessions.
    any_workspace = not config.workspace_root or callable(config.workspace_root)
    if isinstance(store, PostgresStore):
        from capability_runtime.services.sessions.postgres import PostgresSessionStore
        from capability_runtime.services.skills.storage.postgres import PostgresSkillStore

        return (
            Sessions(PostgresSessionStore(store.database), workspace, any_workspace=any_workspace),
            open_skills(None, *skills, store=PostgresSkillStore(store.database)),
        )
    state_dir = None if config.state_dir is None else Path(config.state_dir).absolute()
    if state_dir is None and isinstance(store, SQLiteStore):
        state_dir = Path(f"{store.path}-state")  # or a restart would begin each session anew
    sessions = open_sessions(state_dir, workspace, any_workspace=any_workspace)
    return sessions, open_skills(state_dir, *skills)


def _store(config: RuntimeConfig) -> Store:
    match config.store:
        case None if config.state_dir is None:
            return MemoryStore()
        case None:
            return SQLiteStore(Path(config.state_dir or ".") / JOURNAL_FILE)
        case str(url) if url.startswith("sqlite:///"):
            return SQLiteStore(url.removeprefix("sqlite:///"))
        case str(url) if url.startswith(("postgresql://", "postgres://")):
            return PostgresStore(url)
        case Store() as store if not isinstance(store, type):
            return store
    raise ConfigError(
        "`store` must be a Store, or a URL such as sqlite:///path/to/journal.db "
        "or postgresql://user@host/database"
    )
