"""A run as one document in ATIF v1.8, Harbor's format for evaluation and training data."""

from collections.abc import Iterable, Iterator

from capability_runtime.config import FilePath
from capability_runtime.errors import StoreError
from capability_runtime.protocol import events as ev
from capability_runtime.services.recording.atif_content import Media
from capability_runtime.services.recording.atif_steps import Steps, known, trajectory_id
from capability_runtime.services.recording.calls import AgentCall, Calls, status_of
from capability_runtime.services.recording.files import as_json, as_path, make_folder, replace_file
from capability_runtime.services.recording.redaction import redacted
from capability_runtime.specs.results import Usage
from capability_runtime.specs.values import JsonObject

SCHEMA_VERSION = "ATIF-v1.8"


def write_atif(events: Iterable[ev.Event], path: FilePath) -> None:
    """Writes a run's events as one ATIF document. Pictures go in `STEM.media/` beside it.

    Raises `StoreError` if it cannot be written, and `ConfigError` if the events are not a whole
    run's.
    """
    path = as_path(path)
    media = Media(f"{path.stem}.media")
    document = as_json(_Documents(Calls.of(events), media).root())
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            path.write_bytes(document)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        for name, data in media.files.items():
            make_folder((path.parent / name).parent)
            replace_file(path.parent / name, data)
        replace_file(path.resolve(), document)
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror}") from None


class _Documents:
    def __init__(self, calls: Calls, media: Media) -> None:
        self._calls, self._steps = calls, Steps(calls, media)

    def root(self) -> JsonObject:
        """A run that starts with an agent is that agent's. Any other dispatches its calls."""
        calls, last = self._calls, self._calls.last
        if agent := calls.agents.get(calls.started.path):
            return self._of_agent(agent)
        ending = last if isinstance(last, ev.RunFinished) else None
        is_parked = isinstance(last, ev.RunWaiting | ev.RunSuspended)
        status = status_of(ending) if ending else "waiting" if is_parked else "running"
        children = [call for call in calls.agents.values() if not call.parent]
        steps = self._steps.of_run(ending)
        return self._document(calls.started, {}, steps, status, ending, Usage(), children)

    def _of_agent(self, call: AgentCall) -> JsonObject:
        requests = (turn.request for turn in call.turns.standing.values())
        tools = {it["function"]["name"]: it for asked in requests for it in asked.tools or ()}
        agent = known(model_name=call.model, tool_definitions=redacted([*tools.values()]) or None)
        steps = self._steps.of_agent(call)
        return self._document(
            call.started, agent, steps, call.status, call.ending, call.usage, call.children
        )

    def _document(
        self,
        started: ev.RunStarted | ev.CallStarted,
        agent: JsonObject,
        steps: Iterable[JsonObject],
        status: str,
        ending: ev.Finished | None,
        usage: Usage,
        children: list[AgentCall],
    ) -> JsonObject:
        numbered = [{"step_id": n, **step} for n, step in enumerate(steps, 1)]
        version = self._calls.spec_of(started.capability).get("version")
        total, fork = sum(_usages(children), usage), self._calls.fork
        return known(
            schema_version=SCHEMA_VERSION,
            session_id=started.run_id,
            trajectory_id=trajectory_id(started),
            agent={"name": started.capability, "version": str(version or "unknown"), **agent},
            steps=numbered,
            final_metrics=known(
                total_prompt_tokens=total.input_tokens,
                total_completion_tokens=total.output_tokens,
                total_cached_tokens=total.cached_tokens,
                total_cost_usd=total.cost,
                total_steps=len(numbered),
                extra=known(model_calls=total.model_calls, reasoning_tokens=total.reasoning_tokens),
            ),
            extra=known(
                path=started.path,
                status=status,
                error=ending and redacted(ending.error),
                error_code=ending and ending.error_code,
                forked_from=fork and fork.source,
            ),
            subagent_trajectories=list(map(self._of_agent, children)) or None,
        )


def _usages(calls: list[AgentCall]) -> Iterator[Usage]:
    for call in calls:
        yield call.usage
        yield from _usages(call.children)
