from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from capability_runtime import Tracing


class Collected:
    """One collector for many providers, each of which stands for a process."""

    def __init__(self):
        self.exporter = InMemorySpanExporter()

    def provider(self, **options):
        provider = TracerProvider(shutdown_on_exit=False, **options)
        provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        return provider

    def tracing(self, content=False, **options):
        return Tracing(provider=self.provider(**options), content=content)

    def spans(self, run_id=None):
        spans = self.exporter.get_finished_spans()
        return [span for span in spans if run_id in (None, span.attributes.get("caprt.run.id"))]

    def named(self, name):
        return [span for span in self.spans() if span.name == name]

    def tree(self, run_id=None):
        """As indented lines. Asserts that it is one whole trace, with no span twice."""
        spans = sorted(self.spans(run_id), key=lambda span: (span.start_time, span.end_time))
        ids = {span.context.span_id for span in spans}
        assert len(ids) == len(spans)
        assert len({span.context.trace_id for span in spans}) == 1
        assert [span.name for span in spans if span.parent and span.parent.span_id not in ids] == []
        (root,) = [span for span in spans if not span.parent]

        def lines(span, depth):
            status = span.attributes.get("caprt.status", "success")
            yield "  " * depth + span.name + ("" if status == "success" else f" ({status})")
            for child in spans:
                if child.parent and child.parent.span_id == span.context.span_id:
                    yield from lines(child, depth + 1)

        return list(lines(root, 0))
