"""The three kinds of capability: functions, agents and workflows."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

from pydantic import AfterValidator, BaseModel, Field, model_validator

from capability_runtime.specs.base import Condition, Count, Flag, Json, Name, Spec, explained
from capability_runtime.specs.expressions import Template, compile_template
from capability_runtime.specs.results import Approver
from capability_runtime.specs.steps import Block, LoopStep, Step, walk
from capability_runtime.specs.values import to_json


def _schema(value: object) -> object:
    is_model = isinstance(value, type) and issubclass(value, BaseModel)
    return value if is_model else to_json(value)


SchemaLike: TypeAlias = Annotated[Any, AfterValidator(_schema)]
_Code: TypeAlias = Annotated[
    Annotated[str, Field(pattern=".:[^:]+$")] | Callable[..., Any] | None,
    explained("write it as file.py:name or package.module:name"),
]
_Skills: TypeAlias = Annotated[
    list[str] | Literal["auto"], explained("'skills' is a list of names, or auto")
]
_Learn: TypeAlias = Annotated[
    Flag | Literal["publish"], explained("'learn' is true, false or publish")
]


class BaseCapability(Spec):
    """The keys that every capability has. A schema is a map of fields, or a pydantic model."""

    kind: ClassVar[str]

    id: Name
    """The name by which it is run or called. In a manifest, this is the entry's key."""
    name: str | None = None
    """A name for people, shown in listings."""
    description: str | None = None
    """What it does. A model that is offered it as a tool sees this."""
    version: str | None = None
    """Change it, and `resume --latest` runs its finished calls again."""
    tags: list[str] = []
    """Labels by which a host can list capabilities."""
    metadata: dict[str, Json] = {}
    """Any data of your own."""
    input_schema: SchemaLike = None
    """The input's fields and their types, such as {text: string}."""
    output_schema: SchemaLike = None
    """The output's fields and their types. An agent with none gives text."""
    approval: Condition = False
    """Whether a call waits for a person: true, or a ${{ }} condition over `input`."""
    approver: Approver = "operator"
    """Who may answer its approvals and in-doubt calls over HTTP: operator, or owner."""
    visibility: Literal["public", "internal"] = "public"
    """An internal capability can be called only by other capabilities."""

    def dependencies(self) -> list[str]:
        """Return the ids that this capability is known to call."""
        return []


class FunctionSpec(BaseCapability):
    """Python code (`run`), or a program (`command`)."""

    kind = "function"
    run: _Code = None
    """The code: file.py:name, package.module:name or builtin:name."""
    command: Annotated[list[Json], Field(min_length=1)] | None = None
    """A program and its arguments, run with no shell, in place of `run`."""
    check: Flag = True
    """Whether an exit status of `command` other than 0 fails the call."""
    idempotent: Flag = False
    """Whether it may run twice. If not, it waits for a person after a crash."""
    read_only: Flag = False
    """Whether it changes nothing. It is then idempotent, and a dry run runs it."""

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
    """The system message. It may hold ${{ }} expressions."""
    prompt: str | None = None
    """The user's message. By default `input.message`, or else the input as JSON."""
    attachments: Json = []
    """Paths of images or PDFs in the workspace, to send with the prompt."""
    model: str | None = None
    """A key of `models`, or a model's name. By default the runtime's."""
    settings: dict[str, Json] = {}
    """Sent with each request as they are, such as `temperature`."""
    tools: list[str] = []
    """What the model may call: ids, builtin.NAME, SERVER.TOOL or SERVER.*."""
    max_turns: Count = 25
    """The most turns of the model in one call."""
    max_failed_turns: Count = 5
    """The most turns in a row in which every tool call fails."""
    skills: _Skills = []
    """The skills to offer, by name, or `auto` for those that match the prompt."""
    learn: _Learn = False
    """Whether to learn draft skills from its runs; `publish` publishes them at once."""

    def dependencies(self) -> list[str]:
        return list(dict.fromkeys(self.tools))


class WorkflowSpec(BaseCapability):
    """Steps, run by an engine."""

    kind = "workflow"
    steps: Block
    """The steps. The last one that gives an output gives the workflow's."""
    output: Json = None
    """The workflow's output, in place of the last step's."""
    engine: Literal["sequential", "dataflow"] | None = None
    """Written order, or each step as soon as those that it refers to have ended."""

    @cached_property
    def make_output(self) -> Template:
        """The compiled template of `output`."""
        return compile_template(self.output)

    def dependencies(self) -> list[str]:
        steps = (step for _, step in walk(self.steps) if isinstance(step, Step | LoopStep))
        return list(dict.fromkeys(step.call for step in steps if step.call))


CapabilitySpec: TypeAlias = FunctionSpec | AgentSpec | WorkflowSpec
SPEC_KINDS: dict[str, type[CapabilitySpec]] = {
    spec.kind: spec for spec in (FunctionSpec, AgentSpec, WorkflowSpec)
}
