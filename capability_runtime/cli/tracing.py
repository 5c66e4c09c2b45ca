"""Sends spans where OpenTelemetry's own environment variables say."""

import os
import sys
from typing import TYPE_CHECKING

from capability_runtime import ConfigError, Tracing
from capability_runtime.extras import require_extra

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SpanExporter

_EXPORTER = "OTEL_TRACES_EXPORTER"
_SWITCHES = (_EXPORTER, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_PROTOCOLS = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_HOW_TO_DISABLE = f"To go without spans, set {_EXPORTER}=none."
_QUEUE_SIZE = 65_536  # a quick loop ends spans faster than they are sent, and a full queue drops


def tracing_from_environment() -> Tracing | None:
    """Configure tracing from OpenTelemetry's own environment variables, if they ask for it."""
    switch = next(filter(_setting, _SWITCHES), None)
    if not switch or _setting(_EXPORTER) == "none" or _setting("OTEL_SDK_DISABLED") == "true":
        return None
    try:
        require_extra("opentelemetry.sdk.trace", "otel")
        provider = _provider()
    except (ConfigError, ValueError) as error:
        raise ConfigError(f"{switch} asks for spans, but {error}\n{_HOW_TO_DISABLE}") from None
    _join_callers_trace()
    content = _setting(_CONTENT) in ("true", "span_only", "span_and_event")
    return Tracing(provider=provider, content=content)


def _provider() -> "TracerProvider":
    """Create a provider, which sends the spans that it still holds when the process exits."""
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    names = (_setting(_EXPORTER) or "otlp").replace(",", " ").split()
    exporters = [_exporter(name) for name in dict.fromkeys(names)]
    resource = Resource.create({"service.name": "caprt"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    size = None if _setting("OTEL_BSP_MAX_QUEUE_SIZE") else _QUEUE_SIZE
    for exporter in exporters:
        provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=size))
    return provider


def _exporter(name: str) -> "SpanExporter":
    if name == "console":
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter

        return ConsoleSpanExporter(out=sys.stderr)  # stdout is the run's output
    if name != "otlp":
        raise ConfigError(f"there is no exporter '{name}'; use otlp or console")
    if (variable := next(filter(_setting, _PROTOCOLS), None)) and (
        _setting(variable) != "http/protobuf"
    ):
        raise ConfigError(
            f"{variable} is {_setting(variable)}; set it to http/protobuf, and the endpoint to "
            "the collector's HTTP port (4318 as a rule)"
        )
    require_extra("opentelemetry.exporter.otlp.proto.http.trace_exporter", "otel")
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter()


def _join_callers_trace() -> None:
    """Join the trace that a parent process, such as a CI job, has named in TRACEPARENT."""
    from opentelemetry import context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    if parent := _setting("TRACEPARENT"):
        carrier = {"traceparent": parent, "tracestate": os.environ.get("TRACESTATE", "")}
        context.attach(TraceContextTextMapPropagator().extract(carrier))


def _setting(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()
