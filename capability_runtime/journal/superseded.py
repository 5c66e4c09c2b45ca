"""What a journal still holds from before a revision, though the run no longer comes that way."""

from collections.abc import Iterator, Sequence

from capability_runtime.journal.state import RunState
from capability_runtime.protocol import events as ev
from capability_runtime.specs.paths import as_turn, lineage, parent, tool_calls


def superseded_paths(events: Sequence[ev.Event], state: RunState) -> set[str]:
    """The paths at and beneath which nothing counts any more."""
    return {*_removed_steps(events, state), *_superseded_turns(state)}


def _removed_steps(events: Sequence[ev.Event], state: RunState) -> Iterator[str]:
    """A revised run journals its steps, items and agents again, so any other was removed."""
    current = {outer for _, path in (*state.ended, *state.open) for outer in lineage(path)}
    current |= {outer for wait in state.open_waits.values() for outer in lineage(wait.path)}
    for event in events[: state.revised_at]:
        is_composite = isinstance(event, ev.CallStarted) and event.effect is None
        if not (is_composite or isinstance(event, ev.StepStarted | ev.ItemFinished)):
            continue
        # What lies in a function that did not run again was not announced either.
        around = (at for at in lineage(parent(event.path)) if not as_turn(at))
        if event.path not in current and not any(at in state.effects for at in around):
            yield event.path


def _superseded_turns(state: RunState) -> Iterator[str]:
    """Turns and tool calls that followed a reply which the model has since given anew."""
    turns = ((turn, effect) for path, effect in state.effects.items() if (turn := as_turn(path)))
    latest: dict[str, int] = {}
    called: dict[str, list[str]] = {}
    for turn, effect in sorted(turns, key=lambda pair: pair[0].number):
        if isinstance(effect.intent, ev.ModelStarted):
            if (effect.intent.seq or 0) < latest.get(turn.agent, 0):
                yield turn.path
            latest[turn.agent] = max(effect.intent.seq or 0, latest.get(turn.agent, 0))
            calls = ((effect.outcome and effect.outcome.output) or {}).get("tool_calls", ())
            called[turn.path] = tool_calls(turn.path, calls)
    for path in state.effects:
        reply = path.rpartition("/")[0]
        if reply in called and path not in called[reply]:
            yield path
