"""What running code knows about its place in a run."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, runtime_checkable

from capability_runtime.specs.results import CapabilityResult
from capability_runtime.specs.steps import FailStrategy
from capability_runtime.specs.values import JsonValue


@runtime_checkable
class ExecutionGuards(Protocol):
    """The loop breaker that all loops of one run share."""

    @property
    def counter(self) -> int:
        """Iterations so far, over the whole run."""

    def tick(self) -> None:
        """Count one iteration. Past the limit it ends the run and raises `LoopBreakerError`."""

    async def run_loop(
        self,
        *,
        items: Sequence[JsonValue],
        execute_fn: Callable[[JsonValue, int], Awaitable[CapabilityResult]],
        max_iterations: int | None = None,
        fail_strategy: FailStrategy = "abort",
        max_failures: int | None = None,
        concurrency: int = 1,
    ) -> CapabilityResult:
        """Call `execute_fn(item, index)` for each item, as a `for_each` step does."""


@runtime_checkable
class ExecutionContext(Protocol):
    """A function receives this through a parameter annotated with it."""

    @property
    def run_id(self) -> str:
        """The id of the run."""

    @property
    def path(self) -> str:
        """The position in the run, such as `triage/replies[3]/sorted`."""

    @property
    def depth(self) -> int:
        """How many calls enclose this one. The run's first capability is at 0."""

    @property
    def owner(self) -> str | None:
        """The user or tenant that the run belongs to."""

    @property
    def idempotency_key(self) -> str:
        """A key that is the same for every retry and resume of this call, and for no other call."""

    @property
    def deps(self) -> Any:
        """The host's own object. It is never journalled."""

    @property
    def guards(self) -> ExecutionGuards:
        """The run's loop breaker, for loops of your own."""

    def child(self, key: str | int) -> "ExecutionContext":
        """Return the context beneath this one: `path/key`, or `path[key]` for a number."""

    def emit(self, name: str, data: JsonValue = None) -> None:
        """Journal a `custom` event. A sync function may call it from its thread."""

    async def call(self, id: str, input: JsonValue = None, key: str | None = None) -> JsonValue:
        """Call a capability, and return its output or raise `CallFailedError`.

        Its path comes from `key`, or else from the callee, the input and how often both have
        been seen. If the callee must wait, an idempotent caller is unwound and later runs again
        from its top, getting recorded results; any other caller fails.
        """
