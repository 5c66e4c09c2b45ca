"""Generated workflows, with references that are right by construction or picked blindly."""

import asyncio
import itertools

from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

from capability_runtime import WorkflowSpec, function
from tests.helpers import runtime_with

QUICK = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


@function(idempotent=True)
async def work(value, pace: int, fails: bool):
    for _ in range(pace):
        await asyncio.sleep(0)
    if fails:
        raise ValueError("as planned")
    return {"got": value}


@function(idempotent=True, output_schema={"n": "integer", "tags": ["string"]})
async def typed():
    return {"n": 1, "tags": ["a"]}


class Builder:
    def __init__(self, draw, blind):
        self.draw, self.blind = draw, blind
        self.ids = (f"s{n}" for n in itertools.count())
        self.typed = set()

    def pick(self, *choices):
        return self.draw(st.sampled_from(choices))

    def reference(self, seen, names):
        if self.blind and self.pick(False, False, False, False, False, True):
            return self.pick(
                "steps.s0",
                "steps.s1",
                "steps.s3",
                "item",
                "previous",
                "input.nope",
                "results.s2.status",
            )
        if not seen or self.pick(False, False, True):
            return self.pick("input.n", *names)
        id = self.pick(*seen)
        name = f"steps.{id}"
        if id in self.typed and self.blind:
            name += self.pick("", ".n", ".tags", ".nope", ".n.deeper")
        guarded = [
            f"{name} | default(0)",
            f"results.{id}.status",
            f"{name} if steps.{id} is defined else 0",
        ]
        risky = [
            name,
            f"{name} if results.{id}.status == 'success' else 0",
            f"{name} if results.{id}.status != 'failed' else 0",
            f"0 if steps.{id} is defined else {name}",
            f"{name} if input.flag else 0",
        ]
        return self.pick(*guarded, *(risky if self.blind else ()))

    def block(self, seen, names, depth, may_fail):
        steps, seen = [], list(seen)
        for _ in range(self.pick(1, 2, 3, 4) if depth == 0 else self.pick(1, 2)):
            id = next(self.ids)
            step = {"id": id, **self.body(id, seen, names, depth, may_fail)}
            conditions = [True, True, True, "${{ input.flag }}", "${{ not input.flag }}"]
            step["when"] = self.pick(
                *conditions, *(f"${{{{ steps.{it} is defined }}}}" for it in seen[-1:])
            )
            step["on_error"] = self.pick("fail", "fail", "continue")
            steps.append(step)
            seen.append(id)
        return steps

    def body(self, id, seen, names, depth, may_fail):
        def block(*more, may_fail=may_fail):
            return self.block(seen, (*names, *more), depth + 1, may_fail)

        value = f"${{{{ {self.reference(seen, names)} }}}}"
        leaves = ("work", "work", "value", "typed", *(["fail"] if may_fail else ()))
        match self.pick(*leaves, *(("loop", "repeat", "parallel", "switch") if depth < 2 else ())):
            case "work":
                fails = may_fail and self.pick(False, False, True)
                return {
                    "call": "work",
                    "input": {"value": value, "pace": self.pick(0, 1, 5), "fails": fails},
                }
            case "typed":
                self.typed.add(id)
                return {"call": "typed"}
            case "value":
                return {"value": [value]}
            case "fail":
                return {"fail": f"stopped at {value}"}
            case "loop":
                strategy = self.pick("abort", "skip", "collect")
                # Which of several concurrent failures comes first is a race under any engine.
                concurrency = 1 if strategy == "abort" else self.pick(1, 3)
                steps = block("item", "index")
                return {
                    "for_each": [1, 2],
                    "steps": steps,
                    "fail_strategy": strategy,
                    "concurrency": concurrency,
                }
            case "repeat":
                return {"repeat": block("index", "previous | default(0)"), "max_iterations": 2}
            case "parallel":
                join = self.pick("all_success", "best_effort")
                second = block(may_fail=may_fail and join == "best_effort")
                return {"parallel": {"left": block(), "right": second}, "join": join}
        return {"switch": "${{ input.flag }}", "cases": {True: block()}, "default": block()}


@st.composite
def workflows(draw, blind):
    return Builder(draw, blind).block([], (), 0, True)


def runtime_for(steps, **fields):
    schema = {"n": "integer", "flag": "boolean"}
    spec = WorkflowSpec(id="main", steps=steps, input_schema=schema, **fields)
    return runtime_with(work, typed, spec, preflight_mode="warn")


@settings(QUICK, max_examples=150)
@given(workflows(blind=False), st.booleans())
def test_both_engines_give_the_same_result_and_the_check_raises_no_false_alarm(steps, flag):
    results = []
    for engine in ("sequential", "dataflow"):
        runtime = runtime_for(steps, engine=engine)
        assert runtime.validate() == []
        result = asyncio.run(runtime.run("main", {"n": 1, "flag": flag}))
        results.append((result.status, result.output, result.error, result.error_code))
    event(results[0][0])
    assert results[0] == results[1]


def test_a_workflow_that_passes_the_check_meets_no_unknown_reference():
    passed, rightly_refused = [], []

    @settings(QUICK, max_examples=300)
    @given(workflows(blind=True))
    def attempt(steps):
        runtime = runtime_for(steps)
        results = [
            asyncio.run(runtime.run("main", {"n": 1, "flag": flag})) for flag in (True, False)
        ]
        nodes = (node for result in results for node in result.node_report.walk())
        errors = [node.error for node in nodes if node.error_code == "EXPRESSION_ERROR"]
        if runtime.validate():
            rightly_refused.append(bool(errors))
        else:
            passed.append(steps)
            assert errors == []

    attempt()
    # Or the generator would prove nothing.
    assert len(passed) > 50
    assert sum(rightly_refused) > 20
