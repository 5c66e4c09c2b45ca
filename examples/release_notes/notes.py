"""Reads git's log and writes the notes. The model only sorts, so it cannot invent a change."""

import re

from pydantic import BaseModel

HEADINGS = {"feature": "Features", "fix": "Fixes", "docs": "Documentation", "internal": "Internal"}


class Commit(BaseModel):
    hash: str
    subject: str


def parse_log(log: str) -> list[Commit]:
    """Split the output of `git log -z --format='%h %s'`."""
    entries = (entry.partition(" ") for entry in log.split("\0") if entry)
    return [Commit(hash=hash, subject=subject or "(no subject)") for hash, _, subject in entries]


def write_notes(commits: list[Commit], kinds: list[str]) -> str:
    """Group the commits by their kinds, as Markdown."""
    groups: dict[str, list[str]] = {kind: [] for kind in HEADINGS}
    for commit, kind in zip(commits, kinds, strict=True):
        groups[kind].append(f"- `{commit.hash}` {_as_text(commit.subject)}")
    sections = [
        f"## {HEADINGS[kind]}\n\n" + "\n".join(lines) for kind, lines in groups.items() if lines
    ]
    return "\n\n".join(["# Release notes", *(sections or ["No changes."])])


def _as_text(subject: str) -> str:
    """A subject must not act as Markdown, HTML or a terminal's escape code."""
    printable = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", subject)
    return re.sub(r"[\\`*_~\[\]<>&]", r"\\\g<0>", printable)
