"""What decides the order of a workflow's steps, and all that it may do."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from typing import Protocol, TypeAlias, runtime_checkable

from capability_runtime.protocol.context import ExecutionContext
from capability_runtime.protocol.events import Custom
from capability_runtime.specs.capabilities import WorkflowSpec
from capability_runtime.specs.results import CapabilityResult
from capability_runtime.specs.steps import AnyStep, Branch
from capability_runtime.specs.values import JsonObject, JsonValue

BlockRunner: TypeAlias = Callable[
    [Branch, ExecutionContext, "RuntimeServices"], Awaitable[CapabilityResult]
]
"""Runs a block's steps in some order. It returns the result that stopped it, or any success."""


class RuntimeServices(Protocol):
    """An engine's only way to the world, so that any engine is guarded, journalled and streamed.

    A failure and a wait are results, not exceptions. An engine that gets a `pending` result
    returns it, and is run again from its top when the run can go on; what has ended is then
    answered from the journal.
    """

    async def invoke(
        self, id: str, input: JsonValue, context: ExecutionContext
    ) -> CapabilityResult:
        """Call a capability at `context.path`. Make that with `context.child(key)`."""

    async def run_step(
        self, step: AnyStep, context: ExecutionContext, run_block: BlockRunner | None = None
    ) -> CapabilityResult:
        """Run a step of the block that `context` belongs to, and let later steps refer to it.

        A step that is skipped, or fails under `on_error: continue`, gives a success. Blocks
        inside the step are run by `run_block`, or in written order.
        """

    async def run_graph(
        self,
        needs: Mapping[str, Collection[str]],
        run: Callable[[str], Awaitable[CapabilityResult]],
        context: ExecutionContext,
    ) -> CapabilityResult:
        """Run each key of `needs` as soon as the keys that it needs have succeeded.

        The output maps keys to outputs. A failure cancels the keys after it, and the failure
        that is returned is that of the earliest key, however they were scheduled.
        """

    def conclude(self, spec: WorkflowSpec, context: ExecutionContext) -> CapabilityResult:
        """Return the result of a workflow whose steps went through `run_step`."""

    async def wait(
        self,
        prompt: str,
        context: ExecutionContext,
        *,
        answer: JsonValue = "string",
        expires_s: float | None = None,
    ) -> CapabilityResult:
        """Ask a person. The result is `pending` until its output is their answer."""

    async def decide(
        self, key: str, choose: Callable[[], JsonValue], context: ExecutionContext
    ) -> JsonValue:
        """Call `choose` once in the life of the run. A resumed run gets the same value."""

    def emit(self, name: str, data: JsonValue, context: ExecutionContext) -> None:
        """Journal a `custom` event, once however often the run is resumed."""


@runtime_checkable
class WorkflowEngine(Protocol):
    """Runs workflows. One instance serves many runs at once, so it keeps no state."""

    async def execute(
        self,
        *,
        spec: WorkflowSpec,
        input: JsonObject,
        context: ExecutionContext,
        services: RuntimeServices,
    ) -> CapabilityResult:
        """Run the workflow through `services`. Return its output, its failure or its waits."""


@runtime_checkable
class StreamingEngine(Protocol):
    """An engine that also has this method is run through it."""

    def execute_stream(
        self,
        *,
        spec: WorkflowSpec,
        input: JsonObject,
        context: ExecutionContext,
        services: RuntimeServices,
    ) -> AsyncIterator[Custom | JsonObject | CapabilityResult]:
        """Yield events of its own, which are published as `custom`, and then the result."""
