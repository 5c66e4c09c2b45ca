"""Putting tool calls together from streamed fragments, which no two servers label alike."""

from dataclasses import dataclass, field
from itertools import groupby

from capability_runtime.models.lenient import arguments_of, json_object, object_of, text_of
from capability_runtime.specs.limits import MIB
from capability_runtime.specs.values import JsonObject

_STANDARD = frozenset({"index", "id", "type", "function"})
_NAME_PIECES = 256  # more than any name has characters


@dataclass(slots=True)
class _Call:
    index: int | None
    id: str = ""
    names: list[str] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)
    """Its arguments. Adding to a string would take quadratic time over an endless stream."""
    last: str = ""
    """Their last character that is not blank."""
    patience: int = 256 * MIB
    """How much more text `is_whole` will read, for the same reason."""
    extra: JsonObject = field(default_factory=dict)

    @property
    def arguments(self) -> str:
        if len(self.pieces) > 1:
            self.pieces = ["".join(self.pieces)]
        return "".join(self.pieces)

    def is_whole(self) -> bool:
        if self.last != "}" or self.patience < 0:
            return False
        self.patience -= len(self.arguments)
        return json_object(self.arguments) is not None

    def name(self, known: set[str]) -> str:
        pieces = [piece for piece, _ in groupby(self.names)]
        if len(pieces) > 1 and (whole := "".join(self.names)) in known:
            return whole
        if pieces and all(pieces[-1].startswith(piece) for piece in pieces):
            return pieces[-1]
        # Even when this is no tool: its first piece alone could be one that was never asked for.
        return "".join(pieces)


class CallAssembler:
    def __init__(self, known: set[str]) -> None:
        self._known = known
        self._calls: list[_Call] = []
        self._latest: dict[tuple[int | None, str], _Call] = {}
        """By index and id, either of which a fragment may leave out."""
        self.has_any = False

    def add(self, fragment: JsonObject) -> bool:
        """Takes one fragment, and says whether it held anything new."""
        function = object_of(fragment.get("function"))
        index = fragment["index"] if type(fragment.get("index")) is int else None
        id, name = text_of(fragment.get("id")), text_of(function.get("name"))
        arguments = arguments_of(function.get("arguments"))
        call = self._continued(index, id, name, arguments)
        if call and arguments.lstrip().startswith("{") and call.is_whole():
            same_call = not name or (id and id == call.id)
            if same_call and call.arguments.strip() in ("{}", arguments.strip()):
                call.pieces, call.last = [], ""  # a placeholder, or the whole call said once more
            elif name:
                call = None
        opened = call is None
        if call is None:
            self._calls.append(call := _Call(index))
            self._latest[index, ""] = self._latest[None, ""] = call
        if id and not call.id:
            call.id = id
            self._latest[call.index, id] = self._latest[None, id] = call
        if arguments:
            call.pieces.append(arguments)
            call.last = arguments.rstrip()[-1:] or call.last
        if name and len(call.names) < _NAME_PIECES:
            call.names.append(name)
        self.has_any |= bool(name or arguments)
        call.extra |= {k: v for k, v in fragment.items() if k not in _STANDARD and v is not None}
        return opened or bool(arguments)

    def _continued(self, index: int | None, id: str, name: str, arguments: str) -> _Call | None:
        """The call that a fragment belongs to, or `None` if it opens one."""
        latest = self._latest.get((index, id)) or self._latest.get((index, ""))
        if latest is None or (id and latest.id not in ("", id) and (name or index is None)):
            return None
        if not name or not latest.names:
            return latest
        renamed = name != latest.names[-1]
        if index is None and not id:
            # A name opens a call, unless it is only repeated beside unfinished arguments.
            going_on = (latest.pieces or arguments) and not renamed and not latest.is_whole()
            return latest if going_on else None
        if renamed and name in self._known and latest.name(self._known) in self._known - {name}:
            pieces_of_one = latest.name(self._known) + name in self._known or (
                not latest.pieces and name.startswith(latest.names[-1])
            )
            return latest if pieces_of_one else None
        return latest

    def calls(self) -> list[JsonObject]:
        return [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name(self._known), "arguments": call.arguments},
                **call.extra,
            }
            for call in self._calls
            if call.names or call.pieces
        ]
