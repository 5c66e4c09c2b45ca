"""The request bodies, which are validated, and the responses, which OpenAPI describes."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from capability_runtime import CapabilityStatus, Wait
from capability_runtime.specs.models import Budget
from capability_runtime.specs.values import to_json


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)

    @field_validator("*")
    @classmethod
    def _is_unicode(cls, value: object) -> object:
        return to_json(value) if isinstance(value, str) else value


class NewRun(Body):
    capability: str
    input: Any = None
    """An object. Text stands for `{"message": text}`."""
    run_id: str | None = None
    """A known id joins that run, so a request that has one is safe to repeat."""
    session: str | None = None
    history: list[dict[str, Any]] | None = None
    budget: Budget | None = None
    check_input: bool = True
    """Refuse an input that does not fit its schema. Otherwise the run starts, and fails."""


class Answer(Body):
    wait_id: str
    value: Any
    by: str | None = None
    """Who answers. It is recorded after the caller's own name, if they have one."""


class Resumption(Body):
    latest: bool = False
    retry_failed: bool = False
    budget: Budget | None = None


class Fork(Body):
    step: str
    input: Any = None
    run_id: str | None = None
    """The id of the new run."""
    budget: Budget | None = None


class Pruning(Body):
    older_than_s: Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Erasure(Body):
    owner: str | None
    """`null` erases what has no owner."""


class Accepted(BaseModel):
    run_id: str
    """The id that the run is stored under. One that an end user chose has a suffix."""
    warnings: list[str] = []
    """The parts of the request that were not used."""


class Problem(BaseModel):
    message: str


class ErrorResponse(BaseModel):
    error: str
    type: str
    problems: list[Problem]


class Usage(BaseModel):
    model_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    reasoning_tokens: int | None
    total_tokens: int | None
    cost: float | None


class RunSummary(BaseModel):
    run_id: str
    status: CapabilityStatus
    error: str | None
    error_code: str | None
    waits: list[Wait]
    warnings: list[dict[str, str]]
    usage: Usage


class Result(RunSummary):
    output: Any
    duration_ms: float
    artifacts: list[dict[str, Any]]
    metadata: dict[str, Any]
    node_report: dict[str, Any] | None


class Node(BaseModel):
    path: str
    parent: str | None
    kind: str
    capability: str | None
    status: str
    started_at: float
    ended_at: float | None
    attempts: int
    usage: Usage | None
    error: str | None
    total: int | None


class Snapshot(RunSummary):
    capability: str
    owner: str | None
    seq: int
    started_at: float
    updated_at: float
    forked_from: str | None
    streams: dict[str, dict[str, Any]]
    nodes: list[Node]
