"""Logs through structlog, which ends in standard `logging` unless the host has configured it."""

import logging
from collections.abc import MutableMapping
from typing import Any, Literal

_standard = logging.getLogger("capability_runtime")


def wants_events() -> bool:
    """Whether anybody listens below the level of warnings, where each event is logged."""
    import structlog  # slow to import, so not before the first run

    return _standard.isEnabledFor(logging.INFO) or structlog.is_configured()


def log(level: Literal["debug", "info", "warning", "error"], event: str, **fields: object) -> None:
    import structlog

    if structlog.is_configured():
        logger = structlog.get_logger(_standard.name)
    else:
        logger = structlog.wrap_logger(
            _standard, [structlog.stdlib.filter_by_level, _as_text], structlog.stdlib.BoundLogger
        )
    getattr(logger, level)(event, **fields)


def _as_text(logger: object, level: str, entry: MutableMapping[str, Any]) -> str:
    return " ".join([entry.pop("event"), *(f"{name}={value!r}" for name, value in entry.items())])
