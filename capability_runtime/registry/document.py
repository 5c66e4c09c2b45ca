"""Reads a YAML 1.2 or JSON file into JSON values, and remembers where each one stood."""

import codecs
import json
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from capability_runtime.errors import ExpressionError, Problem
from capability_runtime.specs.expressions import split
from capability_runtime.specs.values import JsonObject, JsonValue, Location, well_formed

_CORE = "tag:yaml.org,2002:"
_TAGS = {"str", "int", "float", "bool", "null", "map", "seq", "timestamp", "value", "merge", "yaml"}
_WORDS = {"~": None, "": None, "null": None, "true": True, "false": False}
_NO_BREAK_SPACE = re.compile(r"^[ -]*(?:\w+:)?\xa0", re.MULTILINE)
_MARKS = (
    *((codecs.BOM_UTF32_LE, "utf-32"), (codecs.BOM_UTF32_BE, "utf-32")),
    *((codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16")),
)


class Unreadable(Exception):
    """The text cannot be read at all, so nothing more can be said about it."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


def decode(raw: bytes, name: str, max_bytes: int, limit: str) -> str:
    """A file's text, however its editor marked the encoding and ended the lines."""
    if len(raw) > max_bytes:
        raise Unreadable(Problem(f"it is larger than {max_bytes:,} bytes ({limit})", name))
    encoding = next((encoding for mark, encoding in _MARKS if raw.startswith(mark)), "utf-8-sig")
    try:
        return raw.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
        line, column = before.count(b"\n") + 1, len(before) - before.rfind(b"\n")
        message = f"byte 0x{error.object[error.start]:02x} is not valid; save the file as UTF-8"
        raise Unreadable(Problem(message, name, line, column)) from None


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(max_bytes + 1)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise Unreadable(Problem(f"cannot read this file: {reason}", str(path))) from None


class Document:
    """`data` is what the text holds, and `problems` what is wrong with it as YAML."""

    def __init__(self, text: str, name: str, *, max_size: int, max_depth: int, limits: str) -> None:
        """`limits` is how the two limits' names begin, for messages."""
        self.name = name
        self.problems: list[Problem] = []
        self._text, self._limits = text, limits
        self._max_size, self._max_depth = max_size, max_depth
        self._values: dict[Location, Node] = {}
        self._keys: dict[Location, Node] = {}
        self._hint: Problem | None = None
        if name.lower().endswith(".json"):
            self._require_json()
        elif pasted := _NO_BREAK_SPACE.search(text):
            message = "this is a no-break space, as pasted from a web page; type a plain one"
            self._hint = self._at(pasted.end() - 1, message)
        if root := self._compose():
            self._measure(root, 0, {})
        self.data: JsonValue = None if root is None else self._value(root, ())

    def problem(self, message: str, at: Location, *, key: bool = False, near: str = "") -> Problem:
        """A problem at a value, at its `key`, or `near` some text inside the value."""
        while at and at not in self._values:
            at = at[:-1]
        node = self._values.get(at)
        if key or not isinstance(node, ScalarNode):
            node = self._keys.get(at, node)
        if node is None:
            return Problem(message, self.name, 1, 1)
        start = node.start_mark.index
        found = self._text.find(near, start, node.end_mark.index) if near else -1
        return self._at(max(start, found), message)

    def rename(self, old: Location, new: Location) -> None:
        """What was written under a misspelt key can now be found under the right one."""
        for table in (self._values, self._keys):
            moved = {
                (*new, *at[len(old) :]): node for at, node in table.items() if at[: len(old)] == old
            }
            table.update(moved)

    def spelling(self, at: Location) -> str | None:
        """How a number or boolean was written, for where text is wanted: `1.10` is not `1.1`."""
        node = self._values.get(at)
        is_plain = isinstance(node, ScalarNode) and not node.style
        return node.value if node and is_plain and _plain(node.value) is not None else None

    def _at(self, index: int, message: str) -> Problem:
        line, column = (
            self._text.count("\n", 0, index) + 1,
            index - self._text.rfind("\n", 0, index),
        )
        return Problem(message, self.name, line, column)

    def _require_json(self) -> None:
        try:
            json.loads(self._text)
        except json.JSONDecodeError as error:
            comma = re.search(r",\s*[}\]]$", self._text[max(0, error.pos - 200) : error.pos + 1])
            reason = "remove the trailing comma" if comma else error.msg.lower()
            raise Unreadable(self._at(error.pos, f"not valid JSON: {reason}")) from None
        except (RecursionError, ValueError):
            pass  # too deep or too long a number: said below, with its position
        self._text = self._text.replace("\t", " ")  # JSON may be indented with tabs; YAML not

    def _compose(self) -> Node | None:
        yaml = YAML(typ="safe", pure=True)
        yaml.max_depth = self._max_depth + 1
        yaml.composer.warn_double_anchors = False
        try:
            root: Node | None = yaml.compose(self._text)
        except ReaderError as error:
            message = f"character U+{error.character:04X} is not allowed; save the file as UTF-8"
            raise Unreadable(self._at(error.position, message)) from None
        except MarkedYAMLError as error:
            raise Unreadable(self._explain(error)) from None
        return root

    def _explain(self, error: MarkedYAMLError) -> Problem:
        index = (error.problem_mark or error.context_mark).index
        line_start = self._text.rfind("\n", 0, index) + 1
        opening = self._text.rfind("${{", line_start, index + 3)
        reason = ", ".join(filter(None, (error.context, error.problem)))
        if self._hint:
            return self._hint
        if self._text.startswith("```", index):
            return self._at(index, "remove the ``` lines; they are Markdown, not YAML")
        if isinstance(error, MaxDepthExceededError):
            return self._too_deep(index)
        if opening >= 0 and "flow" in reason and "}}" not in self._text[opening:index]:
            reason = 'inside {…} or […], YAML needs an expression in quotes: "${{ … }}"'
            return self._at(opening, reason)
        if "mapping values" in reason:
            return self._at(
                index, "YAML takes ': ' for the start of a key; put this value in quotes"
            )
        if self._text[index : index + 1] == "\t":
            return self._at(index, "YAML does not allow a tab here; use spaces")
        if "another document" in reason:
            return self._at(index, "a second YAML document starts here; a file holds only one")
        return self._at(index, f"not valid YAML: {reason}")

    def _too_deep(self, index: int) -> Problem:
        limit = f"{self._max_depth} levels ({self._limits}_depth)"
        return self._at(index, f"this is nested more deeply than {limit}")

    def _measure(
        self, node: Node, depth: int, known: dict[int, tuple[int, int]]
    ) -> tuple[int, int]:
        """A node's size and height with its aliases expanded, found without expanding them."""
        if depth <= self._max_depth and id(node) not in known:
            children = node.value if isinstance(node, SequenceNode) else ()
            if isinstance(node, MappingNode):
                children = [half for pair in node.value for half in pair]
            inner = [self._measure(child, depth + 1, known) for child in children]
            own = 2 + (len(node.value) if isinstance(node, ScalarNode) else 0)
            known[id(node)] = (
                own + sum(it[0] for it in inner),
                max((it[1] + 1 for it in inner), default=0),
            )
        size, height = known.get(id(node), (0, 0))
        if depth + height > self._max_depth:
            raise Unreadable(self._too_deep(node.start_mark.index))
        if size > self._max_size:
            message = f"with its aliases expanded, the file is too large ({self._limits}_bytes)"
            raise Unreadable(self._at(node.start_mark.index, message))
        return size, height

    def _value(self, node: Node, at: Location) -> JsonValue:
        self._values[at] = node
        if str(node.tag).removeprefix(_CORE) not in _TAGS:
            self._report(node, f"the tag {node.tag} is not supported; put the value in quotes")
        if isinstance(node, SequenceNode):
            return [self._value(item, (*at, n)) for n, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return self._mapping(node, at)
        return self._scalar(node)

    def _mapping(self, node: Node, at: Location) -> JsonObject:
        entries = self._entries(node)
        fields = {}
        for name, (key, value) in entries.items():
            self._keys[(*at, name)] = key
            if name == "cases" and "switch" in entries and isinstance(value, MappingNode):
                # As pairs, so that a case keeps its type and `true` and `1` can both be one.
                pairs = [SequenceNode(_CORE + "seq", pair, *_span(pair[0])) for pair in value.value]
                value = SequenceNode(_CORE + "seq", pairs, *_span(value))
            fields[name] = self._value(value, (*at, name))
        return fields

    def _entries(self, node: Node) -> dict[str, tuple[Node, Node]]:
        """A mapping's own entries, and those that `<<` merges into it."""
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                self._report(key, "a key must be text; an expression is written ${{ … }}")
            elif key.tag == _CORE + "merge":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    if isinstance(source, MappingNode):
                        merged = self._entries(source) | merged
                    else:
                        self._report(source, "only a mapping can be merged with <<")
            elif (name := well_formed(key.value)) in own:
                first = own[name][0].start_mark.line + 1
                self._report(key, f"duplicate key '{name}'; it is also on line {first}")
            else:
                own[name] = (key, value)
        return merged | own

    def _scalar(self, node: Any) -> JsonValue:
        text = well_formed(node.value)
        if node.style or self._text.startswith("!!str", node.start_mark.index):
            return text
        if self._hint and _NO_BREAK_SPACE.match(text):
            raise Unreadable(self._hint)
        end = node.end_mark.index
        if comment := re.compile(r"[ \t]+#.*").match(self._text, end):
            rest = comment.group()
            if _is_unclosed(text) or re.match(r"\s+#(?!\s).*\$\{\{", rest):
                message = "YAML takes ' #' for a comment, which cuts off the expression"
                self.problems.append(
                    self._at(end + rest.index("#"), f"{message}; put the value in quotes")
                )
                return text + rest
        return _plain(text)

    def _report(self, node: Node, message: str) -> None:
        problem = self._at(node.start_mark.index, message)
        if problem not in self.problems:  # an alias brings the same node up again
            self.problems.append(problem)


def _span(node: Node) -> tuple[Any, Any]:
    return node.start_mark, node.end_mark


def _plain(text: str) -> JsonValue:
    """An unquoted scalar under YAML 1.2's core schema, in which `no` and dates are text."""
    if text.lower() in _WORDS and text in (text.lower(), text.upper(), text.title()):
        return _WORDS[text.lower()]
    if re.fullmatch(r"[-+]?[0-9]{1,4000}", text):
        return int(text)
    if re.fullmatch(r"0x[0-9a-fA-F]{1,1000}|0o[0-7]{1,1000}", text):
        return int(text, 0)
    if re.fullmatch(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?", text):
        number = float(text)
        return number if abs(number) != float("inf") else text
    return text


def _is_unclosed(text: str) -> bool:
    try:
        split(text)
    except ExpressionError:
        return True
    return False
