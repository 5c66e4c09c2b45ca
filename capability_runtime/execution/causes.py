"""Reads the `causes` of a failure for the two kinds that are not the failing call's own fault."""

from collections.abc import Iterable

from capability_runtime.specs.paths import DecisionKey

DENIED = "denied:"
OUTAGE = "outage"


def was_denied(causes: Iterable[str]) -> bool:
    """Whether a person's "no" is behind a failure. Only `resume` asks them again, never `retry`."""
    return any(DecisionKey.of(cause).key.startswith(DENIED) for cause in causes)


def was_outage(causes: Iterable[str]) -> bool:
    """Whether a model that could not be reached or used is behind a failure."""
    return any(DecisionKey.of(cause).key == OUTAGE for cause in causes)
