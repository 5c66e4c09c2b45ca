"""What an agent is told before its first turn."""

from capability_runtime.execution.context import Context
from capability_runtime.registry.capability import Capability
from capability_runtime.specs.capabilities import AgentSpec
from capability_runtime.specs.expressions import fill_text
from capability_runtime.specs.values import JsonObject, JsonValue, as_text, encode


def system_text(agent: Capability, context: Context) -> str:
    spec = agent.spec
    assert isinstance(spec, AgentSpec)
    parts = [context.run.program.system_prompt, fill_text(spec.instructions, context.scope).strip()]
    if agent.output:
        # A server may enforce a response format without ever showing it to the model.
        parts.append(
            f"Give your final answer as JSON that fits this schema: {encode(agent.output.json)}"
        )
    return "\n\n".join(filter(None, parts))


def opening_messages(spec: AgentSpec, input: JsonObject, context: Context) -> list[JsonObject]:
    """A run's `history` belongs to the agent that it starts with."""
    history = context.run.ledger.decisions.get(f"{context.path}#history", ())
    return [*history, {"role": "user", "content": _prompt(spec, input, context)}]


def _prompt(spec: AgentSpec, input: JsonObject, context: Context) -> JsonValue:
    if spec.prompt is not None:
        return fill_text(spec.prompt, context.scope)
    message = input.get("message", input)
    is_parts = isinstance(message, list) and all(
        isinstance(p, dict) and "type" in p for p in message
    )
    return message if is_parts and message else as_text(message)
