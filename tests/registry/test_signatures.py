"""Functions as people write them."""

from __future__ import annotations

import datetime
import functools
import pickle
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr

from capability_runtime import AgentSpec, CapabilityNotFoundError, ManifestError, function
from tests.helpers import answer, runtime_with, workflow

if TYPE_CHECKING:
    from collections.abc import Sequence
    from fractions import Fraction

    from capability_runtime import ExecutionContext


async def output(code, input=None):
    result = await runtime_with(function(code, id="f")).run("f", input)
    assert result.error is None
    return result.output


class Row(TypedDict):
    name: str
    note: NotRequired[str]


async def test_typed_dicts():
    def first(rows: list[Row] | None) -> Row:
        return rows[0]

    assert await output(first, {"rows": [{"name": "a"}]}) == {"name": "a"}
    assert runtime_with(first).describe("first").output_schema["required"] == ["name"]


async def test_names_that_only_a_type_checker_or_the_enclosing_function_knows():
    class Local(BaseModel):
        n: int

    @function
    def total(items: Sequence[Local], context: ExecutionContext) -> Fraction:
        return sum(item.n for item in items) + context.depth

    def halve(share: Fraction): ...

    assert (await runtime_with(total).run("total", {"items": [{"n": 2}]})).output == 2
    with pytest.raises(ManifestError, match=r"parameter 'share'.*outside TYPE_CHECKING"):
        runtime_with(halve)


class Patch(BaseModel):
    model_config = ConfigDict(strict=True)
    day: datetime.date
    key: SecretStr = SecretStr("real")
    limit: float = float("inf")


async def test_a_function_gets_pythons_own_defaults():
    def look(patch: Patch, where=Path("a"), pair=(1, 2), n: Annotated[int, Field(gt=0)] = 0):
        return [
            repr((where, pair, n)),
            patch.key.get_secret_value(),
            list(patch.model_dump(exclude_unset=True)),
        ]

    assert await output(look, {"patch": {"day": "2020-01-01"}}) == [
        repr((Path("a"), (1, 2), 0)),
        "real",
        ["day"],
    ]


async def test_what_is_bound_or_has_no_json_form_is_no_part_of_the_input():
    def query(
        text: str,
        token: str,
        lock: threading.Thread,
        now=time.time,
        log: threading.Thread | None = None,
    ):
        return token

    bound = function(functools.partial(query, token="mine", lock=None), id="f")
    runtime = runtime_with(bound)
    assert "mine" not in str(runtime.describe("f"))
    assert (await runtime.run("f", {"text": ""})).output == "mine"
    assert (await runtime.run("f", {"text": "", "token": "theirs"})).error_code == "INVALID_INPUT"


async def test_a_declared_set_comes_back_as_a_list():
    def tags() -> set[str]:
        return {"a"}

    assert await output(tags) == ["a"]


def test_a_misspelt_field_of_a_python_class_is_found():
    def get() -> Patch: ...

    runtime = runtime_with(get, "[{id: a, call: get}, {id: b, value: '${{ steps.a.dya }}'}]")
    assert "did you mean 'day'?" in runtime.validate()[0].message


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Pet(BaseModel):
    pet: Cat | Dog = Field(discriminator="kind")


async def test_a_run_goes_on_with_todays_signature_and_model_or_says_that_it_lacks_them(tmp_path):
    def before(pet: Pet):
        return "before"

    def after(pet: Pet, more: int = 1):
        """Now with a docstring."""
        return "after"

    main = workflow(
        "[{id: q, ask: Well}, {id: a, call: agent}, {id: b, call: f, input: {pet: '${{ steps.a }}'}}]"
    )
    config = {"state_dir": tmp_path, "mode": "mock"}
    parked = await runtime_with(
        main, function(before, id="f"), AgentSpec(id="agent", output_schema=Pet), **config
    ).run("main")
    later = runtime_with(function(after, id="f"), **config)
    with pytest.raises(CapabilityNotFoundError, match="pydantic output_schema of 'agent'"):
        await answer(later, parked, "yes")
    later.register(AgentSpec(id="agent", instructions="Changed.", output_schema=Pet))
    assert (await answer(later, parked, "yes")).output == "after"
    assert pickle.loads(pickle.dumps(main)) == main
