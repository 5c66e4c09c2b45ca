"""The steps of an ATIF document. Each tool result is in the step of its call."""

from collections import defaultdict
from collections.abc import Iterator

from capability_runtime.protocol import events as ev
from capability_runtime.services.recording import items
from capability_runtime.services.recording.atif_content import Media
from capability_runtime.services.recording.calls import AgentCall, Calls
from capability_runtime.services.recording.files import iso_time
from capability_runtime.services.recording.redaction import redacted
from capability_runtime.services.recording.turns import Turn
from capability_runtime.specs import paths
from capability_runtime.specs.values import JsonObject, JsonValue

_COMPACTION = {"type": "compaction", "boundary": "replace"}  # as Harbor's own agents mark it


def known(**fields: JsonValue) -> JsonObject:
    return {name: value for name, value in fields.items() if value is not None}


def trajectory_id(started: ev.Event) -> str:
    return f"{started.run_id}/{started.path}"


class Steps:
    def __init__(self, calls: Calls, media: Media) -> None:
        self._calls, self._media = calls, media
        self._delegates: dict[str, list[AgentCall]] = defaultdict(list)
        """By the path of a call, the agents that it led to. A workflow may lead to many."""
        for call in calls.agents.values():
            for path in paths.lineage(call.path):
                if call.parent and path == call.parent.path:
                    break
                self._delegates[path].append(call)

    def of_run(self, ending: ev.RunFinished | None) -> Iterator[JsonObject]:
        """A workflow or a function decides with no model, so each of its calls is a dispatch."""
        root = self._calls.started
        yield self._input(root)
        for path, (started, finished) in self._calls.outer.items():
            if started.kind != "workflow":
                is_agent = path in self._calls.agents
                call = _tool_call(path, started.capability, started.input, started.input)
                yield self._step(
                    "agent",
                    started,
                    "",
                    tool_calls=[call],
                    observation=_observation([self._result(path, path, finished, is_agent)]),
                    llm_call_count=0,
                )
        yield from self._output(ending)

    def of_agent(self, call: AgentCall) -> Iterator[JsonObject]:
        if call.started.effect or not call.turns.standing:
            yield self._input(call.started)
            yield from self._output(call.ending)
            return
        for turn in call.turns.standing.values():
            if not turn.is_summary:
                yield from self._messages(items.new_messages(call, turn), turn.request)
            if turn.reply and turn.reply.status == "success":
                yield (
                    self._summary(turn.reply) if turn.is_summary else self._reply(turn, turn.reply)
                )

    def _input(self, started: ev.RunStarted | ev.CallStarted) -> JsonObject:
        match given := started.input:
            case {"message": message, **rest} if not rest:
                given = message
        return self._step("user", started, self._media.output(given))

    def _output(self, ending: ev.Finished | None) -> Iterator[JsonObject]:
        if ending and ending.status == "success":
            yield self._step("agent", ending, self._media.output(ending.output), llm_call_count=0)

    def _messages(self, messages: list[JsonObject], event: ev.Event) -> list[JsonObject]:
        """A prompt, and before it any history, which may hold earlier calls and their results."""
        steps: list[JsonObject] = []
        callers: dict[str, JsonObject] = {}
        for n, message in enumerate(messages, 1):
            role, content = message["role"], self._media.content(message.get("content"))
            if role == "tool" and (caller := callers.get(id := str(message.get("tool_call_id")))):
                results = caller.setdefault("observation", {"results": []})["results"]
                results.append({"source_call_id": id, "content": content})
                continue
            if role == "assistant":
                step = self._step("agent", event, content, **_thoughts_and_calls(message))
                callers |= {call["tool_call_id"]: step for call in step.get("tool_calls", ())}
            else:
                step = self._step("user" if role == "user" else "system", event, content)
            if n < len(messages) and role != "system":
                step["is_copied_context"] = True
            steps.append(step)
        return steps

    def _reply(self, turn: Turn, reply: ev.ModelFinished) -> JsonObject:
        ended = {path: result.finished for path, result in turn.results.items()}
        results = [self._result(it["id"], at, ended.get(at), True) for at, it in turn.calls.items()]
        return self._step(
            "agent",
            reply,
            self._media.content(reply.output.get("content")),
            model_name=reply.model,
            **_thoughts_and_calls(reply.output),
            observation=_observation(results),
            metrics=_metrics(reply) or None,
            llm_call_count=1,
        )

    def _summary(self, reply: ev.ModelFinished) -> JsonObject:
        summary = {"content": self._media.content(reply.output.get("content"))}
        extra = {"context_management": _COMPACTION, "metrics": _metrics(reply)}
        message = "The start of the conversation was replaced by a summary."
        return self._step(
            "system", reply, message, observation=_observation([summary]), extra=extra
        )

    def _result(
        self, id: str, path: str, finished: ev.Finished | None, delegates: bool
    ) -> JsonObject | None:
        agents = self._delegates.get(path, []) if delegates else []
        if not finished and not agents:
            return None
        return known(
            source_call_id=id,
            content=finished and self._media.output(items.outcome(finished)),
            subagent_trajectory_ref=[{"trajectory_id": trajectory_id(it.started)} for it in agents]
            or None,
            extra=finished and known(status=finished.status, error_code=finished.error_code),
        )

    def _step(
        self, source: str, event: ev.Event, message: JsonValue, **fields: JsonValue
    ) -> JsonObject:
        is_copied = self._calls.is_copied(event) or None
        head = {"timestamp": iso_time(event.ts), "source": source, "message": message}
        return head | known(**fields, is_copied_context=is_copied)


def _thoughts_and_calls(message: JsonObject) -> JsonObject:
    calls, made = [], message.get("tool_calls")
    for call in made if isinstance(made, list) else ():
        match call:
            case {"id": str(id), "function": {"name": str(name), "arguments": written}}:
                calls.append(_tool_call(id, name, items.arguments_of(call), written))
    return known(reasoning_content=redacted(items.reasoning_of(message)), tool_calls=calls or None)


def _tool_call(id: str, name: str, arguments: JsonValue, written: JsonValue) -> JsonObject:
    call = {"tool_call_id": id, "function_name": name}
    if isinstance(arguments, dict):
        return {**call, "arguments": redacted(arguments)}
    return {**call, "arguments": {}, "extra": {"raw_arguments": redacted(written)}}


def _observation(results: list[JsonObject | None]) -> JsonObject | None:
    return {"results": [it for it in results if it]} if any(results) else None


def _metrics(reply: ev.ModelFinished) -> JsonObject:
    usage = reply.usage or {}
    return known(
        prompt_tokens=usage.get("input_tokens"),
        completion_tokens=usage.get("output_tokens"),
        cached_tokens=usage.get("cached_tokens"),
        cost_usd=usage.get("cost"),
        extra=known(reasoning_tokens=usage.get("reasoning_tokens")) or None,
    )
