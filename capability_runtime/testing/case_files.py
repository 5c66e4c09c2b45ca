"""Reads a `*.test.yaml`, and checks it against its manifest before any case runs."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from capability_runtime.config import limits_from_environment
from capability_runtime.errors import ErrorCode, ManifestError, Problem, suggest
from capability_runtime.execution.calls import as_input
from capability_runtime.registry.capability import Origin
from capability_runtime.registry.document import Document
from capability_runtime.registry.inputs import VALUE_LIMITS
from capability_runtime.registry.raw_scalars import restore_text
from capability_runtime.registry.registry import Registry, in_order
from capability_runtime.registry.validation import validate_collecting_errors
from capability_runtime.specs.base import Json, Spec, Whole
from capability_runtime.specs.capabilities import WorkflowSpec
from capability_runtime.specs.schemas import Mismatch, Schema
from capability_runtime.specs.shorthand import expand_type
from capability_runtime.specs.steps import AnyStep, AskStep, walk
from capability_runtime.specs.values import JsonObject, JsonValue, Location
from capability_runtime.testing.offline import load_registry
from capability_runtime.textfiles import Unreadable, read_text

_Table = Annotated[dict[str, Json], BeforeValidator(lambda table: {} if table is None else table)]


class Expect(Spec):
    """What a test case expects of its run."""

    status: Literal["success", "failed", "pending"] | None = None
    output: Json = None
    error_code: ErrorCode | None = None
    error: str | None = None
    calls: dict[str, Whole] = {}

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        has_output = "output" in self.model_fields_set
        if not (self.status or self.error_code or self.error or self.calls or has_output):
            raise ValueError("this case expects nothing; give status, output, error_code or calls")
        if (self.error_code or self.error) and self.status not in (None, "failed"):
            raise ValueError(f"only a run that failed has an error, not one that is {self.status}")
        return self


class Case(Spec):
    """One test case: what to run, what to stub and answer, and what to expect."""

    name: str
    run: str
    input: Json = None
    stubs: _Table = {}
    answers: _Table = {}
    expect: Expect


class _CaseFileSpec(Spec):
    manifest: str
    cases: Annotated[list[Json], Field(min_length=1)]


def read_case_file(path: Path, specs: Sequence[object]) -> tuple[Path, list[tuple[Case, Origin]]]:
    """Return a test file's manifest and cases.

    Raises `ManifestError` with all the file's problems, or else its manifest's.
    """
    document = _document(path)
    problems, cases, top = document.problems, [], None
    validate = partial(validate_collecting_errors, problems=problems)
    if isinstance(document.data, dict):
        top = validate(_CaseFileSpec, document.data, Origin("", document))
    else:
        problems.append(document.problem("a test file has the keys manifest and cases", ()))
    for n, data in enumerate(top.cases if top else ()):
        origin = Origin("", document, ("cases", n))
        if not isinstance(data, dict):
            problems.append(origin.problem("a case has the keys name, run and expect", ()))
        elif case := validate(Case, data, origin, nested={"expect": Expect}):
            cases.append((case, origin))
    manifest = Path(os.path.normpath(path.parent / top.manifest)) if top else path
    if top and not os.path.isfile(manifest):
        problems.append(document.problem(f"there is no file {manifest}", ("manifest",)))
    elif top:
        registry = load_registry([manifest], specs)
        cases = [(_with_text_scalars(case, origin, registry), origin) for case, origin in cases]
        for n, (case, origin) in enumerate(cases):
            problems += _case_problems(case, origin, registry)
            if any(earlier.name == case.name for earlier, _ in cases[:n]):
                problems.append(origin.problem("another case has this name", ("name",)))
    if problems:
        raise ManifestError(in_order(problems))
    return manifest.absolute(), cases


def _document(path: Path) -> Document:
    limits = limits_from_environment()["limits"]
    size, depth = limits.value_bytes, limits.value_depth
    try:
        text = read_text(path, str(path), size, VALUE_LIMITS[0])
        return Document(text, str(path), max_size=size, max_depth=depth, limits=VALUE_LIMITS)
    except Unreadable as error:
        raise ManifestError([error.problem]) from None


def _with_text_scalars(case: Case, origin: Origin, registry: Registry) -> Case:
    """Return the case with a scalar such as `007` as text wherever a schema wants text."""

    def schema(id: str, side: str) -> JsonObject:
        found: Schema | None = getattr(registry.find(id), side, None)
        return found.json if found else {}

    for id, value in case.stubs.items():
        wanted = schema(id, "output")
        case.stubs[id] = restore_text(value, wanted, origin, ("stubs", id), odd_only=True)
    asked = {step.id: step.answer for step in _steps(registry) if isinstance(step, AskStep)}
    for id, value in case.answers.items():
        if (name := _step_name(id)) in asked:
            wanted = expand_type(asked[name], [])
            case.answers[id] = restore_text(value, wanted, origin, ("answers", id))
    expect, input = case.expect, case.input
    if "output" in expect.model_fields_set:
        wanted = schema(case.run, "output")
        output = restore_text(expect.output, wanted, origin, ("expect", "output"))
        expect = expect.model_copy(update={"output": output})
    if expect.error_code != ErrorCode.INVALID_INPUT:
        input = restore_text(input, schema(case.run, "input"), origin, ("input",))
    return case.model_copy(update={"input": input, "expect": expect})


def _steps(registry: Registry) -> Iterator[AnyStep]:
    for capability in registry.entries.capabilities.values():
        if isinstance(capability.spec, WorkflowSpec):
            yield from (step for _, step in walk(capability.spec.steps))


def _step_name(path: str) -> str:
    return path.rpartition("/")[2].partition("[")[0]


def _case_problems(case: Case, origin: Origin, registry: Registry) -> Iterator[Problem]:
    capabilities = registry.entries.capabilities
    named = {id for entry in capabilities.values() for id in entry.spec.dependencies()}

    def unknown(
        id: str, at: Location, what: str = "capability", more: Sequence[str] = ()
    ) -> Iterator[Problem]:
        if not (registry.find(id) or id in (*more, *named) or f"{id.partition('.')[0]}.*" in named):
            hint = suggest(id, {*capabilities, *more, *named})
            yield origin.problem(f"unknown {what} '{id}'{hint}", at, key=len(at) > 1)

    def mismatches(
        schema: Schema | None, value: JsonValue, at: Location, what: str
    ) -> Iterator[Problem]:
        try:
            (schema or Schema({})).accept(value)
        except Mismatch as mismatch:
            for fault in mismatch.faults:
                yield origin.problem(f"{what}: {fault}", (*at, *fault.location))

    yield from unknown(case.run, ("run",))
    if (entry := registry.find(case.run)) and case.expect.error_code != ErrorCode.INVALID_INPUT:
        input = as_input(case.input)
        yield from mismatches(entry.input, input, ("input",), f"input of '{case.run}'")
    for id, value in case.stubs.items():
        yield from unknown(id, ("stubs", id))
        if stubbed := registry.find(id):
            yield from mismatches(stubbed.output, value, ("stubs", id), f"the stub of '{id}'")
    for id in case.expect.calls:
        yield from unknown(id, ("expect", "calls", id))
    steps = [step.id for step in _steps(registry)]
    for id in case.answers:
        yield from unknown(_step_name(id), ("answers", id), "step or capability", steps)
