"""Checks each capability against its own schemas and against everything that it names."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, partial

from capability_runtime.errors import Problem, closest, suggest
from capability_runtime.registry.capability import Capability, Origin
from capability_runtime.registry.check import shapes
from capability_runtime.registry.check.expressions import ExpressionCheck, StaticScope
from capability_runtime.registry.check.workflows import WorkflowCheck, endless_cycles
from capability_runtime.registry.entries import Entries, Entry, Server, SkillIndex
from capability_runtime.specs.capabilities import AgentSpec, FunctionSpec
from capability_runtime.specs.mcp import McpServerSpec
from capability_runtime.specs.models import ModelSpec
from capability_runtime.specs.values import Location

_RUN = shapes.object_of({"id": shapes.TEXT})
_OWN_SETTINGS = {"model", "messages", "tools", "stream"}


class Check:
    def __init__(
        self,
        known: Entries,
        builtins: Mapping[str, Callable[[], Capability]],
        skills: SkillIndex,
        unreadable: Collection[str] = (),
    ) -> None:
        self._capabilities, self._builtins = known.capabilities, builtins
        self._unreadable = unreadable
        self._models, self._servers = known.model_specs(), known.servers
        self._skills, self._skill_names = skills, cache(skills.known_names)
        self._ids = [*known.capabilities, *builtins]
        self._problems: list[Problem] = []
        self.unknown_callees: list[Problem] = []

    def problems(self, entries: Iterable[Entry]) -> list[Problem]:
        capabilities = []
        for entry in entries:
            if isinstance(entry, Capability):
                self._capability(entry)
                capabilities.append(entry)
            elif isinstance(entry, Server):
                self._server(entry.spec, entry.origin)
            else:
                self._model(entry.spec, entry.origin)
        for capability, at, chain in endless_cycles(capabilities, self._find):
            message = f"recursion with no way out ({' -> '.join(chain)}); add a `when` or a switch"
            self._problems.append(capability.origin.problem(message, at))
        return self._problems

    def _find(self, id: str) -> Capability | None:
        return self._builtins[id]() if id in self._builtins else self._capabilities.get(id)

    def _server(self, spec: McpServerSpec, origin: Origin) -> None:
        if isinstance(spec.approval, str):
            scope = StaticScope({"input": {}, "run": _RUN})
            ExpressionCheck(origin, self._problems).condition(spec.approval, ("approval",), scope)

    def _model(self, spec: ModelSpec, origin: Origin) -> None:
        for n, name in enumerate(spec.fallback):
            if name not in self._models:
                message = f"unknown model '{name}'{suggest(name, self._models)}"
                self._problems.append(origin.problem(message, ("fallback", n)))

    def _capability(self, capability: Capability) -> None:
        spec, expressions = capability.spec, ExpressionCheck(capability.origin, self._problems)
        input = capability.input.shape if capability.input else {}
        scope = StaticScope({"input": input, "run": _RUN})
        expressions.condition(spec.approval, ("approval",), scope)
        if spec.approver == "owner" and not (spec.approval or isinstance(spec, FunctionSpec)):
            message = "'approver' says who answers an approval; add 'approval', or leave it out"
            self._problems.append(capability.origin.problem(message, ("approver",), key=True))
        if isinstance(spec, FunctionSpec):
            expressions.shape(spec.command, ("command",), scope)
            self._signature(capability, expressions)
        elif isinstance(spec, AgentSpec):
            self._agent(spec, expressions, scope)
        else:
            callee = partial(self._callee, expressions, "capability")
            output = capability.output.json if capability.output else {}
            WorkflowCheck(spec, expressions, callee).run(scope, output)

    def _callee(
        self, expressions: ExpressionCheck, role: str, id: str, at: Location
    ) -> Capability | None:
        callee = self._find(id)
        server, _, tool = id.partition(".")
        if tool and server in self._servers:  # only the server knows its tools
            if tool == "*" and role != "tool":
                expressions.report(f"a step calls one tool: write {server}.NAME", at)
        elif tool and server != "builtin":
            hint = suggest(server, [*self._servers, "builtin"])
            problem = expressions.report(f"unknown MCP server '{server}'{hint}", at)
            self.unknown_callees.append(problem)
        elif callee is None and id not in self._unreadable:
            known = [known for known in self._ids if "." in id or "." not in known]
            hint = f"; did you mean 'builtin.{id}'?" if f"builtin.{id}" in self._ids else ""
            problem = expressions.report(f"unknown {role} '{id}'{hint or suggest(id, known)}", at)
            self.unknown_callees.append(problem)
        elif callee and server == "builtin" and callee.spec.visibility == "internal":
            expressions.report(f"'{id}' is the runtime's own, and cannot be called", at)
        return callee

    def _signature(self, capability: Capability, expressions: ExpressionCheck) -> None:
        if not (capability.code and capability.input and capability.spec.input_schema is not None):
            return
        written, signature = capability.input.json, capability.code.input_schema
        for name in shapes.field_names(written):
            if shapes.field_of(signature, name) is None:
                hint = suggest(name, shapes.field_names(signature))
                message = f"the function has no parameter '{name}'{hint}"
                expressions.report(message, ("input_schema", name), key=True)
        for name in signature.get("required", ()):
            if shapes.field_of(written, name) is None:
                expressions.report(f"the function also needs '{name}'", ("input_schema",))

    def _agent(self, spec: AgentSpec, expressions: ExpressionCheck, scope: StaticScope) -> None:
        expressions.shape(spec.instructions, ("instructions",), scope)
        expressions.shape(spec.prompt, ("prompt",), scope)
        attachments = expressions.shape(spec.attachments, ("attachments",), scope)
        if mismatch := shapes.type_mismatch(attachments, {"type": ["string", "array", "null"]}):
            expressions.report(f"attachments are paths of files: {mismatch}", ("attachments",))
        for key in _OWN_SETTINGS & spec.settings.keys():
            message = f"'{key}' is set by the runtime; remove it"
            expressions.report(message, ("settings", key), key=True)
        if spec.model and _is_typo(spec.model, self._models):
            hint = f"{suggest(spec.model, self._models)} (or give it an entry in `models`)"
            expressions.report(f"unknown model '{spec.model}'{hint}", ("model",))
        for n, name in enumerate(spec.skills if isinstance(spec.skills, list) else ()):
            if name not in self._skill_names():
                hint = suggest(name, self._skills.shared_names())
                hint = hint or "; add its folder to skill_folders"
                expressions.report(f"unknown skill '{name}'{hint}", ("skills", n))
        # The runtime adds these to an agent's tools when they are needed.
        added = ["read_artifact", *(["load_skill"] if spec.skills else ())]
        offered = {name: f"builtin.{name}" for name in added}
        for n, id in enumerate(spec.tools):
            tool = self._callee(expressions, "tool", id, ("tools", n))
            if tool and (other := offered.setdefault(tool.tool_name, id)) != id:
                message = f"'{id}' and '{other}' would both be offered as '{tool.tool_name}'"
                expressions.report(f"{message}; rename one", ("tools", n))


def _is_typo(name: str, models: Mapping[str, ModelSpec]) -> bool:
    """Any text could name a model, so only what looks like a key of `models` is taken for one."""
    if not models or name in models or name in (model.model for model in models.values()):
        return False
    if any(char.isdigit() or char in "/:" for char in name):
        return False
    return name.isidentifier() or closest(name, models) is not None
