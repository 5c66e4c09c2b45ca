"""What a run's journal says about its session."""

from capability_runtime.journal.ledger import Ledger
from capability_runtime.protocol.sessions import SessionKey
from capability_runtime.specs.values import JsonObject, JsonValue

NAME = "session"
"""The decision that makes a run a writer. A fork does not inherit it."""
START = "session_start"
"""The decision that says which history a run is told: `session`, `cwd`, `leaf`, `has_history`.

Until a worker admits a run that was sent to it, this has only the sender's `cwd` and
`any_workspace`.
"""


def decided(ledger: Ledger, key: str) -> JsonValue:
    return ledger.decisions.get(f"{ledger.started.path}#{key}")


def start_of(ledger: Ledger) -> JsonObject:
    """Return where in its session the run began. It is empty until the run has been admitted."""
    start = decided(ledger, START) or {}
    return start if "leaf" in start else {}


def key_of(ledger: Ledger) -> SessionKey:
    """An admitted run stays with the session that it began in, whichever host takes it up."""
    start = start_of(ledger)
    return SessionKey(start["cwd"], ledger.started.owner, start["session"])
