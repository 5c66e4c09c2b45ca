"""A run's id says which thread it is on and which message began it, so nothing else has to."""

import json

from ag_ui import core as ag

from capability_runtime.server.agui.content import chat_content
from capability_runtime.server.agui.request import Request
from capability_runtime.specs.values import digest


def thread_prefix(owner: str | None, thread_id: str) -> str:
    return f"agui-{_hash(owner, thread_id)}-"


def run_id_for(owner: str | None, request: Request) -> str:
    """The same for a request that is sent again, whatever the client has heard since."""
    own = _hash(request.body.run_id, request.capability.id, request.fields)
    return f"{thread_prefix(owner, request.body.thread_id)}{mark_of(request.last_asked)}-{own}"


def mark_of(message: ag.UserMessage | None) -> str:
    return _hash(message and (message.id, chat_content(message.content)[0]))


def mark_in(run_id: str, prefix: str) -> str | None:
    """That of the message which began a run, if the run is on that thread."""
    return run_id.removeprefix(prefix).partition("-")[0] if run_id.startswith(prefix) else None


def _hash(*values: object) -> str:
    return digest(json.dumps(values, sort_keys=True))[:12]
