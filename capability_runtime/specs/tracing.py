"""The settings for OpenTelemetry spans."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from capability_runtime.errors import ConfigError

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider


@dataclass(frozen=True, slots=True, kw_only=True)
class Tracing:
    """Turns on OpenTelemetry spans. Pass it as `RuntimeConfig(tracing=...)`."""

    provider: "TracerProvider | None" = None
    """The OpenTelemetry SDK's tracer provider. By default, the process's global one."""
    content: bool = False
    """Whether spans hold messages, inputs, outputs and the text of errors."""

    def __post_init__(self) -> None:
        if not isinstance(self.content, bool):  # the text "false" would turn it on
            raise ConfigError("tracing's `content` must be True or False")
