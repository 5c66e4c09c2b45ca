"""Brings a thread's session into line with the conversation that the client shows.

The session knows more than the client does, such as prompts and summaries. So it is kept as far as
the user's messages agree, and only the rest is taken from the client.
"""

from dataclasses import dataclass, field

from ag_ui import core as ag

from capability_runtime.errors import ConfigError, NotFoundError
from capability_runtime.server.agui.content import chat_content, chat_message, words_in
from capability_runtime.server.agui.names import mark_in, mark_of, thread_prefix
from capability_runtime.server.agui.request import CONTEXT_HEADING, Request
from capability_runtime.services.sessions import Sessions
from capability_runtime.services.sessions.tree import of_run
from capability_runtime.specs.values import JsonObject


@dataclass(slots=True)
class Amendment:
    branch_at: str | None = None
    """The entry to go back to, because the user has edited a message or asked again."""
    additions: list[JsonObject] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.branch_at or self.additions)

    async def apply(self, sessions: Sessions, name: str, owner: str | None) -> None:
        if self.branch_at:
            await sessions.branch(name, self.branch_at, owner=owner)
        for message in self.additions:
            await sessions.append(name, message, owner=owner)


@dataclass(frozen=True, slots=True)
class _Turn:
    follows: str | None
    mark: str | None
    """`None` if it was not begun through this thread. It is then known by its words."""
    words: str

    def began_with(self, message: ag.UserMessage) -> bool:
        if self.mark:
            return self.mark == mark_of(message)
        return self.words == words_in(chat_content(message.content)[0])

    def began_with_version_of(self, message: ag.UserMessage) -> bool:
        """Whether this is the message that began the turn, as it was or with other words."""
        words = self.words.partition(f"\n\n{CONTEXT_HEADING}")[0]
        unedited = message.model_copy(update={"content": words})
        return self.mark in (mark_of(message), mark_of(unedited))


async def amendment_for(request: Request, sessions: Sessions, owner: str | None) -> Amendment:
    turns, earlier = await _turns(sessions, request.body.thread_id, owner), request.earlier
    asked = [(at, it) for at, it in enumerate(earlier) if isinstance(it, ag.UserMessage)]
    if not asked and turns:  # a client may send only what is new
        is_again = request.message and turns[0].began_with_version_of(request.message)
        return Amendment(turns[0].follows if is_again else None)
    kept, known = 0, len(earlier)
    for at, message in asked:
        found = next((n for n in range(kept, len(turns)) if turns[n].began_with(message)), None)
        if found is None:
            known = at
            break
        kept = found + 1
    additions = filter(None, map(chat_message, earlier[known if kept else 0 :]))
    return Amendment(turns[kept].follows if kept < len(turns) else None, list(additions))


async def _turns(sessions: Sessions, name: str, owner: str | None) -> list[_Turn]:
    try:
        session = await sessions.get(name, owner=owner)
    except (NotFoundError, ConfigError):  # the name fits none, or only several others
        return []
    if (session.id, session.owner) != (name, owner):
        return []
    turns: list[_Turn] = []
    prefix, follows, last = thread_prefix(owner, name), None, None
    for entry in session.conversation:
        if entry["type"] == "message" and entry["message"]["role"] == "user":
            run_id = of_run(entry, "id")
            mark = mark_in(run_id or "", prefix)
            # The runtime too speaks as the user within a turn, to have an answer put right.
            if not run_id or (mark or run_id) != last:
                turns.append(_Turn(follows, mark, words_in(entry["message"].get("content"))))
            last = mark or run_id
        follows = entry["id"]
    return turns
