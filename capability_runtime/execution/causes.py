"""Reads the `causes` of a failure for the two kinds that are not the failing call's own fault."""

from collections.abc import Iterable

DENIED = "#denied:"
OUTAGE = "#outage"


def was_denied(causes: Iterable[str]) -> bool:
    """Whether a person's "no" is behind a failure. Only `resume` asks them again, never `retry`."""
    return any(DENIED in cause for cause in causes)


def was_outage(causes: Iterable[str]) -> bool:
    """Whether a model that could not be reached or used is behind a failure."""
    return any(cause.endswith(OUTAGE) for cause in causes)
