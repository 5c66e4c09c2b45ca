"""A tool result that is too long to show becomes an artifact, which the agent can page through.

Nothing is copied: an artifact is the output that the journal holds for that call.
"""

from collections.abc import Callable
from typing import Any, cast

from capability_runtime.errors import ToolError
from capability_runtime.execution.context import Context
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.protocol.events import ArtifactAdded
from capability_runtime.registry.functions import function
from capability_runtime.specs.content import text_in
from capability_runtime.specs.paths import agent_of
from capability_runtime.specs.values import digest

PAGER = "builtin.read_artifact"


def first_page(text: str, place: Context) -> str:
    """Journals the artifact for the call at `place`, and gives what the model sees of it."""
    id = digest(place.path)[:8]
    known = place.run.state.artifacts.get(id)
    if known is None or known.chars != len(text):
        place.run.journal.add(ArtifactAdded(place.path, id, len(text)))
    return _page(text, id, 0, place.run.config.limits.tool_result_chars)


def _page(text: str, id: str, offset: int, limit: int) -> str:
    end = offset + max(limit - 200, limit // 2)  # with its note, a page is still within the limit
    if end >= len(text):
        return text[offset:]
    note = (
        f'{len(text) - end:,} more characters: call read_artifact with id "{id}" and offset {end}'
    )
    return f"{text[offset:end]}\n[{note}]"


def pager() -> Callable[..., Any]:
    return function(read_artifact, read_only=True)


async def read_artifact(id: str, offset: int, context: ExecutionContext) -> str:
    """Read on in a tool result that was too long to show, from a character offset."""
    run = cast(Context, context).run
    artifact = run.state.artifacts.get(id)
    if artifact is None or agent_of(artifact.path) != agent_of(context.path):
        raise ToolError(f"there is no artifact '{id}'; use the id from the end of a cut result")
    if not 0 <= offset < artifact.chars:
        raise ToolError(f"the offset must be from 0 to {artifact.chars - 1}")
    effect = run.state.effects.get(artifact.path)
    ended = run.state.ended.get(("call", artifact.path)) or (effect and effect.outcome)
    assert ended
    return _page(text_in(ended.output), id, offset, run.config.limits.tool_result_chars)
