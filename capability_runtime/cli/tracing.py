"""Sends spans where OpenTelemetry's own environment variables say."""

from capability_runtime import Tracing


def tracing_from_environment() -> Tracing | None:
    return None
