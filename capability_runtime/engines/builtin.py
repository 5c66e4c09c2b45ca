"""The built-in engines. They reach the world only through `RuntimeServices`, as any does."""

from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.protocol.engine import RuntimeServices
from capability_runtime.specs.capabilities import WorkflowSpec
from capability_runtime.specs.results import SUCCESS, CapabilityResult
from capability_runtime.specs.steps import Branch, needs_of
from capability_runtime.specs.values import JsonObject


class SequentialEngine:
    """Runs steps in written order. This is the default."""

    async def execute(
        self,
        *,
        spec: WorkflowSpec,
        input: JsonObject,
        context: ExecutionContext,
        services: RuntimeServices,
    ) -> CapabilityResult:
        """Run the workflow, and return its output, its failure or what it waits for."""
        result = await self.run_block(spec.steps, context, services)
        return services.conclude(spec, context) if result.status is SUCCESS else result

    async def run_block(
        self, block: Branch, context: ExecutionContext, services: RuntimeServices
    ) -> CapabilityResult:
        """Run the steps of a block, and return the result that stopped it or else a success."""
        for step in block:
            result = await services.run_step(step, context, self.run_block)
            if result.status is not SUCCESS:
                return result
        return CapabilityResult()


class DataflowEngine(SequentialEngine):
    """Gives the same result as written order would, with independent steps at the same time."""

    async def run_block(
        self, block: Branch, context: ExecutionContext, services: RuntimeServices
    ) -> CapabilityResult:
        """Run each step of a block as soon as the steps that it depends on have ended."""
        steps = {step.id: step for step in block}
        return await services.run_graph(
            needs_of(block),
            lambda id: services.run_step(steps[id], context, self.run_block),
            context,
        )
