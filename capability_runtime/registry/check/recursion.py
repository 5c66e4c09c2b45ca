"""Finds workflows that are sure to call themselves for ever."""

from collections.abc import Callable, Iterator

from capability_runtime.registry.capability import Capability
from capability_runtime.specs.capabilities import WorkflowSpec
from capability_runtime.specs.steps import (
    Branch,
    ConditionalStep,
    FailStep,
    ParallelStep,
    RepeatStep,
    Step,
    walk,
)
from capability_runtime.specs.values import Location


def endless_cycles(
    roots: list[Capability], find: Callable[[str], Capability | None]
) -> Iterator[tuple[Capability, Location, list[str]]]:
    """For each cycle with no way out: a workflow in it, the call that it makes, and the ids."""
    workflows = {root.id: root.spec for root in roots if isinstance(root.spec, WorkflowSpec)}
    queue = list(workflows.values())
    for spec in queue:
        for id in spec.dependencies():
            if (
                id not in workflows
                and (callee := find(id))
                and isinstance(callee.spec, WorkflowSpec)
            ):
                workflows[id] = callee.spec
                queue.append(callee.spec)
    endless = set(workflows)
    while ending := {id for id in endless if not _sure_call(workflows[id].steps, endless)}:
        endless -= ending
    reported: set[str] = set()
    for root in roots:
        chain = [root.id]
        while root.id in endless and chain.count(chain[-1]) == 1:
            step = _sure_call(workflows[chain[-1]].steps, endless)
            chain.append(step.call if step else chain[-1])
        if len(chain) > 1 and chain[-1] == root.id and root.id not in reported:
            reported.update(chain)
            steps = workflows[root.id].steps
            call = _sure_call(steps, endless)
            at = next(at for at, step in walk(steps, ("steps",)) if step is call)
            yield root, (*at, "call"), chain


def _sure_call(block: Branch, endless: set[str]) -> Step | None:
    """A step that calls one of `endless` whenever the block runs."""
    for step in block:
        calls = [_sure_call(inner, endless) for _, inner in step.blocks()]
        if step.when is True:
            if isinstance(step, Step) and step.call in endless:
                return step
            needs_all = isinstance(step, ConditionalStep) or (
                isinstance(step, ParallelStep) and step.join == "any_success"
            )
            if isinstance(step, ConditionalStep | ParallelStep | RepeatStep) and (
                all(calls) if needs_all else any(calls)
            ):
                return next(filter(None, calls), None)
        if any(isinstance(inner, FailStep) for _, inner in walk([step])):
            return None  # failing is a way out
    return None
