"""The settings for OpenTelemetry spans."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider


@dataclass(frozen=True, slots=True, kw_only=True)
class Tracing:
    provider: "TracerProvider | None" = None
    """By default, the one that the process has set globally."""
    content: bool = False
    """Whether spans hold messages, inputs and outputs."""
