"""OpenTelemetry's variables, with real processes and the real exporter."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from capability_runtime.cli import main
from tests.cli.support import PROGRAM

MANIFEST = "workflows: {main: {steps: [{id: one, value: private}, {id: two, ask: Well?}]}}"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "m.yaml").write_text(MANIFEST)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.posts.append((self.path, self.headers["x-team"], body))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.url = [], f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def caprt(*arguments, **env):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    return subprocess.run([*PROGRAM, *arguments], env=os.environ | env, **options)


def test_two_commands_send_one_trace(collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_EXPORTER_OTLP_HEADERS": "x-team=a"}
    trace_id, job = "ab" * 16, "cd" * 8
    caller = {"TRACEPARENT": f"00-{trace_id}-{job}-01"}
    assert caprt("run", "m.yaml", "--run-id", "r", **env, **caller).returncode == 3
    assert caprt("answer", "r", "two", "yes", **env, OTEL_SERVICE_NAME="shop").stdout == "yes\n"
    by_service = {}
    for path, team, body in collector.posts:
        assert (path, team, b"private" in body) == ("/v1/traces", "a", False)
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            resource = {
                attribute.key: attribute.value.string_value
                for attribute in group.resource.attributes
            }
            by_service.setdefault(resource["service.name"], []).extend(group.scope_spans[0].spans)
    assert {name: [span.name for span in spans] for name, spans in by_service.items()} == {
        "caprt": ["step one"],
        "shop": ["wait question", "step two", "invoke_workflow main", "run main"],
    }
    spans = [*by_service["caprt"], *by_service["shop"]]
    assert {span.trace_id.hex() for span in spans} == {trace_id}
    ids = {span.span_id for span in spans}
    assert [span.parent_span_id.hex() for span in spans if span.parent_span_id not in ids] == [job]


def test_the_console_exporter_keeps_off_stdout_and_content_can_be_asked_for():
    env = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}
    done = caprt("run", "m.yaml", "--json", OTEL_TRACES_EXPORTER="console", **env)
    assert json.loads(done.stdout)["status"] == "pending"
    assert r'"caprt.output": "\"private\""' in done.stderr


def test_nothing_is_imported_unless_asked():
    done = caprt("run", "m.yaml", PYTHONPROFILEIMPORTTIME="1")
    assert (done.returncode, "pydantic" in done.stderr) == (3, True)
    assert "opentelemetry" not in done.stderr


@pytest.mark.parametrize(
    ("env", "missing", "status", "words"),
    [
        ({}, "opentelemetry.sdk.trace", 2, 'pip install ".[otel]"'),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, None, 2, "set it to http/protobuf"),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, None, 2, "no exporter 'zipkin'"),
        ({"OTEL_TRACES_EXPORTER": "none"}, "opentelemetry.sdk.trace", 3, "waiting"),
        ({"OTEL_SDK_DISABLED": "TRUE"}, "opentelemetry.sdk.trace", 3, "waiting"),
    ],
)
def test_settings_that_send_nothing(env, missing, status, words, collector, monkeypatch, capfd):
    for name, value in {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, **env}.items():
        monkeypatch.setenv(name, value)
    if missing:
        monkeypatch.setitem(sys.modules, missing, None)
    assert main(["run", "m.yaml"]) == status
    assert words in capfd.readouterr().err
