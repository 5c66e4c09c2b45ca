"""A run's calls of the computer, each with the screenshot that it was aimed at."""

from dataclasses import dataclass

from capability_runtime.protocol import events as ev
from capability_runtime.services.recording.items import COMPUTER
from capability_runtime.services.recording.pictures import Mark, marks_of
from capability_runtime.specs import paths
from capability_runtime.specs.content import images_in
from capability_runtime.specs.values import JsonObject


@dataclass(slots=True)
class Screen:
    marks: list[Mark]
    before: str | None
    after: str | None = None

    @property
    def target(self) -> str | None:
        """With no earlier screenshot, the marks go on the call's own."""
        return (self.before or self.after) if self.marks else None


class Screens:
    def __init__(self) -> None:
        self.by_path: dict[str, Screen] = {}
        self._latest: dict[str, str] = {}
        """By agent call, and under "" for the calls of steps and functions."""
        self._seen: dict[str, str | None] = {}
        """By model turn: all of its calls were aimed at what it had seen."""

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.ModelStarted() if self._latest:
                self._seen[event.path] = self._latest.get(event.path.rpartition("/")[0])
            case ev.ToolStarted() if event.capability == COMPUTER:
                seen = self._seen.get(event.path.rpartition("/")[0])
                self.by_path[event.path] = Screen(marks_of(event.input), seen)
            case ev.CallStarted() if event.capability == COMPUTER:
                self.by_path[event.path] = Screen(marks_of(event.input), self._latest.get(""))
            case ev.CallFinished() if event.path in self.by_path and images_in(event.output):
                viewer = paths.agent_of(event.path) if isinstance(event, ev.ToolFinished) else ""
                url = images_in(event.output)[-1]["image_url"]["url"]
                self.by_path[event.path].after = self._latest[viewer] = url

    def within(self, outer: str) -> list[JsonObject]:
        return [
            {"path": path, "aimed": bool(it.target), "taken": bool(it.after)}
            for path, it in self.by_path.items()
            if path == outer or paths.is_beneath(path, outer)
        ]
