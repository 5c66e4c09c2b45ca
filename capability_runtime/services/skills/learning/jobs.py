"""Finds the agent calls that a run which has succeeded can be learned from."""

from capability_runtime.execution.run import Run
from capability_runtime.journal.state import SPANS, Span
from capability_runtime.protocol import events as ev
from capability_runtime.services.skills.learning.asking import excerpt
from capability_runtime.specs import paths
from capability_runtime.specs.capabilities import AgentSpec
from capability_runtime.specs.values import JsonObject, canonical, digest
from capability_runtime.views.transcripts import Transcript, Transcripts

MIN_ROUNDS = MIN_TOOL_CALLS = 2


def learning_run_id(started: ev.RunStarted, path: str) -> str:
    """Return a run id that follows from the agent call, so that it is learned from once."""
    return f"learn-{digest(canonical([started.run_id, started.ts, path]))[:16]}"


def extraction_jobs(run: Run) -> list[JsonObject]:
    """Return a learning run's input for each agent call that succeeded, as did all around it."""
    transcripts = Transcripts()
    learners: dict[str, AgentSpec] = {}
    asked: set[str] = set()
    statuses: dict[Span, str] = {}
    for event in run.journal.events:
        if transcript := transcripts.apply(event):
            asked.add(transcript.path)
        match event:
            case ev.RunForked():
                asked.clear()  # what was copied is the source's to learn from
            case ev.CallStarted() if capability := run.capabilities.get(event.capability):
                if isinstance(capability.spec, AgentSpec) and capability.spec.learn:
                    learners[event.path] = capability.spec
            case ev.Finished() if type(event) in SPANS:
                statuses[SPANS[type(event)], event.path] = event.status
    unsuccessful = {path for (_, path), status in statuses.items() if status != "success"}
    return [
        _job(run, agent, transcripts.by_path[path])
        for path, agent in learners.items()
        if path in asked
        and ("call", path) in statuses
        and unsuccessful.isdisjoint(paths.lineage(path))
        and _took_some_work(transcripts.by_path[path])
    ]


def _took_some_work(transcript: Transcript) -> bool:
    tool_calls = sum("/" in key for key in transcript.entries)
    rounds = sum("/" not in key and ":" not in key for key in transcript.entries)
    return rounds >= MIN_ROUNDS or tool_calls >= MIN_TOOL_CALLS


def _job(run: Run, agent: AgentSpec, transcript: Transcript) -> JsonObject:
    return {
        "source": run.id,
        "path": transcript.path,
        "messages": excerpt(transcript.messages, run.secrets),
        "session": run.state.decision("session"),
        "model": agent.model,
        "models": list(run.pinned.models),
        "publish": agent.learn == "publish",
    }
