"""Each step as soon as the steps that it depends on have ended."""

from capability_runtime.engines.sequential import SequentialEngine
from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.protocol.engine import RuntimeServices
from capability_runtime.specs.results import CapabilityResult
from capability_runtime.specs.steps import Branch, needs_of


class DataflowEngine(SequentialEngine):
    """Gives the same result as written order would, with independent steps at the same time."""

    async def run_block(
        self, block: Branch, context: ExecutionContext, services: RuntimeServices
    ) -> CapabilityResult:
        steps = {step.id: step for step in block}
        return await services.run_graph(
            needs_of(block),
            lambda id: services.run_step(steps[id], context, self.run_block),
            context,
        )
