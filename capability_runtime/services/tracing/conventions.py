"""A span's name and attributes under OpenTelemetry's GenAI conventions. No content is here."""

from typing import TypeAlias
from urllib.parse import urlsplit

from capability_runtime.errors import ConfigError
from capability_runtime.execution.run import Run
from capability_runtime.models.routes import Route, native_route, setting
from capability_runtime.protocol import events as ev
from capability_runtime.services.tracing.spans import Span
from capability_runtime.specs.models import profile_for
from capability_runtime.specs.values import JsonObject

Attributes: TypeAlias = JsonObject
"""An attribute that is `None` is left out."""

_PROVIDERS = {"generic": "openai", "azure": "azure.ai.openai", "mistral": "mistral_ai"}
_SETTINGS = {
    "temperature": "gen_ai.request.temperature",
    "top_p": "gen_ai.request.top_p",
    "top_k": "gen_ai.request.top_k",
    "seed": "gen_ai.request.seed",
    "frequency_penalty": "gen_ai.request.frequency_penalty",
    "presence_penalty": "gen_ai.request.presence_penalty",
    "max_tokens": "gen_ai.request.max_tokens",
    "max_completion_tokens": "gen_ai.request.max_tokens",
    "max_output_tokens": "gen_ai.request.max_tokens",
}
_USAGE = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
    "cost": "caprt.cost",
}


def describe(span: Span, run: Run) -> tuple[str, Attributes]:
    name, own = _identify(span, run)
    return name, {
        "caprt.run.id": run.id,
        "caprt.path": span.path,
        "caprt.status": span.status,
        "gen_ai.conversation.id": run.state.decision("session"),
        "error.type": _error_type(span),
        **own,
    }


def describe_mark(mark: ev.Event) -> Attributes:
    match mark:
        case ev.StepRetrying():
            return {"caprt.attempt": mark.attempt, "error.type": mark.error_code}
        case ev.RunResumed():
            return {"caprt.resumed.after": mark.after}
    return {}


def finish_reason(turn: ev.ModelFinished) -> str:
    if turn.metadata and turn.metadata.get("truncated"):
        return "length"
    return "tool_call" if turn.output.get("tool_calls") else "stop"


def _error_type(span: Span) -> str | None:
    if span.status == "failed" and isinstance(span.ending, ev.Finished):
        return span.ending.error_code or "_OTHER"
    return span.status.upper() if span.status in ("abandoned", "interrupted") else None


def _identify(span: Span, run: Run) -> tuple[str, Attributes]:
    match span.family, span.opening:
        case "item", _:
            loop, _, index = span.path.rpartition("[")
            return f"item {loop.rpartition('/')[2]}", {"caprt.item.index": int(index[:-1])}
        case _, ev.StepStarted() as step:
            return f"step {step.id}", {"caprt.step.kind": step.kind}
        case _, ev.WaitOpened() as wait:
            return f"wait {wait.kind}", {"caprt.wait.id": wait.id, "caprt.approved": _verdict(span)}
        case _, ev.ModelStarted():
            return _turn(span, run)
        case _, ev.CallStarted() as call:
            return _call(call, span, run)
    return f"run {run.state.started.capability}", {"caprt.mode": run.state.settings.get("mode")}


def _verdict(span: Span) -> bool | None:
    match span.opening, span.ending:
        case ev.WaitOpened(kind="approval"), ev.WaitAnswered(value=value):
            return bool(value["approved"] if isinstance(value, dict) else value)
    return None


def _call(call: ev.CallStarted, span: Span, run: Run) -> tuple[str, Attributes]:
    id = call.capability
    own: Attributes
    if call.kind == "agent":
        version = _spec(id, run).get("version")
        operation, own = "invoke_agent", {"gen_ai.agent.name": id, "gen_ai.agent.version": version}
        own["gen_ai.provider.name"] = _model_of(id, run)["gen_ai.provider.name"]
    elif call.kind == "workflow":
        operation, own = "invoke_workflow", {"gen_ai.workflow.name": id}
    else:
        operation, own = "execute_tool", {"gen_ai.tool.name": id, "gen_ai.tool.type": "function"}
        own["gen_ai.agent.name"] = _agent_around(span)
    if isinstance(call, ev.ToolStarted):
        own["gen_ai.tool.call.id"] = call.call_id
    return f"{operation} {id}", {"gen_ai.operation.name": operation, **own}


def _turn(span: Span, run: Run) -> tuple[str, Attributes]:
    agent = _agent_around(span)
    own = {"gen_ai.operation.name": "chat", "gen_ai.agent.name": agent, **_model_of(agent, run)}
    if span.path.rpartition("/")[2].startswith("turn["):  # a summary is asked for without them
        spec = _spec(agent, run)
        settings = spec.get("settings", {})
        own |= {name: settings[key] for key, name in _SETTINGS.items() if key in settings}
        own["gen_ai.output.type"] = "json" if spec.get("output_schema") else None
    if isinstance(turn := span.ending, ev.ModelFinished) and turn.status == "success":
        own |= {name: (turn.usage or {}).get(key) for key, name in _USAGE.items()}
        own["gen_ai.response.model"] = turn.model
        own["gen_ai.response.finish_reasons"] = [finish_reason(turn)]
    return f"chat {own['gen_ai.request.model'] or ''}".rstrip(), own


def _agent_around(span: Span) -> str | None:
    match span.parent:
        case Span(family="call", opening=ev.CallStarted(kind="agent") as call):
            return call.capability
    return None


def _spec(id: str | None, run: Run) -> JsonObject:
    """As the journal has it, since a process that only cancels a run loads no code."""
    spec: JsonObject = run.state.specs.get(id or "", {}).get("spec", {})
    return spec


def _model_of(agent: str | None, run: Run) -> Attributes:
    """The model that an agent asks first."""
    name = _spec(agent, run).get("model")
    name = name or run.config.model or setting("CAPRT_MODEL") or None
    route = Route(name, run.pinned.models.get(name or ""))
    own: Attributes = {"gen_ai.request.model": route.model}
    if name is None or run.pinned.mode != "sdk_native":
        return own | {"gen_ai.provider.name": run.pinned.mode or "openai"}
    try:
        url = native_route(name, run.pinned.models).url
    except ConfigError:  # a replay needs no key, nor does the process that only cancels a run
        url = ""
    profile = profile_for(route.profile, url).extends or "generic"
    if url and not (route.entry and route.entry.fallback):  # or another server may have answered
        server = urlsplit(url)
        port = server.port or (443 if server.scheme == "https" else 80)
        own |= {"server.address": server.hostname, "server.port": port}
    return own | {"gen_ai.provider.name": _PROVIDERS.get(profile, profile)}
