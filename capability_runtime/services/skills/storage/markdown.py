"""`SKILL.md`: read as leniently as other programs write it, and written strictly."""

import json
import re
from dataclasses import replace
from pathlib import Path

from capability_runtime.errors import ConfigError, Problem
from capability_runtime.registry.document import Document
from capability_runtime.services.skills.storage import names
from capability_runtime.specs.skills import Skill
from capability_runtime.specs.values import JsonObject, JsonValue, as_text, well_formed
from capability_runtime.textfiles import Unreadable, read_text

MAX_BYTES = 1024 * 1024
MAX_DESCRIPTION = 1024
FORMAT_KEY, FORMAT = "caprt-format", "1"

_LIMIT = "the most for a skill's file"
_FIELDS = {"license": MAX_BYTES, "compatibility": 500, "allowed-tools": MAX_BYTES}
_OWN_KEYS = (FORMAT_KEY, "title", "tags", "source", "status", "owner")
_HEADER = re.compile(r"\s*+---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_PROSE = re.compile(r"^((?:name|description|compatibility|argument-hint):) +([^\"'|>\s].*)", re.M)
# The reference validator ends the header at the first three hyphens, even inside a value.
_NEEDS_ESCAPE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]|(?<=-)-(?=-)")


def read(file: Path, owner: str | None = None) -> Skill:
    """Where a file is decides its `owner`, whatever it says. Raises `Unreadable`."""
    text = text_of(file)
    if not (header := _HEADER.match(text)):
        opened = text.lstrip().startswith("---")
        fault = "close its header with" if opened else "begin it with a YAML header, opened by"
        raise Unreadable(Problem(f"{fault} a line of ---", str(file), 1))
    # Blank lines in place of the opening, so that a fault's line number is the file's.
    document = _document("\n" * text.count("\n", 0, header.start(1)) + header[1], str(file))
    if document.problems:
        raise Unreadable(document.problems[0])
    if not isinstance(document.data, dict):
        raise Unreadable(Problem("its header must have `name:` and `description:`", str(file), 1))
    return _skill(document, text[header.end() :], file.parent, owner)


def text_of(file: Path) -> str:
    return read_text(file, str(file), MAX_BYTES, _LIMIT)


def _document(header: str, name: str) -> Document:
    def parse(text: str) -> Document:
        return Document(text, name, max_size=MAX_BYTES, max_depth=16, limits=(_LIMIT, _LIMIT))

    try:
        return parse(header)
    except Unreadable as fault:
        try:  # `description: Use when: ...` is not YAML, yet is common
            return parse(_PROSE.sub(lambda it: f"{it[1]} {_quoted(it[2].strip())}", header))
        except Unreadable:
            raise fault from None


def _skill(document: Document, body: str, folder: Path, owner: str | None) -> Skill:
    fields: JsonObject = dict(document.data)

    def words(value: JsonValue, *at: str) -> str:
        if isinstance(value, list):
            value = [document.spelling((*at, n)) or item for n, item in enumerate(value)]
        return "" if value is None else document.spelling(at) or as_text(value)

    for key in ("name", "description"):
        if isinstance(fields.get(key), list | dict):
            raise Unreadable(document.problem(f"the {key} must be text; put it in quotes", (key,)))
    name = words(fields.pop("name", None), "name").strip() or well_formed(folder.name)
    description = words(fields.pop("description", None), "description")
    if not description.strip():
        message = "its header needs a `description:` that says when to use it"
        raise Unreadable(document.problem(message, ("description",), key=True))
    given = fields.pop("metadata") if isinstance(fields.get("metadata"), dict) else {}
    metadata = {key: words(value, "metadata", key) for key, value in given.items()}
    if (version := metadata.pop(FORMAT_KEY, None)) not in (None, FORMAT):
        message = f"it has format {version}, newer than this release reads; upgrade"
        raise Unreadable(document.problem(message, ("metadata", FORMAT_KEY)))
    if owner is not None and metadata.get("owner") == owner:
        del metadata["owner"]

    def take(key: str, *known: str) -> str | None:
        """Other programs use these keys too, with values of their own."""
        return metadata.pop(key).lower() if metadata.get(key, "").lower() in known else None

    return Skill(
        name,
        description,
        body.strip("\n"),
        title=metadata.pop("title", ""),
        tags=_tags(metadata.pop("tags", "")),
        status="draft" if take("status", "draft", "published") == "draft" else "published",
        source="learned" if take("source", "learned", "authored") == "learned" else "authored",
        owner=owner,
        metadata=metadata,
        fields={
            key: (key in _FIELDS and document.spelling((key,))) or value
            for key, value in fields.items()
            if value is not None
        },
        folder=folder,
    )


def _tags(text: str) -> list[str]:
    if text.startswith("["):  # it was a YAML list
        text = re.sub(r'[\[\]"]', "", text)
    return [tag.strip() for tag in text.split(",") if tag.strip()]


def storable(skill: Skill) -> Skill:
    """The skill as a file would give it back. Raises `ConfigError` if that would be invalid."""
    extra = [key for key, value in skill.fields.items() if not _is_allowed(key, value)]
    # Another program's `status: beta` yields to ours.
    metadata = {key: it for key, it in skill.metadata.items() if key not in _own(skill)}
    text = json.dumps(skill.to_dict() | {"folder": None}, ensure_ascii=False)
    rules = {
        "its name must be up to 64 lower-case letters or digits, with single hyphens between": (
            names.is_valid(skill.name)
        ),
        f"its description must be at most {MAX_DESCRIPTION:,} characters": (
            len(skill.description) <= MAX_DESCRIPTION
        ),
        f"the Agent Skills format has no place for its {', '.join(extra)}": not extra,
        "its text holds a lone surrogate": well_formed(text) == text,
        "a key of its metadata is empty or over 100 characters": (
            all(0 < len(key) <= 100 for key in metadata)
        ),
        f"it is larger than {MAX_BYTES:,} bytes": (
            len(render(skill).encode(errors="replace")) <= MAX_BYTES
        ),
    }
    if fault := next((rule for rule, holds in rules.items() if not holds), None):
        place = f"; edit it in {skill.folder}" if skill.folder else ""
        raise ConfigError(f"cannot save skill {skill.name!r}: {fault}{place}")
    return replace(
        skill,
        body=re.sub(r"\r\n?", "\n", skill.body).strip("\n"),
        tags=_tags(" " + ",".join(skill.tags)),
        metadata={key: it for key, it in metadata.items() if key not in _OWN_KEYS[:3]},
    )


def _is_allowed(key: str, value: JsonValue) -> bool:
    if key == "allowed-tools" and isinstance(value, list):
        return bool(value) and all(isinstance(tool, str) for tool in value)
    return isinstance(value, str) and len(value) <= _FIELDS.get(key, -1)


def _own(skill: Skill) -> dict[str, str]:
    tags = ", ".join(skill.tags)
    values = (FORMAT, skill.title, tags, skill.source, skill.status, skill.owner)
    return {key: value for key, value in zip(_OWN_KEYS, values, strict=True) if value}


def render(skill: Skill, old: str = "") -> str:
    """Keeps the comment lines of the header in `old`, the text that this replaces."""
    header = _HEADER.match(old)
    comments = re.findall(r"^#.*", header[1], re.MULTILINE) if header else []
    lines = [re.sub("-{3,}", "--", comment) for comment in comments]
    for key, value in {
        "name": skill.name,
        "description": skill.description,
        **skill.fields,
    }.items():
        if isinstance(value, list):
            lines += [f"{key}:", *(f"  - {_quoted(as_text(item))}" for item in value)]
        else:
            lines.append(f"{key}: {_scalar(as_text(value))}")
    metadata = {**_own(skill), **skill.metadata}
    lines += ["metadata:", *(f"  {_scalar(key)}: {_scalar(it)}" for key, it in metadata.items())]
    return "\n".join(["---", *lines, "---", "", skill.body, ""])


def _scalar(text: str) -> str:
    """Bare only where no YAML reader could take it for anything but that text."""
    is_word = re.fullmatch(r"[a-z][a-z0-9]*(?:-[a-z0-9]+)*", text)
    is_keyword = text in ("true", "false", "null", "yes", "no", "on", "off", "y", "n")
    return text if is_word and not is_keyword else _quoted(text)


def _quoted(text: str) -> str:
    spelled = json.dumps(text, ensure_ascii=False)
    return _NEEDS_ESCAPE.sub(lambda match: f"\\u{ord(match[0]):04x}", spelled)
