"""A trajectory's name. It comes from the journal alone, so any process arrives at the same."""

import itertools
import re
from collections.abc import Iterator
from datetime import UTC, datetime

from capability_runtime.specs.values import digest

UNKNOWN = "default"
_UNSAFE = re.compile(r"[^\w.-]|\.{2,}")


def short_model_name(model: str | None) -> str:
    *planners, last = (_short(part) for part in (model or "").split("+"))
    return f"{planners[0][:4]}_{last}" if planners else last


def _short(model: str) -> str:
    return _UNSAFE.sub("-", model.rpartition("/")[2].lower())[:16] or UNKNOWN


def stem(created_at: float, model: str | None) -> str:
    """All of the name but its four hex digits."""
    time = datetime.fromtimestamp(created_at, UTC)
    return f"{time:%Y-%m-%d}_{short_model_name(model)}_{time:%H%M%S}_"


def suffixes(key: str) -> Iterator[str]:
    """Four hex digits, and others for when those are taken."""
    return (digest(f"{key} {attempt}")[:4] for attempt in itertools.count())
