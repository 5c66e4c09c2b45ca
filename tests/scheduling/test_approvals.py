"""What is approved is what runs, and the host's rule has the last word."""

import uuid
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, field_serializer

from capability_runtime import InvalidInputError, function
from capability_runtime.tools import allow_all, by_rule
from tests.helpers import World, answer, events_of, runtime_with

Stage = Annotated[str, AfterValidator(str.lower)]
AtLeast100 = Annotated[int, AfterValidator(lambda boxes: max(boxes, 100))]
Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]
REFUNDS = """
- {id: each, for_each: "${{ input.amounts }}", call: refund, input: {amount: "${{ item }}"},
   fail_strategy: collect, concurrency: %d}
"""


class Target(BaseModel):
    stage: Stage = Field(alias="Stage", exclude=True)
    price: Decimal = Decimal("9.50")

    @field_serializer("price")
    def hide(self, price):
        return "hidden"


def taking(annotation, ran, default=..., **options):
    def tool(value):
        ran.append(value)

    tool.__annotations__ = {"value": annotation}
    tool.__defaults__ = None if default is ... else (default,)
    return function(tool, **options)


@pytest.mark.parametrize(
    ("annotation", "default", "input", "condition", "shown"),
    [
        (Stage, ..., {"value": "PROD"}, "input.value == 'prod'", "prod"),
        (Path, ..., {"value": "./ledger.db"}, "input.value == 'ledger.db'", "ledger.db"),
        (AtLeast100, ..., {"value": 3}, "input.value > 50", 100),
        (int, 900, {}, "input.value > 50", 900),
        (int, Field(default_factory=lambda: 900), {}, "input.value > 50", 900),
        (set[Stage], ..., {"value": ["Prod", "A"]}, "'prod' in input.value", ["a", "prod"]),
        (
            list[Target],
            ...,
            {"value": [{"Stage": "Prod"}]},
            "input.value[0].Stage == 'prod'",
            [{"Stage": "prod", "price": 9.5}],
        ),
    ],
)
async def test_a_condition_and_an_approver_see_the_converted_input(
    annotation, default, input, condition, shown
):
    tool = taking(annotation, ran := [], default, approval="${{ %s }}" % condition)  # noqa: UP031
    parked = await (runtime := runtime_with(tool)).run("tool", input)
    assert ([wait.input for wait in parked.waits], ran) == ([{"value": shown}], [])
    assert ((await answer(runtime, parked, True)).status, len(ran)) == ("success", 1)


async def test_a_rule_the_report_and_the_hash_see_the_converted_input():
    rule = by_rule({"tool": lambda input: input["value"] != "prod"})
    runtime = runtime_with(taking(Stage, ran := [], approval=True), approval_provider=rule)
    assert (await runtime.run("tool", {"value": "Prod"})).error_code == "APPROVAL_DENIED"
    results = [await runtime.run("tool", {"value": stage}) for stage in ("Test", "test")]
    calls = [(await events_of(runtime, it.run_id, "call.started"))[0] for it in results]
    assert (ran, results[0].node_report.input) == (["test", "test"], {"value": "test"})
    assert calls[0].hash == calls[1].hash


async def test_an_input_that_cannot_be_converted_fails_before_anybody_is_asked():
    def refuse(value):
        raise ValueError("no such stage")

    tool = taking(Annotated[str, AfterValidator(refuse)], ran := [], approval=True)
    result = await runtime_with(tool).run("tool", {"value": "x"})
    assert (result.error_code, result.waits, ran) == ("INVALID_INPUT", [], [])


async def test_a_random_default_runs_as_it_was_shown_after_a_restart(tmp_path):
    tool = taking(uuid.UUID, ran := [], Field(default_factory=uuid.uuid4), approval=True)
    steps = "[{id: a, call: tool}, {id: b, ask: Well}]"
    parked = await runtime_with(tool, steps, state_dir=tmp_path).run("main")
    asking = await answer(runtime_with(tool, steps, state_dir=tmp_path), parked, True)
    done = await answer(runtime_with(tool, steps, state_dir=tmp_path), asking, "fine")
    assert (done.status, ran) == ("success", [uuid.UUID(parked.waits[0].input["value"])])


async def test_a_deploy_cannot_change_what_was_approved(tmp_path):
    ran = []

    def deployed(annotation, default=...):
        return runtime_with(taking(annotation, ran, default, approval=True), state_dir=tmp_path)

    await answer(deployed(int, 9000), await deployed(int, 900).run("tool"), True)
    assert ran == [900]
    again = await answer(deployed(AtLeast100), await deployed(int).run("tool", {"value": 3}), True)
    assert ([wait.input for wait in again.waits], ran) == ([{"value": 100}], [900])
    await answer(deployed(AtLeast100), again, True)
    assert ran == [900, 100]


async def test_what_an_edit_leaves_alone_is_not_converted_twice():
    @function(approval=True)
    def pay(amount: Cents, note: str) -> list:
        return [amount, note]

    parked = await (runtime := runtime_with(pay)).run("pay", {"amount": 5, "note": "a"})
    edit = {"approved": True, "input": {**parked.waits[0].input, "note": "b"}}
    assert (await answer(runtime, parked, edit)).output == [500, "b"]


async def test_an_edit_that_conversion_changes_is_shown_before_it_runs():
    runtime = runtime_with(taking(AtLeast100, ran := [], approval=True))
    parked = await runtime.run("tool", {"value": 500})
    again = await answer(runtime, parked, {"approved": True, "input": {"value": 3}})
    assert ([wait.input for wait in again.waits], ran) == ([{"value": 100}], [])
    assert ((await answer(runtime, again, True)).status, ran) == ("success", [100])


def cap(input):
    return False if input["amount"] > 1000 else None


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @function(approval=True)
    async def refund(amount: int) -> None:
        paid.append(amount)

    return refund


RULES = pytest.mark.parametrize("rule", [by_rule({"refund": cap}), lambda wait: cap(wait.input)])


@RULES
@pytest.mark.parametrize("concurrency", [1, 3])
async def test_remember_does_not_get_past_a_rule(refund, paid, rule, concurrency):
    runtime = runtime_with(
        refund, REFUNDS % concurrency + "- {id: q, ask: Well}", approval_provider=rule
    )
    parked = await runtime.run("main", {"amounts": [50, 1_000_000, 60]})
    asking = await answer(runtime, parked, {"approved": True, "remember": True})
    result = await answer(runtime, asking, "fine")
    assert (result.status, sorted(paid)) == ("success", [50, 60])
    assert [(it.path, "denied" in it.message) for it in result.warnings] == [("main/each[1]", True)]


@RULES
async def test_an_edit_does_not_get_past_a_rule(refund, paid, rule):
    runtime = runtime_with(refund, approval_provider=rule)
    parked = await runtime.run("refund", {"amount": 50})
    denied = await answer(runtime, parked, {"approved": True, "input": {"amount": 1_000_000}})
    assert (denied.error_code, paid) == ("APPROVAL_DENIED", [])
    again = await runtime.resume(denied.run_id)
    await answer(runtime, again, {"approved": True, "input": {"amount": 70}})
    assert paid == [70]


async def test_a_rule_that_fails_lets_no_edit_through(refund, paid):
    rule = by_rule({"refund": lambda input: {50: None}[input["amount"]]})
    parked = await (runtime := runtime_with(refund, approval_provider=rule)).run(
        "refund", {"amount": 50}
    )
    denied = await answer(runtime, parked, {"approved": True, "input": {"amount": 51}})
    assert (denied.error_code, paid) == ("APPROVAL_DENIED", [])


@pytest.mark.parametrize("resume", [True, False])
async def test_a_rule_that_came_after_the_question_still_holds(refund, paid, tmp_path, resume):
    parked = await runtime_with(refund, state_dir=tmp_path).run("refund", {"amount": 5000})
    strict = runtime_with(refund, state_dir=tmp_path, approval_provider=by_rule({"refund": cap}))
    await answer(strict, parked, True, resume=resume)
    if not resume:
        await runtime_with(refund, state_dir=tmp_path).resume(parked.run_id)
    assert ((await strict.result(parked.run_id)).error_code, paid) == ("APPROVAL_DENIED", [])


@pytest.mark.parametrize(
    ("verdict", "expected"), [({"remember": True}, [50]), ({"input": {"amount": 1_000_000}}, [])]
)
async def test_a_process_without_the_rule_runs_nothing_that_the_rule_has_not_seen_unasked(
    refund, paid, tmp_path, verdict, expected
):
    def rule(wait):
        return cap(wait.input)

    host = runtime_with(refund, REFUNDS % 1, state_dir=tmp_path, approval_provider=rule)
    parked = await host.run("main", {"amounts": [50, 1_000_000]})
    other = runtime_with(refund, state_dir=tmp_path)
    parked = await answer(other, parked, {"approved": True, **verdict})
    assert ([wait.input for wait in parked.waits], paid) == ([{"amount": 1_000_000}], expected)


async def test_a_provider_that_says_remember_is_not_asked_again(refund, paid):
    asked = []

    def prompt(wait):
        asked.append(wait.input)
        return {"approved": True, "remember": True}

    await runtime_with(refund, REFUNDS % 1, approval_provider=prompt).run(
        "main", {"amounts": [1, 2]}
    )
    assert (asked, paid) == ([{"amount": 1}], [1, 2])


async def test_an_edit_cannot_be_remembered(refund):
    parked = await (runtime := runtime_with(refund)).run("refund", {"amount": 900})
    with pytest.raises(InvalidInputError, match="for one call only"):
        await answer(runtime, parked, {"approved": True, "remember": True, "input": {"amount": 5}})
    assert await runtime.waits() == parked.waits


async def test_no_rule_can_approve_a_repeat():
    step = "[{id: a, call: act, input: {value: '${{ input.n }}'}}, {id: b, value: 1}]"
    runtime = (world := World()).runtime(step, approval_provider=allow_all)
    source = await runtime.run("main", {"n": 1})
    parked = await (await runtime.fork(source.run_id, step="b", input={"n": 2})).result()
    assert ([wait.ran_before for wait in parked.waits], world.calls) == ([True], [1])


@pytest.mark.parametrize(
    ("amount", "status"),
    [(5, "success"), (500, "pending"), ("500.25", "pending"), ("1e6", "failed")],
)
async def test_a_condition_and_a_rule_see_a_decimal_as_a_number(amount, status):
    @function(approval="${{ input.amount > 100 }}")
    def refund(amount: Decimal) -> None:
        pass

    rule = by_rule({"refund": lambda input: False if input["amount"] > 1000 else None})
    result = await runtime_with(refund, approval_provider=rule).run("refund", {"amount": amount})
    assert (result.status, result.error_code) == (
        status,
        "APPROVAL_DENIED" if amount == "1e6" else None,
    )


async def test_a_process_without_the_rule_cannot_get_an_edit_past_it(tmp_path):
    world, rule = (
        World(),
        by_rule({"gated": lambda input: False if input["value"] > 1000 else None}),
    )
    host = world.runtime(state_dir=tmp_path, approval_provider=rule)
    parked = await host.run("gated", {"value": 5})
    edit = {"approved": True, "input": {"value": 10**6}}
    assert (
        "lacks the approval rule"
        in (await answer(world.runtime(state_dir=tmp_path), parked, edit)).error
    )
    assert (await host.resume(parked.run_id)).error_code == "APPROVAL_DENIED"
    assert world.calls == []
