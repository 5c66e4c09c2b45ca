"""The three kinds of capability: functions, agents and workflows."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

from pydantic import AfterValidator, BaseModel, Field, PlainValidator, model_validator

from capability_runtime.specs.base import Condition, Count, Flag, Json, Name, Spec
from capability_runtime.specs.expressions import Template, compile_template
from capability_runtime.specs.results import Approver
from capability_runtime.specs.steps import Block, LoopStep, Step, walk
from capability_runtime.specs.values import to_json


def _schema(value: object) -> object:
    is_model = isinstance(value, type) and issubclass(value, BaseModel)
    return value if is_model else to_json(value)


def _code(value: object) -> object:
    if not (
        value is None or callable(value) or (isinstance(value, str) and all(value.rpartition(":")))
    ):
        raise ValueError("write it as file.py:name or package.module:name")
    return value


def _skills(value: object) -> object:
    if value != "auto" and not (isinstance(value, list) and all(type(it) is str for it in value)):
        raise ValueError("'skills' is a list of names, or auto")
    return value


def _learn(value: object) -> object:
    if not (isinstance(value, bool) or value == "publish"):
        raise ValueError("'learn' is true, false or publish")
    return value


SchemaLike: TypeAlias = Annotated[Any, AfterValidator(_schema)]


class BaseCapability(Spec):
    """What every capability has. A schema is a map of fields, or a pydantic model."""

    kind: ClassVar[str]

    id: Name
    name: str | None = None
    description: str | None = None
    version: str | None = None
    tags: list[str] = []
    metadata: dict[str, Json] = {}
    input_schema: SchemaLike = None
    output_schema: SchemaLike = None
    approval: Condition = False
    approver: Approver = "operator"
    visibility: Literal["public", "internal"] = "public"

    def dependencies(self) -> list[str]:
        """The ids that this capability is known to call."""
        return []


class FunctionSpec(BaseCapability):
    """Python code (`run`), or a program (`command`)."""

    kind = "function"
    run: Annotated[str | Callable[..., Any] | None, PlainValidator(_code)] = None
    command: Annotated[list[Json], Field(min_length=1)] | None = None
    check: Flag = True
    idempotent: Flag = False
    read_only: Flag = False

    @model_validator(mode="after")
    def _has_one_body(self) -> Self:
        if (self.run is None) == (self.command is None):
            raise ValueError("a function needs either 'run' or 'command', and not both")
        if self.command is None and not self.check:
            raise ValueError("'check' goes with 'command'")
        return self

    @property
    def is_repeatable(self) -> bool:
        """Whether it is safe to run twice. A function that changes nothing always is."""
        return self.idempotent or self.read_only


class AgentSpec(BaseCapability):
    """A model with instructions and tools."""

    kind = "agent"
    instructions: str = ""
    prompt: str | None = None
    attachments: Json = []
    model: str | None = None
    settings: dict[str, Json] = {}
    tools: list[str] = []
    max_turns: Count = 25
    max_failed_turns: Count = 5
    skills: Annotated[list[str] | Literal["auto"], PlainValidator(_skills)] = []
    learn: Annotated[bool | Literal["publish"], PlainValidator(_learn)] = False

    def dependencies(self) -> list[str]:
        return list(dict.fromkeys(self.tools))


class WorkflowSpec(BaseCapability):
    """Steps, run by an engine."""

    kind = "workflow"
    steps: Block
    output: Json = None
    engine: Literal["sequential", "dataflow"] | None = None

    @cached_property
    def make_output(self) -> Template:
        return compile_template(self.output)

    def dependencies(self) -> list[str]:
        steps = (step for _, step in walk(self.steps) if isinstance(step, Step | LoopStep))
        return list(dict.fromkeys(step.call for step in steps if step.call))


CapabilitySpec: TypeAlias = FunctionSpec | AgentSpec | WorkflowSpec
SPEC_KINDS: dict[str, type[CapabilitySpec]] = {
    spec.kind: spec for spec in (FunctionSpec, AgentSpec, WorkflowSpec)
}
