"""Sizes past which something is refused."""

from dataclasses import dataclass

from capability_runtime.specs.values import MAX_DEPTH

MIB = 1024 * 1024


@dataclass(frozen=True, slots=True)
class Limits:
    """Each can be raised through `RuntimeConfig(limits=Limits(...))`."""

    manifest_bytes: int = 2 * MIB
    manifest_depth: int = 64
    value_bytes: int = 32 * MIB
    value_depth: int = MAX_DEPTH
    tool_result_chars: int = 50_000
    screenshots: int = 3
    """How many of the newest tool results keep their images in a request."""
