"""Each step as soon as the steps that it depends on have ended."""

from capability_runtime.engines.sequential import SequentialEngine
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.protocol.engine import RuntimeServices
from capability_runtime.specs.results import CapabilityResult
from capability_runtime.specs.steps import Branch


class DataflowEngine(SequentialEngine):
    """Gives the same result as written order would, with independent steps at the same time."""

    async def run_block(
        self, block: Branch, context: ExecutionContext, services: RuntimeServices
    ) -> CapabilityResult:
        steps = {step.id: step for step in block}
        return await services.run_graph(
            _needs(block), lambda id: services.run_step(steps[id], context, self.run_block), context
        )


def _needs(block: Branch) -> dict[str, set[str]]:
    needs: dict[str, set[str]] = {}
    barrier: set[str] = set()
    since_barrier: set[str] = set()
    for step in block:
        if step.depends_on is None:
            needs[step.id], barrier, since_barrier = barrier | since_barrier, {step.id}, set()
        else:
            needs[step.id] = barrier | {id for id in step.depends_on if id in needs}
            since_barrier.add(step.id)
    return needs
