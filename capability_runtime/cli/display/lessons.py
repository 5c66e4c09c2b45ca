"""What came of the runs that look for a skill in an agent's work, after that work has ended."""

from rich.text import Text

from capability_runtime import Event
from capability_runtime import journal as ev
from capability_runtime.cli.display import words
from capability_runtime.cli.streams import styled

LEARNING = "looking for a skill to learn from this"


class Lessons:
    def __init__(self) -> None:
        self.under_way: set[str] = set()
        self._lines: list[Text] = []

    def hear(self, event: Event) -> None:
        """The runtime's `on_event`, since these are other runs than the one that is followed."""
        match event:
            case ev.RunStarted(capability="builtin.learn_skill"):
                self.under_way.add(event.run_id)
            case ev.RunFinished():
                self.under_way.discard(event.run_id)
            case ev.SkillAdded():
                line = f"learned the skill {event.name} ({event.status})"
                if event.status == "draft":
                    line += "; no agent is offered it until `caprt skills publish`"
                self._lines.append(styled(line, "cyan"))
            case ev.SkillDropped():
                why = words.one_line(event.reason) + (f" ({event.name})" if event.name else "")
                self._lines.append(styled(f"no new skill: {why}", "dim"))

    def take(self) -> list[Text]:
        lines, self._lines = self._lines, []
        return lines
