"""What a run's journal says about its session."""

from capability_runtime.journal.state import RunState
from capability_runtime.protocol.sessions import SessionKey
from capability_runtime.specs.values import JsonObject, JsonValue

NAME = "session"
"""The decision that makes a run a writer. A fork does not inherit it."""
START = "session_start"
"""The decision that says which history a run is told: `session`, `cwd`, `leaf`, `has_history`.

Until a worker admits a run that was sent to it, this has only the sender's `cwd` and
`any_workspace`.
"""


def decided(state: RunState, key: str) -> JsonValue:
    return state.decision(key)


def start_of(state: RunState) -> JsonObject:
    """Return where in its session the run began. It is empty until the run has been admitted."""
    start = decided(state, START) or {}
    return start if "leaf" in start else {}


def key_of(state: RunState) -> SessionKey:
    """An admitted run stays with the session that it began in, whichever host takes it up."""
    start = start_of(state)
    return SessionKey(start["cwd"], state.started.owner, start["session"])
