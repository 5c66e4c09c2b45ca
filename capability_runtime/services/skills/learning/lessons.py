"""Follows a run's events for the skills that it uses and the calls that it could learn from."""

from dataclasses import dataclass

from capability_runtime.execution.run import Run
from capability_runtime.journal.transcripts import Transcripts
from capability_runtime.protocol import events as ev
from capability_runtime.services.skills.learning.excerpts import excerpt
from capability_runtime.specs.capabilities import AgentSpec
from capability_runtime.specs.values import JsonObject, canonical, digest

MIN_ROUNDS = MIN_TOOL_CALLS = 2


@dataclass(frozen=True, slots=True)
class Lesson:
    """An extraction run to start. Its id follows from the call, so that it happens once."""

    run_id: str
    owner: str | None
    input: JsonObject


class Lessons:
    def __init__(self, run: Run) -> None:
        self.used: dict[str, None] = {}
        self._run, self._transcripts = run, Transcripts()
        self._learners: dict[str, AgentSpec] = {}
        self._asked: set[str] = set()
        self._recent: list[Lesson] = []

    def apply(self, event: ev.Event) -> list[Lesson]:
        """The lessons that are due with this event."""
        if event.seq and (transcript := self._transcripts.apply(event)):
            self._asked.add(transcript.path)
        match event:
            case ev.SkillUsed():
                self.used[event.name] = None
            case ev.RunForked():
                self._asked.clear()  # what was copied is the source's to learn from
            case ev.RunResumed():
                if event.after != "crash":
                    self._recent = []
                return list(self._recent)  # the crash may have come before they had begun
            case ev.CallStarted() if capability := self._run.capabilities.get(event.capability):
                if isinstance(capability.spec, AgentSpec) and capability.spec.learn:
                    self._learners[event.path] = capability.spec
            case ev.CallFinished() if event.path == self._run.ledger.started.path:
                pass  # the host's validator may yet overrule it
            case ev.CallFinished(status="success") | ev.RunFinished(status="success") if (
                event.path in self._learners
            ):
                if event.path in self._asked and (lesson := self._lesson(event.path)):
                    self._asked.remove(event.path)
                    self._recent.append(lesson)
                    return [lesson]
        return []

    def _lesson(self, path: str) -> Lesson | None:
        run, transcript = self._run, self._transcripts.by_path[path]
        tool_calls = sum("/" in key for key in transcript.entries)
        rounds = sum("/" not in key and ":" not in key for key in transcript.entries)
        if rounds < MIN_ROUNDS and tool_calls < MIN_TOOL_CALLS:
            return None
        started = run.ledger.started
        input = {
            "source": run.id,
            "path": path,
            "messages": excerpt(transcript.messages, run.secrets),
            "session": run.ledger.decisions.get(f"{started.path}#session"),
            "model": self._learners[path].model,
            "models": list(run.program.models),
        }
        id = digest(canonical([run.id, started.ts, path]))[:16]
        return Lesson(f"learn-{id}", started.owner, input)
